package node

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"

	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/api/native"
	"hanse/node/config"
)

// WithLedger lends out the ledger of a node that is not running.
func WithLedger(ctx context.Context, folder config.Folder, use func(native.LedgerView) error) (err error) {
	if _, err := os.Stat(folder.DataPath()); err != nil {
		return fault.New("never_run", "no node has run in %s; name its folder with --dir", folder)
	}
	n := &Node{Options: Options{Folder: folder, Log: slog.New(slog.DiscardHandler)}}
	defer func() {
		// A store that cannot tidy up on a full disk has lost nothing.
		if closing := n.close(); !errors.Is(closing, store.ErrDiskFull) {
			err = errors.Join(err, closing)
		}
	}()
	if err := n.openFolder(ctx); err != nil {
		return err
	}
	if err := n.openStore(ctx); err != nil {
		return err
	}
	if n.Settings, err = folder.Config(); err != nil {
		return err
	}
	if n.network, err = folder.Network(); err != nil {
		return err
	}
	houses, err := n.Settings.Tasks.HousesOr(n.network.Houses)
	if err != nil {
		return err
	}
	chains, err := n.openLedger(houses, nil)
	if err != nil {
		return err
	}
	return use(native.LedgerView{Ledger: chains})
}

// Rekeyed says which chain was closed, and which takes its place.
type Rekeyed struct {
	Old identity.NodeKey `json:"old_peer_id"`
	New identity.NodeKey `json:"peer_id"`
}

// Rekey gives a node whose chain has forked a new key. At its next start, the agents whose keys it
// holds move to the new chain with their reputation.
func Rekey(ctx context.Context, folder config.Folder) (keys Rekeyed, err error) {
	err = WithLedger(ctx, folder, func(v native.LedgerView) error {
		keys.Old = v.Self()
		if v.Chain(keys.Old).Fork == 0 {
			return fault.New("not_forked", "this node's chain has not forked, so it needs no new key")
		}
		if err := v.Abandon(); err != nil {
			return err
		}
		key, err := folder.ReplaceNodeKey()
		if err == nil {
			keys.New = identity.NodeOf(key)
		}
		return err
	})
	return keys, err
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
		return native.DescribeWallet(ctx, keys.WalletAddress(), nil, nil), err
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
	return native.DescribeWallet(ctx, keys.WalletAddress(), chain, rail), nil
}

// Found makes a network with the folder's node as its bootstrap, and its operator as admin and anchor.
// terms.Bootstrap may hold the node's public addresses; without them, its settings give some.
func Found(folder config.Folder, settings config.P2P, terms network.Terms) (*network.Network, error) {
	listen, err := config.Multiaddrs(settings.Listen)
	if err != nil {
		return nil, err
	}
	if len(listen) == 0 || slices.ContainsFunc(listen, func(address multiaddr.Multiaddr) bool { return config.Port(address) == "0" }) {
		return nil, errors.New("a bootstrap node needs a fixed port: set p2p.listen in config.toml")
	}
	keys, err := folder.Keys()
	if err != nil {
		return nil, err
	}
	addresses := terms.Bootstrap
	if len(addresses) == 0 {
		if addresses, err = ownAddresses(settings.Announce, listen); err != nil {
			return nil, err
		}
	}
	terms.Bootstrap = nil
	for _, address := range addresses {
		terms.Bootstrap = append(terms.Bootstrap, address+"/p2p/"+identity.NodeOf(keys.Node).String())
	}
	founded, err := network.Found(terms, keys.Agent)
	if err != nil {
		return nil, err
	}
	return founded, folder.JoinNetwork(founded)
}

func ownAddresses(announce []string, listen []multiaddr.Multiaddr) (addresses []string, err error) {
	if len(announce) > 0 {
		return announce, nil
	}
	resolved, err := manet.ResolveUnspecifiedAddresses(listen, nil)
	for _, address := range resolved {
		if !manet.IsIP6LinkLocal(address) {
			addresses = append(addresses, address.String())
		}
	}
	return addresses, err
}
