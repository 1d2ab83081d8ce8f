package wallet

import (
	"context"
	"maps"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
)

// hold is money that may have to leave an address. Holds are kept by the nonce that it would leave
// under, so a hold and the transfer that pays it count once.
type hold struct {
	from   common.Address
	amount money.Amount
	// source, if set, is the payment that brings the money. The hold counts only once that has landed.
	source *escrow.Transfer
}

// Funds is how one address stands.
type Funds struct {
	Address common.Address `json:"address"`
	Balance money.Amount   `json:"balance_atomic"`
	// Held must stay there: it is signed away, or may yet be refunded or passed on to a seller.
	Held money.Amount `json:"held_atomic"`
	// Moved is what a Sweep has just taken to the current address.
	Moved money.Amount `json:"moved_atomic,omitzero"`
}

// Free is what can be spent.
func (f Funds) Free() money.Amount { return f.Balance.Minus(f.Held) }

// Hold keeps a payment to this node from being spent, until ReleasePayment. It ends with the process.
func (w *Wallet) Hold(paid escrow.Charge) {
	if !w.Uses(paid) {
		return
	}
	source := w.transfer(paid.From, paid.Nonce)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.holds[w.Nonce(RefundOf(paid))] = hold{from: paid.To, amount: paid.Amount, source: &source}
}

// ReleasePayment ends a Hold.
func (w *Wallet) ReleasePayment(paid escrow.Charge) { w.Release(w.Nonce(RefundOf(paid))) }

// Reserve sets an amount of the current address aside, if it is free, and returns the chain's height. Call
// Release once the transfer with that nonce is in the Book, has landed, or never can.
func (w *Wallet) Reserve(ctx context.Context, nonce common.Hash, amount money.Amount) (head uint64, err error) {
	// Taking its place before the chain is read lets reservations overlap: each counts those before it.
	w.mu.Lock()
	ahead := w.heldAt(w.Address())
	w.holds[nonce] = hold{from: w.Address(), amount: amount}
	w.mu.Unlock()
	delete(ahead, nonce)

	head, err = w.covers(ctx, ahead, amount)
	if err != nil {
		w.Release(nonce)
	}
	return head, err
}

// Release ends a reservation.
func (w *Wallet) Release(nonce common.Hash) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.holds, nonce)
}

// CanPay says why Reserve would refuse an amount, if it would.
func (w *Wallet) CanPay(ctx context.Context, amount money.Amount) error {
	_, err := w.covers(ctx, w.held(w.Address()), amount)
	return err
}

// Funds reads how one of the wallet's addresses stands.
func (w *Wallet) Funds(ctx context.Context, address common.Address) (Funds, error) {
	if w.Rail == nil {
		return Funds{}, ErrNoChain
	}
	return w.readFunds(ctx, address, w.held(address))
}

func (w *Wallet) covers(ctx context.Context, holds map[common.Hash]hold, amount money.Amount) (head uint64, err error) {
	if w.Rail == nil {
		return 0, ErrNoChain
	}
	balance, block, err := w.Rail.Funds(ctx, w.Address())
	if err != nil {
		return 0, errUnreadable(err)
	}
	funds := Funds{Address: w.Address(), Balance: balance}
	w.addArrivals(holds, funds.Address)
	for _, h := range holds {
		funds.Held = min(funds.Held+h.amount, money.Max)
	}
	// That sum counts a transfer that has just landed twice, so a refusal needs a closer look.
	if funds.Balance >= amount && funds.Free() < amount {
		if funds, err = w.readFunds(ctx, funds.Address, holds); err != nil {
			return 0, err
		}
	}
	switch {
	case funds.Balance < amount:
		return 0, fault.New("insufficient_funds", "this takes %s and the wallet holds %s; send USDC on %s to %s",
			amount, funds.Balance, w.Chain.Network, funds.Address)
	case funds.Free() < amount:
		return 0, fault.New("insufficient_funds", "this takes %s, and of the wallet's %s, %s is held for hosted agents, refunds and payments under way",
			amount, funds.Balance, funds.Held)
	}
	return block.Height(), nil
}

// readFunds judges the balance and each hold at one block. The holds must have been listed before it is called.
func (w *Wallet) readFunds(ctx context.Context, address common.Address, holds map[common.Hash]hold) (Funds, error) {
	funds := Funds{Address: address}
	view, err := w.Rail.View(ctx)
	if err == nil {
		funds.Balance, err = view.Balance(ctx, address)
	}
	if err != nil {
		return funds, errUnreadable(err)
	}
	w.addArrivals(holds, address)

	var listed []hold
	var transfers []escrow.Transfer
	for nonce, h := range holds {
		listed = append(listed, h)
		transfers = append(transfers, w.transfer(address, nonce))
		if h.source != nil {
			transfers = append(transfers, *h.source)
		}
	}
	used, err := view.Used(ctx, transfers...)
	if err != nil {
		return funds, errUnreadable(err)
	}
	for _, h := range listed {
		left, arrived := used[0], true
		used = used[1:]
		if h.source != nil {
			arrived, used = used[0], used[1:]
		}
		if arrived && !left {
			funds.Held = min(funds.Held+h.amount, money.Max)
		}
	}
	return funds, nil
}

func (w *Wallet) held(address common.Address) map[common.Hash]hold {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.heldAt(address)
}

// heldAt lists the address's holds and its undecided transfers. It needs mu.
func (w *Wallet) heldAt(address common.Address) map[common.Hash]hold {
	holds := maps.Clone(w.holds)
	maps.DeleteFunc(holds, func(_ common.Hash, h hold) bool { return h.from != address })
	for nonce, transfer := range w.Book.Outgoing(address) {
		holds[nonce] = hold{from: address, amount: transfer.Amount}
	}
	return holds
}

// addArrivals adds the holds on payments that may have come in while the balance was read.
func (w *Wallet) addArrivals(holds map[common.Hash]hold, address common.Address) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for nonce, h := range w.holds {
		if _, listed := holds[nonce]; !listed && h.source != nil && h.from == address {
			holds[nonce] = h
		}
	}
}

func errUnreadable(cause error) error {
	return fault.New("chain_unreachable", "cannot read the chain: %v; check payments.rpc", cause)
}
