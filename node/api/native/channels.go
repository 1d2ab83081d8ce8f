package native

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"hanse/escrow/channel"
	"hanse/internal/fault"
)

// Channels lists a node's payment channels, on both sides.
type Channels struct {
	Channels []channel.Summary `json:"channels"`
}

// Closing asks to settle channels and return their deposits.
type Closing struct {
	// Channel is an id, or the start of one. All takes its place.
	Channel string `json:"channel_id,omitzero"`
	All     bool   `json:"all,omitzero"`
	// Force starts a withdrawal at once if a seller does not answer.
	Force bool `json:"force,omitzero"`
}

func (s *Server) routeChannels(route router) {
	route("GET /v1/node/channels", func(*http.Request) (any, error) { return s.channels() })
	route("POST /v1/node/channels/close", withBody(s.closeChannels))
}

func (s *Server) channels() (list Channels, err error) {
	err = s.Channels.Channels(func(c channel.Summary) { list.Channels = append(list.Channels, c) })
	slices.SortStableFunc(list.Channels, func(a, b channel.Summary) int { return b.LastUsed.Compare(a.LastUsed) })
	return list, err
}

// closeChannels returns the channels as they stand afterwards. One that did not close says why.
func (s *Server) closeChannels(r *http.Request, asked Closing) (any, error) {
	all, err := s.channels()
	if err != nil {
		return nil, err
	}
	chosen, err := asked.choose(all.Channels)
	if err != nil {
		return nil, err
	}
	problems := make([]error, len(chosen))
	var closing errgroup.Group
	closing.SetLimit(16)
	for i, c := range chosen {
		closing.Go(func() error {
			ctx, cancel := context.WithTimeout(r.Context(), s.Wallet.SettleWait)
			defer cancel()
			problems[i] = s.Channels.CloseChannel(ctx, c.ID, c.Role, asked.Force)
			return nil
		})
	}
	_ = closing.Wait() // Each has its own problem.

	type side struct {
		id   channel.ID
		role channel.Role
	}
	places := map[side]int{}
	for i, c := range chosen {
		places[side{c.ID, c.Role}] = i
	}
	err = s.Channels.Channels(func(c channel.Summary) {
		i, isChosen := places[side{c.ID, c.Role}]
		if !isChosen {
			return
		}
		if problems[i] != nil {
			c.Problem = fault.From(problems[i]).Message
		}
		chosen[i] = c
	})
	return Channels{chosen}, err
}

func (asked Closing) choose(all []channel.Summary) ([]channel.Summary, error) {
	if asked.All == (asked.Channel != "") {
		return nil, fault.New("bad_request", "name one channel, or ask for all")
	}
	if asked.All {
		return slices.DeleteFunc(all, func(c channel.Summary) bool { return c.Status == channel.Closed }), nil
	}
	start := "0x" + strings.TrimPrefix(strings.ToLower(asked.Channel), "0x")
	chosen := slices.DeleteFunc(all, func(c channel.Summary) bool { return !strings.HasPrefix(c.ID.Hex(), start) })
	switch {
	case len(chosen) == 0:
		return nil, fault.New("not_found", "this node has no channel %.80q; `hanse channels` lists them", asked.Channel)
	case slices.ContainsFunc(chosen, func(c channel.Summary) bool { return c.ID != chosen[0].ID }):
		return nil, fault.New("ambiguous_name", "several channels start with %.80q; give more of the id", asked.Channel)
	}
	return chosen, nil
}
