package node

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/multiformats/go-multiaddr"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/api/basedagents"
	"hanse/node/config"
	"hanse/node/inbox"
	"hanse/node/market"
	"hanse/node/registry"
)

const (
	// marketPath is where nodes send each other the market's messages.
	marketPath = "/v1/market"
	// payoutLifetime is how long a house signs a release or a refund for.
	payoutLifetime = 10 * time.Minute
)

// houses are the nodes that this one trusts with bounties.
func (n *Node) houses() []identity.NodeKey {
	houses, _ := n.Settings.Tasks.HousesOr(n.latest().Houses) // The settings have been validated.
	return houses
}

func (n *Node) startMarket(context.Context) (err error) {
	tasks, house := n.Settings.Tasks, n.Settings.House
	n.market, err = market.Start(market.Config{
		Settings: market.Settings{
			ClaimWindow: tasks.ClaimWindow.Duration, ReviewWindow: tasks.ReviewWindow.Duration, DisputeWindow: tasks.DisputeWindow.Duration, PerHour: tasks.PerHour,
			MinBounty: tasks.MinBounty.Amount, MinHumanBounty: tasks.MinHumanBounty.Amount, MinJob: house.MinJob.Amount, MaxBounty: tasks.MaxBounty.Amount,
			Houses: n.houses(), House: slices.Contains(n.roles(), config.HouseRole), Paused: house.Paused, DepositsPerHour: house.DepositsPerHour,
			PayoutLifetime: payoutLifetime, SettleWait: n.calls.SettleWait, KeepResults: n.calls.KeepResults,
		},
		Key: n.keys.Node, Operator: n.keys.Agent, Store: n.store, Ledger: n.ledger, Peers: marketPeers{n}, Book: n.calls.Book, Chain: n.chain, Rail: n.rail,
		Buyer: n.buyer, Seller: n.seller, KeyOf: n.publisher.KeyOf, Notify: n.raiseTaskEvent, Backed: n.people.Backed, Admit: n.admitToMarket, Blocks: n.blocks, Log: n.Log,
	})
	if err != nil {
		return err
	}
	n.finally(n.market.Close)
	n.peerRoutes.HandleFunc("POST "+marketPath, n.serveMarket)

	m, edge := n.market, n.basedAgents
	edge.RouteTasks(m)
	edge.RouteOwners(m, n.people)
	edge.Payments = m.PaymentsEnabled
	edge.TaskRatings = func(id identity.AgentID) basedagents.TaskRatings {
		return basedagents.TaskRatings(m.Record(id).Ratings)
	}
	edge.Tasks = func() basedagents.TaskCounts {
		c := m.Counts()
		return basedagents.TaskCounts{Open: c.Open, Claimed: c.Claimed, Submitted: c.Submitted, Verified: c.Verified, Cancelled: c.Cancelled, Paid: c.Paid}
	}
	edge.TaskFunnel = func(since time.Time) (map[string]registry.FunnelCount, error) {
		counts, err := m.Funnel(context.Background(), since)
		funnel := map[string]registry.FunnelCount{}
		for name, count := range counts {
			funnel[name] = registry.FunnelCount(count)
		}
		return funnel, err
	}
	return nil
}

// raiseTaskEvent passes an agent's event to its inbox, and a person's to their e-mail.
func (n *Node) raiseTaskEvent(tx *store.Tx, e market.Event) error {
	if e.Owner != "" {
		return n.people.Tell(tx, e)
	}
	return n.inbox.Raise(tx, inbox.Event{To: e.Agent, Type: e.Type, Key: e.Key, RefKind: "task", RefID: e.Task.String(), Actor: e.Actor, Fields: e.Payload})
}

func (n *Node) admitToMarket(agent identity.AgentID, home identity.NodeKey) error {
	if err := cmp.Or(n.blocks.Check(network.Node(home)), n.blocks.CheckAgent(agent)); err != nil {
		return err
	}
	if n.reputation.View().Score(agent).Suspended {
		return fault.New("forbidden", "%s is suspended in this node's view", agent)
	}
	return nil
}

// serveMarket answers with a status other than 200 only if it did not read the message.
func (n *Node) serveMarket(w http.ResponseWriter, r *http.Request) {
	var from identity.NodeKey
	var message []byte
	err := n.gate.Admit(r)
	if err == nil {
		err = from.UnmarshalText([]byte(r.RemoteAddr))
	}
	if err == nil {
		message, err = n.gate.ReadBody(r, market.MaxMessageBytes)
	}
	if err != nil {
		w.WriteHeader(fault.From(err).Status)
		return
	}
	answer := n.market.Serve(r.Context(), from, message)
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute))
	_, _ = w.Write(answer) // A peer that has gone cannot be told.
}

// marketPeers is the market's way to other nodes.
type marketPeers struct{ *Node }

func (p marketPeers) Send(ctx context.Context, to identity.NodeKey, message []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.homes.Web.URL(to.Peer(), nil, marketPath), bytes.NewReader(message))
	if err != nil {
		return nil, err
	}
	// Every message may be sent twice. This lets net/http do so if a kept stream has died.
	request.Header["Idempotency-Key"] = nil
	response, err := p.homes.Web.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered %s", response.Status)
	}
	return io.ReadAll(http.MaxBytesReader(nil, response.Body, market.MaxMessageBytes))
}

func (p marketPeers) Fetch(ctx context.Context, node identity.NodeKey) { p.gossip.Fetch(ctx, node) }

func (p marketPeers) Meet(node identity.NodeKey, addresses []multiaddr.Multiaddr) {
	p.homes.Web.URL(node.Peer(), addresses, "")
}

func (p marketPeers) Connected() (nodes []identity.NodeKey) {
	for _, id := range p.host.Network().Peers() {
		if node, err := identity.NodeOfPeer(id); err == nil {
			nodes = append(nodes, node)
		}
	}
	return nodes
}
