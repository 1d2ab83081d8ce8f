package ethrpc

import (
	"context"

	"hanse/internal/work"
)

// mostShared is how many shared requests may be under way. Callers who come meanwhile share the next.
const mostShared = 2

// sharedRequest gathers the calls of many callers, so that a crowd costs few more calls than one.
type sharedRequest struct{ queries []*query }

// Share is Try for reads that many callers make at once. It adds no wait while the client is idle,
// and every answer is from a request that began after Share was called.
func (c *Client) Share(ctx context.Context, calls ...*Call) {
	queries := queriesOf(calls)
	request, err := c.join(queries)
	if err == nil {
		err = c.shared.Wait(ctx, request)
	}
	if err == nil {
		decodeAll(calls, queries)
		return
	}
	for _, call := range calls {
		call.Err = c.pick().Failure(err)
	}
}

func (c *Client) join(queries []*query) (*sharedRequest, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next == nil {
		request := new(sharedRequest)
		if !c.shared.Start(request) {
			return nil, work.ErrClosed
		}
		c.next = request
	}
	c.next.queries = append(c.next.queries, queries...)
	return c.next, nil
}

// sendShared is given next, since no other request waits for a turn.
func (c *Client) sendShared(ctx context.Context, request *sharedRequest) error {
	c.mu.Lock()
	c.next = nil
	c.mu.Unlock()
	c.askInBulk(ctx, request.queries)
	return nil
}
