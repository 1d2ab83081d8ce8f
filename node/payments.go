package node

import (
	"context"
	"log/slog"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"hanse/escrow"
	"hanse/escrow/channel"
	"hanse/escrow/wallet"
	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/network"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/statement"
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
		recorder = n.newRecorder()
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
		n.metrics.Gauges("statement_lines", "Sales, purchases, bounties and other lines of the statement.", "kind", n.books.Counts)
	}
	return nil
}

func (n *Node) newRecorder() *statement.Recorder {
	wallets := []common.Address{n.keys.WalletAddress()}
	for _, key := range n.keys.Retired {
		wallets = append(wallets, crypto.PubkeyToAddress(key.PublicKey))
	}
	return statement.NewRecorder(statement.Config{
		Store: n.store, Chain: *n.chain, Rail: n.rail, Wallets: wallets, Gas: n.keys.GasAddress(), Ledger: n.ledger,
		ChannelContracts: []common.Address{channel.Contract, channel.Collector}, Log: n.Log,
	})
}

// ChainOf returns where the folder's node pays, or nil if it makes no payments.
func ChainOf(folder config.Folder, settings config.Payments) (*network.Chain, error) {
	shared, err := folder.Network()
	switch {
	case fault.Is(err, "no_network"):
		return settings.ChainOn(nil), nil
	case err != nil:
		return nil, err
	}
	return settings.ChainOn(shared.Payment), nil
}

// Wallet describes the wallet of a node that is not running.
func Wallet(ctx context.Context, folder config.Folder) (native.Wallet, error) {
	settings, err := folder.Config()
	if err != nil {
		return native.Wallet{}, err
	}
	keys, err := folder.Keys()
	if err != nil {
		return native.Wallet{}, err
	}
	chain, err := ChainOf(folder, settings.Payments)
	if err != nil || chain == nil {
		return describeWallet(ctx, keys, nil, nil), err
	}
	scratch, err := store.OpenMemory()
	if err != nil {
		return native.Wallet{}, err
	}
	defer scratch.Close()
	rail, err := newRail(settings.Payments, *chain, keys, scratch, slog.New(slog.DiscardHandler))
	if err != nil {
		return native.Wallet{}, err
	}
	defer rail.Close()
	return describeWallet(ctx, keys, chain, rail), nil
}

// describeWallet gives the address even when the chain cannot be read.
func describeWallet(ctx context.Context, keys config.Keys, chain *network.Chain, rail *x402.Rail) native.Wallet {
	described := native.Wallet{Address: keys.WalletAddress().Hex()}
	if chain == nil {
		described.Problem = wallet.ErrNoChain.Message
		return described
	}
	described.Chain, described.Token = chain.Network, chain.Token.Hex()
	if chain.Facilitator == "" {
		described.GasAddress = keys.GasAddress().Hex()
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	balance, err := rail.Balance(ctx, keys.WalletAddress())
	if err != nil {
		described.Problem = "cannot read the chain: " + err.Error()
		return described
	}
	described.Balance = &balance
	if described.GasAddress != "" {
		if _, wei, err := rail.GasBalance(ctx); err == nil {
			described.GasBalance = new(wei.String())
		}
	}
	return described
}

func (n *Node) describeWallet(ctx context.Context) native.Wallet {
	described := describeWallet(ctx, n.keys, n.chain, n.rail)
	if described.Balance == nil {
		return described
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var err error
	if described.Retired, err = n.wallet.Retired(ctx); err != nil {
		described.Problem = "the retired wallets: " + err.Error()
	}
	return described
}
