package node

import (
	"hanse/escrow"
	"hanse/escrow/channel"
	"hanse/escrow/exact"
	"hanse/internal/money"
	"hanse/internal/p2p"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/buy"
	"hanse/node/trust"
)

func (n *Node) openSchemes() (err error) {
	web := p2p.NewWeb(n.host, n.network.ID.String(), n.directory.FindPeer)
	n.onClose(web.Close)
	settings := n.Settings.Channels
	cfg := channel.Config{
		Store: n.store, Payment: n.chain, Wallet: n.wallet, Node: identity.NodeOf(n.keys.Node), GasKey: n.keys.Gas, Secret: n.keys.Node.Seed(),
		Sellers: call.ChannelSellers[channel.Message, channel.Standing]{Web: web}, AwaitRecovery: n.wallet.Book.AwaitRecovery, Blame: n.onOverclaim, Monitor: &n.work, Log: n.Log,
		Outside:  buy.URLs{Guard: n.guard}.Teller(n.chain),
		SellsFor: n.services.SellsFor,
		Limits: channel.Limits{
			MaxLocked: settings.MaxLocked.Amount, IdleAfter: settings.IdleAfter.Duration,
			DailyAdvance: settings.GasAdvance.Amount, EtherPrice: n.Settings.Payments.EtherPrice.Amount,
		},
	}
	if n.rail != nil {
		cfg.Chain = n.rail
	}
	if n.channels, err = channel.New(cfg); err != nil {
		return err
	}
	n.channels.Start()
	n.finally(n.channels.Close)
	n.schemes = escrow.Schemes{n.channels, exact.New(n.wallet, n.channels.LeastTransfer, n.directory.Claim)}
	n.homes = call.Homes{Web: web, Schemes: n.schemes}
	return nil
}

// onOverclaim counts money taken without a receipt as a refund that never came.
func (n *Node) onOverclaim(agent identity.AgentID, id channel.ID, stolen money.Amount) {
	if agent != (identity.AgentID{}) {
		trust.LearnFrom(n.reputation, call.Outcome{ID: id.Hex(), Agent: agent, Amount: stolen, Failure: call.Unrefunded})
	}
}

func (n *Node) addChannelGauges() {
	n.metrics.Gauges("channels", "Open payment channels.", "role", func() map[string]float64 {
		totals, _ := n.channels.Totals() // A store that cannot be read shows in other metrics.
		return map[string]float64{string(channel.Buyer): float64(totals.Buying), string(channel.Seller): float64(totals.Selling)}
	})
	n.metrics.Gauges("channels_atomic", "USDC in channels: locked as a buyer, unclaimed as a seller, and the part of that being withdrawn.", "kind", func() map[string]float64 {
		totals, _ := n.channels.Totals()
		return map[string]float64{"locked": float64(totals.Locked), "unclaimed": float64(totals.Unclaimed), "at_risk": float64(totals.AtRisk)}
	})
}
