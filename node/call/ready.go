package call

import (
	"context"
	"io"
	"net/http"
	"time"

	"hanse/dht"
)

const (
	// nextAfter is how long one server has to answer before the next is asked too.
	nextAfter      = 500 * time.Millisecond
	readyTimeout   = 10 * time.Second
	longestRefusal = 4 << 10
)

// ReadyPath is where a node says whether it would take a call to the agent now.
func ReadyPath(agent string) string { return "/v1/network/agents/" + agent + "/ready" }

// ServerOf is the node that a listing is served by.
func ServerOf(l *dht.Listing) Home { return Home{Node: l.Node(), Addrs: l.Addrs} }

// FirstReady asks an agent's servers in turn, and returns the index of the first to say that it is ready.
func (h Homes) FirstReady(ctx context.Context, servers []*dht.Listing) (index int, err error) {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	type answer struct {
		index int
		err   error
	}
	answers := make(chan answer, len(servers))
	for asked, refused := 0, 0; refused < len(servers); {
		var askNext <-chan time.Time
		if asked < len(servers) {
			go func(i int, l *dht.Listing) { answers <- answer{i, h.askReady(ctx, l)} }(asked, servers[asked])
			asked++
			askNext = time.After(nextAfter)
		}
		select {
		case <-askNext:
		case a := <-answers:
			if a.err == nil {
				return a.index, nil
			}
			err = a.err
			refused++
		}
	}
	return 0, err
}

func (h Homes) askReady(ctx context.Context, l *dht.Listing) error {
	response, err := h.open(ctx, ServerOf(l), http.MethodGet, ReadyPath(l.Agent.String()), http.Header{}, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNoContent {
		return nil
	}
	// This may outlive its call, so it takes none of the call's memory.
	body, err := io.ReadAll(io.LimitReader(response.Body, longestRefusal))
	if err != nil {
		return Unreachable(ServerOf(l), err)
	}
	return Reply{Status: response.StatusCode, Body: body}.Refusal()
}

// Reach picks a server that is ready, or else the first. It keeps to the order given, so that a stock client
// keeps to one channel.
func (h Homes) Reach(ctx context.Context, servers []*dht.Listing) Home {
	index := 0
	if len(servers) > 1 {
		index, _ = h.FirstReady(ctx, servers) // The request itself then gets the refusal.
	}
	return ServerOf(servers[index])
}
