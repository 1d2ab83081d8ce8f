package call

import (
	"context"
	"encoding/json/v2"
	"net/http"

	"hanse/internal/fault"
	"hanse/internal/p2p"
	"hanse/ledger/identity"
)

// ChannelPath is where a seller's node takes its buyers' messages about their channels.
const ChannelPath = "/v1/network/channel"

// ChannelSellers carries a channel scheme's messages, which it does not read.
type ChannelSellers[Message, Standing any] struct{ Web *p2p.Web }

// Ask sends a message to a seller's node.
func (s ChannelSellers[Message, Standing]) Ask(ctx context.Context, home identity.NodeKey, m Message) (standing Standing, err error) {
	body, err := json.Marshal(m)
	if err != nil {
		return standing, err
	}
	reply, err := Homes{Web: s.Web}.send(ctx, Home{Node: home}, http.MethodPost, ChannelPath, http.Header{"Idempotency-Key": nil}, body)
	if err != nil {
		return standing, err
	}
	reply.Close()
	if reply.Status != http.StatusOK {
		return standing, reply.Refusal()
	}
	if json.Unmarshal(reply.Body, &standing) != nil {
		return standing, fault.New("bad_answer", "the seller's account of the channel is malformed")
	}
	return standing, nil
}
