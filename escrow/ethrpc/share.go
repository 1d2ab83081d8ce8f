package ethrpc

import (
	"context"
	"sync"
)

// mostShared is how many shared requests may be under way. Callers who come meanwhile share the next.
const mostShared = 2

// sharer gathers the calls of many callers, so that a crowd costs few more calls than one.
type sharer struct {
	life context.Context
	end  context.CancelFunc

	mu      sync.Mutex
	running int
	next    *sharedRequest
}

type sharedRequest struct {
	queries []*query
	done    chan struct{}
}

// Share is Try for reads that many callers make at once. It adds no wait while the client is idle,
// and every answer is from a request that began after Share was called.
func (c *Client) Share(ctx context.Context, calls ...*Call) {
	queries := queriesOf(calls)
	select {
	case <-c.join(queries):
		decodeAll(calls, queries)
	case <-ctx.Done():
		for _, call := range calls {
			call.Err = c.pick().Failure(ctx.Err())
		}
	}
}

func (c *Client) join(queries []*query) (done <-chan struct{}) {
	s := &c.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = &sharedRequest{done: make(chan struct{})}
		if s.running < mostShared {
			s.running++
			go c.sendShared()
		}
	}
	s.next.queries = append(s.next.queries, queries...)
	return s.next.done
}

func (c *Client) sendShared() {
	for request := c.shared.take(); request != nil; request = c.shared.take() {
		c.askInBulk(c.shared.life, request.queries)
		close(request.done)
	}
}

// take returns the next request, or nil to a sender that is no longer needed.
func (s *sharer) take() *sharedRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	request := s.next
	s.next = nil
	if request == nil {
		s.running--
	}
	return request
}
