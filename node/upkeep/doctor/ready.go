package doctor

import (
	"context"
	"net/http"

	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/node/config"
)

// Unready says why the node should be sent no work.
func (d Doctor) Unready() error {
	switch {
	case d.Stopping.Load():
		return fault.New("stopping", "the node is shutting down")
	case d.Wallet.Store.Err() != nil:
		return fault.WithStatus(http.StatusServiceUnavailable, store.Damaged, "the node's data is damaged; its log says what to do")
	case d.Wallet.Store.Failed():
		return fault.New("disk_failed", "a write to the node's disk has failed; check the disk and restart the node")
	case d.Wallet.Store.HasRoom(0) != nil:
		return fault.WithStatus(http.StatusServiceUnavailable, "disk_full", "the node's disk is full")
	case len(d.Host.Network().Peers()) == 0 && !d.Member.IsBootstrap():
		return fault.New("no_peers", "no peer is connected")
	case !d.takesPayments():
		return nil
	}
	switch payments := d.Payments(); {
	case !payments.ChainReadable:
		return fault.New("chain_unreachable", "the node cannot follow the payment chain; `hanse status` says why")
	case !payments.CanSettle:
		return fault.New("cannot_settle", "the node cannot settle payments; `hanse status` says why")
	}
	return nil
}

// Warnings are for a node that is ready all the same.
func (d Doctor) Warnings() (codes []string) {
	payments := d.Payments()
	if !payments.ChainReadable {
		codes = append(codes, "chain_unreachable")
	}
	if payments.LowGas && d.takesPayments() {
		codes = append(codes, "low_gas")
	}
	return codes
}

// Payments has nothing wrong on a node with no chain.
func (d Doctor) Payments() x402.Status {
	if d.Wallet.Rail == nil {
		return x402.Status{ChainReadable: true, CanSettle: true}
	}
	return d.Wallet.Rail.Status(context.Background())
}

func (d Doctor) takesPayments() bool { return d.Publisher.Sells() || d.Member.Has(config.HouseRole) }
