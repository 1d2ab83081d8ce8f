package node

import (
	"context"
	"time"

	"github.com/multiformats/go-multiaddr"

	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/config"
	"hanse/node/inbox"
	"hanse/node/market"
	"hanse/node/market/env"
	"hanse/node/market/task"
	"hanse/node/market/wire"
	"hanse/node/role/judge"
)

// payoutLifetime is how long a house signs a release or a refund for.
const payoutLifetime = 10 * time.Minute

func (n *Node) startMarket(context.Context) (err error) {
	tasks, house := n.Settings.Tasks, n.Settings.House
	limits := wire.Limits{
		Min: tasks.MinBounty.Amount, MinHuman: tasks.MinHumanBounty.Amount, MinJob: house.MinJob.Amount, Max: tasks.MaxBounty.Amount,
		ContestWindow: task.Span(house.ContestWindow.Duration), RulingWindow: task.Span(house.RulingWindow.Duration),
	}
	if house.Judge {
		limits.Judge = identity.AgentOf(n.keys.Agent)
	}
	n.market, err = market.Start(env.Config{
		Settings: env.Settings{
			ClaimWindow: tasks.ClaimWindow.Duration, ReviewWindow: tasks.ReviewWindow.Duration, DisputeWindow: tasks.DisputeWindow.Duration, PerHour: tasks.PerHour,
			Houses: n.member.Houses(), House: n.member.Has(config.HouseRole), Paused: house.Paused, DepositsPerHour: house.DepositsPerHour,
			Limits: limits, PayoutLifetime: payoutLifetime, SettleWait: n.wallet.SettleWait, KeepResults: n.Settings.Payments.KeepResults.Duration,
		},
		Key: n.keys.Node, Operator: n.keys.Agent, Store: n.store, Ledger: n.ledger, Peers: marketPeers{n}, Book: n.wallet.Book, Chain: n.chain, Token: n.rail.AsToken(),
		Wallet: n.wallet, Seller: n.seller, KeyOf: n.publisher.KeyOf, Notify: n.raiseTaskEvent, Backed: n.people.Backed, Admit: n.trust.Admit, Blocks: n.blocks, Monitor: &n.work, Log: n.Log,
	})
	if err != nil {
		return err
	}
	n.finally(n.market.Close)
	if tasks.JudgeCommand != "" {
		n.background(judge.Config{Market: n.market, Self: identity.AgentOf(n.keys.Agent), Command: tasks.JudgeCommand, Monitor: &n.work, Log: n.Log}.Run)
	}
	return nil
}

// raiseTaskEvent passes an agent's event to its inbox, and a person's to their e-mail.
func (n *Node) raiseTaskEvent(tx *store.Tx, e task.Event) error {
	if e.Owner != "" {
		return n.people.Tell(tx, e)
	}
	return n.inbox.Raise(tx, inbox.Event{
		To: e.Agent, Type: e.Type, Key: e.Key, Fresh: true, RefKind: "task", RefID: e.Task.String(), Actor: e.Actor, Fields: e.Payload,
	})
}

// marketPeers is the market's way to other nodes.
type marketPeers struct{ *Node }

func (p marketPeers) Send(ctx context.Context, to identity.NodeKey, message []byte) ([]byte, error) {
	return p.homes.Web.Post(ctx, to.Peer(), wire.PeerPath, message, wire.MaxMessageBytes)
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
