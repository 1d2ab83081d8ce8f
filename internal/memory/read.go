package memory

import (
	"bytes"
	"context"
	"io"
	"sync"
	"time"
)

// chunks are what long values are read into.
var chunks = sync.Pool{New: func() any { return new([small]byte) }}

// ReadAll is io.ReadAll that allocates a long value once. It counts nothing.
func ReadAll(r io.Reader) ([]byte, error) {
	// A chunk is taken only for a reader that has filled as much already.
	start, err := io.ReadAll(io.LimitReader(r, small))
	if len(start) < small || err != nil {
		return start, err
	}
	parts := [][]byte{start}
	for err == nil {
		chunk := chunks.Get().(*[small]byte)
		defer chunks.Put(chunk)
		filled := 0
		for filled < small && err == nil {
			var n int
			n, err = r.Read(chunk[filled:])
			filled += n
		}
		parts = append(parts, chunk[:filled])
	}
	if err == io.EOF { //nolint:errorlint // An error that wraps it is a broken stream, as for io.ReadAll.
		err = nil
	}
	return bytes.Join(parts, nil), err
}

// ReadAll reads all of r through Reader.
func (u *Use) ReadAll(ctx context.Context, r io.Reader) ([]byte, error) {
	return ReadAll(u.Reader(ctx, r))
}

// Reader takes memory as bytes really arrive, so that merely promising a large body holds none.
func (u *Use) Reader(ctx context.Context, r io.Reader) io.Reader {
	return &counted{ctx: ctx, use: u, reader: r, held: uncounted}
}

type counted struct {
	ctx        context.Context
	use        *Use
	reader     io.Reader
	read, held int
}

func (c *counted) Read(p []byte) (int, error) {
	if c.read == c.held {
		next := c.held + max(uncounted, c.held/8)
		if err := c.use.Hold(c.ctx, next); err != nil {
			return 0, err
		}
		c.held = next
	}
	n, err := c.reader.Read(p[:min(len(p), c.held-c.read)])
	c.read += n
	return n, err
}

// InTurn has each read wait as AwaitTurn does.
func (u *Use) InTurn(r io.Reader) io.Reader { return inTurn{u, r} }

type inTurn struct {
	use    *Use
	reader io.Reader
}

func (t inTurn) Read(p []byte) (int, error) {
	t.use.AwaitTurn()
	return t.reader.Read(p)
}

// WithTimeout ends a context with the cause context.DeadlineExceeded after limit, not counting the time
// that its account waits for room. That wait is no fault of whoever is being timed.
func WithTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	a := accountOf(ctx)
	if a == nil {
		return context.WithTimeout(ctx, limit)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	deadline := time.Now().Add(limit - a.timeWaited())
	var check func()
	check = func() {
		left := time.Until(deadline) + a.timeWaited()
		if left <= 0 || ctx.Err() != nil {
			cancel(context.DeadlineExceeded)
			return
		}
		time.AfterFunc(max(left, 10*time.Millisecond), check)
	}
	first := time.AfterFunc(limit, check)
	return ctx, func() {
		first.Stop()
		cancel(nil)
	}
}
