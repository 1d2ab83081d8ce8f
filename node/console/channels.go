package console

import (
	"net/http"
	"slices"

	"hanse/escrow/channel"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/node/api/native"
)

const channelsShown = 100

// channelSide is the open channels on which this node buys, or those on which it sells.
type channelSide struct {
	// Held is this node's money in all Count of them. Channels has the most recently used.
	Held     money.Amount
	Count    int
	Channels []channel.Summary
}

func (side *channelSide) add(c channel.Summary) {
	side.Held += c.Held()
	side.Count++
	if side.Count <= channelsShown {
		side.Channels = append(side.Channels, c)
	}
}

type channelsPage struct{ Buying, Selling channelSide }

func (c *Console) channels(r *http.Request) (page, error) {
	list, err := get[native.Channels](r.Context(), c, "/v1/node/channels")
	var p channelsPage
	for _, one := range list.Channels {
		switch {
		case one.Status == channel.Closed && one.Stolen == 0:
		case one.Role == channel.Buyer:
			p.Buying.add(one)
		default:
			p.Selling.add(one)
		}
	}
	return page{Template: "channels", Title: "Channels", Section: "money", Data: p, Live: true}, err
}

func (c *Console) closeChannel(r *http.Request, f form) (string, error) {
	after, err := native.Do[native.Channels](r.Context(), c.API, http.MethodPost, "/v1/node/channels/close", native.Closing{Channel: f["channel"]})
	if at := slices.IndexFunc(after.Channels, func(c channel.Summary) bool { return c.Problem != "" }); at >= 0 {
		return "", fault.New("channel_stuck", "the channel has not closed yet: %s", after.Channels[at].Problem)
	}
	return "", err
}
