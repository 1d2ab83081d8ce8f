package node

import (
	"context"
	"log/slog"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/channel"
	"hanse/escrow/exact"
	"hanse/escrow/wallet"
	"hanse/escrow/x402"
	"hanse/internal/money"
	"hanse/internal/p2p"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/call"
	"hanse/node/call/buy"
	"hanse/node/config"
	"hanse/node/statement"
	"hanse/node/trust"
)

func newRail(settings config.Payments, chain network.Chain, keys config.Keys, db *store.Store, log *slog.Logger) (*x402.Rail, error) {
	cfg := x402.Config{Chain: chain, GasKey: keys.Gas, MaxGasPrice: uint64(settings.MaxGasGwei * 1e9), Store: db, Log: log}
	// A facilitator that only the network file names is not one that the operator gave credentials for.
	if settings.Facilitator != "" {
		cfg.CDPKeyID, cfg.CDPKeySecret = settings.CDPKeyID, settings.CDPKeySecret
	}
	return x402.New(cfg)
}

func (n *Node) startPayments(context.Context) (err error) {
	payments, budget := n.Settings.Payments, n.Settings.Budget
	cfg := escrow.Config{Store: n.store, Limits: escrow.Limits{PerCall: budget.PerCall.Amount, PerDay: budget.PerDay.Amount}, Log: n.Log}
	var recorder *statement.Recorder
	if n.chain = payments.ChainOn(n.network.Payment); n.chain != nil {
		if n.rail, err = newRail(payments, *n.chain, n.keys, n.store, n.Log); err != nil {
			return err
		}
		n.onClose(n.rail.Close)
		cfg.Rail, cfg.Chain, cfg.Token = n.rail, n.chain.Network, n.chain.Token
		recorder = statement.NewRecorder(statement.Config{
			Store: n.store, Chain: *n.chain, Rail: n.rail, Wallets: n.keys.WalletAddresses(), Gas: n.keys.GasAddress(), Ledger: n.ledger,
			ChannelContracts: []common.Address{channel.Contract, channel.Collector}, Log: n.Log,
		})
		cfg.Settled = recorder.Record
	}
	cfg.Secret, cfg.Confirm, cfg.Monitor = n.keys.Agent.Seed(), n.awaitPeers, &n.work
	cfg.SignFor = payments.SignFor.Duration
	book, err := escrow.Open(cfg)
	if err != nil {
		return err
	}
	n.finally(book.Close)
	n.wallet, err = wallet.Open(wallet.Config{
		Network: n.network.ID, Store: n.store, Book: book, Chain: n.chain, Rail: n.rail,
		SignFor: payments.SignFor.Duration, SettleWait: payments.SettleWait.Duration, Log: n.Log,
	}, n.keys.Wallet, n.keys.Retired...)
	if err != nil {
		return err
	}
	if err := n.openSchemes(); err != nil {
		return err
	}
	n.watchForCopies(book)
	if recorder != nil {
		n.books = statement.Open(recorder, book, n.channels.Held)
		n.background(n.books.Run)
		n.metrics.Statement(n.books)
	}
	return nil
}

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
	n.homes = call.Homes{Web: web, Schemes: escrow.Schemes{n.channels, exact.New(n.wallet, n.channels.LeastTransfer, n.directory.Claim)}}
	return nil
}

// onOverclaim counts money taken without a receipt as a refund that never came.
func (n *Node) onOverclaim(agent identity.AgentID, id channel.ID, stolen money.Amount) {
	if agent != (identity.AgentID{}) {
		trust.LearnFrom(n.reputation, call.Outcome{ID: id.Hex(), Agent: agent, Amount: stolen, Failure: call.Unrefunded})
	}
}
