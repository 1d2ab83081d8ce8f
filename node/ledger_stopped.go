package node

import (
	"context"
	"errors"
	"log/slog"
	"os"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/config"
)

// WithLedger lends out the ledger of a node that is not running.
func WithLedger(ctx context.Context, folder config.Folder, use func(native.LedgerView) error) error {
	return whileStopped(ctx, folder, func(n *Node) (err error) {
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
		if err := n.openLedger(houses); err != nil {
			return err
		}
		return use(native.LedgerView{Ledger: n.ledger})
	})
}

func whileStopped(ctx context.Context, folder config.Folder, use func(*Node) error) error {
	if _, err := os.Stat(folder.DataPath()); err != nil {
		return fault.New("never_run", "no node has run in %s; name its folder with --dir", folder)
	}
	n := &Node{Options: Options{Folder: folder, Log: slog.New(slog.DiscardHandler)}}
	err := n.openFolder(ctx)
	if err == nil {
		err = n.openStore(ctx)
	}
	if err == nil {
		err = use(n)
	}
	// A store that cannot tidy up on a full disk has lost nothing.
	if closing := n.close(); !errors.Is(closing, store.ErrDiskFull) {
		err = errors.Join(err, closing)
	}
	return err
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
