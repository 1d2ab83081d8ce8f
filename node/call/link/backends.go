package link

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// backendCheck bounds one backend's health check, which goes on after a quicker one has passed.
const backendCheck = 4 * time.Second

// backends shares a service's calls among several copies of it.
type backends struct {
	mu  sync.Mutex
	all []*backend
}

// backend's running and down are guarded by the lock of its backends.
type backend struct {
	Link
	running int
	down    bool
	checks  singleflight.Group
}

// newBackends gives each URL a link of its own. A health URL at the first's origin is asked of each.
func newBackends(spec Spec, one func(Spec) (Link, error)) (*backends, error) {
	b := new(backends)
	for _, to := range append([]string{spec.To}, spec.Backends...) {
		own := spec
		own.To, own.Backends, own.Health, own.QuoteTo = to, nil, moved(spec.Health, spec.To, to), ""
		link, err := one(own)
		if err != nil {
			return nil, err
		}
		b.all = append(b.all, &backend{Link: link})
	}
	return b, nil
}

// moved gives a URL another's origin, if it has that of from.
func moved(text, from, to string) string {
	target, badTarget := url.Parse(text)
	source, badSource := url.Parse(from)
	other, badOther := url.Parse(to)
	if errors.Join(badTarget, badSource, badOther) != nil || originOf(target) != originOf(source) {
		return text
	}
	target.Scheme, target.Host, target.User = other.Scheme, other.Host, other.User
	return target.String()
}

// Run moves on only from a backend that could not be dialled, since any other may have done the work.
func (b *backends) Run(ctx context.Context, job Job) (Reply, error) {
	for tried := []*backend{}; ; {
		chosen := b.take(tried)
		tried = append(tried, chosen)
		reply, err := chosen.Run(ctx, job)
		if err == nil {
			reply.Body = &releasing{reply.Body, sync.OnceFunc(func() { b.release(chosen, false) })}
			return reply, nil
		}
		_, answered := errors.AsType[*Failure](err)
		b.release(chosen, !answered && ctx.Err() == nil)
		failure, networked := errors.AsType[*net.OpError](err)
		if !networked || failure.Op != "dial" || ctx.Err() != nil || len(tried) == len(b.all) {
			return reply, err
		}
	}
}

// take chooses the least busy backend that is up. Equals take turns.
func (b *backends) take(tried []*backend) *backend {
	b.mu.Lock()
	defer b.mu.Unlock()
	untried := slices.DeleteFunc(slices.Clone(b.all), func(c *backend) bool { return slices.Contains(tried, c) })
	if up := slices.DeleteFunc(slices.Clone(untried), func(c *backend) bool { return c.down }); len(up) > 0 {
		untried = up
	}
	chosen := slices.MinFunc(untried, func(x, y *backend) int { return cmp.Compare(x.running, y.running) })
	chosen.running++
	at := slices.Index(b.all, chosen)
	b.all = append(slices.Delete(b.all, at, at+1), chosen)
	return chosen
}

func (b *backends) release(c *backend, failed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	c.running--
	c.down = c.down || failed
}

// Probe checks every backend, which takes it out or brings it back. It passes as soon as one does.
func (b *backends) Probe(ctx context.Context) (err error) {
	b.mu.Lock()
	all := slices.Clone(b.all)
	b.mu.Unlock()
	results := make(chan error, len(all))
	for _, c := range all {
		go func() { results <- b.check(c) }()
	}
	for range all {
		select {
		case err = <-results:
			if err == nil {
				return nil
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

// check joins a check that is under way.
func (b *backends) check(c *backend) error {
	_, err, _ := c.checks.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), backendCheck)
		defer cancel()
		problem := c.Probe(ctx)
		b.mu.Lock()
		defer b.mu.Unlock()
		// One that does one thing at a time cannot answer while it works.
		busy := ctx.Err() != nil && c.running > 0
		c.down = problem != nil && !busy
		return nil, problem
	})
	return err
}

// releasing ends a call's hold on its backend when the reply has been read.
type releasing struct {
	io.ReadCloser
	release func()
}

func (r *releasing) Close() error {
	r.release()
	return r.ReadCloser.Close()
}
