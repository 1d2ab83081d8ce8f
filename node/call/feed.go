package call

import (
	"context"
	"io"
	"sync"
	"time"

	"hanse/internal/work"
	"hanse/node/call/files"
)

// Feed lets callers follow a call while it runs.
type Feed struct {
	// Streaming closes with Stream, which sets StreamedAt first. Ended closes with End.
	Streaming, Ended chan struct{}
	StreamedAt       time.Time
	// HangUp ends Wanted, to say that the caller wants no more. A model then stops, and any other service goes on.
	Wanted context.Context
	HangUp context.CancelFunc

	events      *files.Draft
	stream, end sync.Once
}

// NewFeed returns the feed of a call that has just begun.
func NewFeed() *Feed {
	f := &Feed{Streaming: make(chan struct{}), Ended: make(chan struct{})}
	f.Wanted, f.HangUp = context.WithCancel(context.Background())
	return f
}

// HungUp does not wait.
func (f *Feed) HungUp() bool { return f.Wanted.Err() != nil }

// Stream says that the call's events are being written to a draft. Only the first counts.
func (f *Feed) Stream(events *files.Draft) {
	f.stream.Do(func() {
		f.events, f.StreamedAt = events, time.Now()
		close(f.Streaming)
	})
}

// End says that the answer can be had. It may be called twice.
func (f *Feed) End() { f.end.Do(func() { close(f.Ended) }) }

// HasEnded does not wait.
func (f *Feed) HasEnded() bool { return work.IsClosed(f.Ended) }

// IsStreaming does not wait.
func (f *Feed) IsStreaming() bool { return work.IsClosed(f.Streaming) }

// Follow waits for the call to stream or end, and returns its events or nil.
func (f *Feed) Follow(ctx context.Context) io.ReadCloser {
	select {
	case <-f.Streaming:
	case <-f.Ended:
	case <-ctx.Done():
	}
	if !f.IsStreaming() {
		return nil
	}
	events, err := f.events.Follow(ctx)
	if err != nil {
		return nil
	}
	return events
}

// Wait returns when the call or ctx has ended.
func (f *Feed) Wait(ctx context.Context) {
	select {
	case <-f.Ended:
	case <-ctx.Done():
	}
}
