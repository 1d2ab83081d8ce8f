package call

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/ledger/network"
)

const payoutLifetime = 5 * time.Minute

// Payout is money that the node sends from its wallet.
type Payout struct {
	// For names what is paid. The nonce is derived from it, so the token lets it be paid once.
	For string
	// From is one of the node's wallets, or zero for the current one.
	From   common.Address
	To     common.Address
	Amount money.Amount
	// Since is a block before which it cannot have been paid.
	Since uint64
	// Insist signs again each time that the transfer expires, and waits out a full disk.
	Insist bool
}

// PayOut sends a payout, or finds it already sent, and waits for the outcome.
func (c Config) PayOut(ctx context.Context, p Payout) (escrow.Outcome, error) {
	for {
		transfer, err := c.Rail.Sign(c.keyOf(cmp.Or(p.From, c.walletAddress())), p.To, p.Amount, c.nonce(p), time.Now().Add(payoutLifetime))
		if err != nil {
			return escrow.Outcome{}, err
		}
		payment := escrow.Payment{Kind: escrow.Payout, Transfer: transfer, Request: p.For, Since: p.Since}
		switch err := c.Book.Record(payment, nil); {
		case errors.Is(err, store.ErrDiskFull) && p.Insist && pause(ctx, time.Second) == nil:
			continue
		case err != nil && !errors.Is(err, escrow.ErrClaimed):
			return escrow.Outcome{}, err
		}
		payment, err = c.Book.Wait(ctx, payment.Ref())
		if err != nil || payment.Outcome.State != escrow.Expired || !p.Insist {
			return payment.Outcome, err
		}
		// A clock far behind the chain's makes each signature expire at once.
		if err := pause(ctx, time.Second); err != nil {
			return payment.Outcome, err
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Send moves money out of the wallet for its operator. The same id sends once.
func (c Config) Send(ctx context.Context, id, recipient string, amount money.Amount) (escrow.Outcome, error) {
	if c.Rail == nil {
		return escrow.Outcome{}, ErrNoChain
	}
	to, err := ParseRecipient(recipient, c.Chain)
	if err != nil {
		return escrow.Outcome{}, err
	}
	if amount == 0 {
		return escrow.Outcome{}, fault.New("bad_request", "the amount must be more than zero")
	}
	p := Payout{For: fmt.Sprintf("send/%s/%s/%s", to, amount.Atomic(), id), To: to, Amount: amount}
	if p.From = c.senderOf(p); p.From == (common.Address{}) {
		if p.Since, err = c.canPay(ctx, amount); err != nil {
			return escrow.Outcome{}, err
		}
		if _, err := c.Rail.Ready(ctx); err != nil {
			return escrow.Outcome{}, fault.New("cannot_settle", "%v", err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, c.SettleWait)
	defer cancel()
	outcome, err := c.PayOut(ctx, p)
	if outcome.State == escrow.Pending {
		err = nil
	}
	return outcome, err
}

// senderOf is the wallet that has paid the payout or still may, and else zero.
func (c Config) senderOf(p Payout) common.Address {
	for _, wallet := range c.wallets() {
		name := escrow.Transfer{Chain: c.Chain.Network, Token: c.Chain.Token, From: wallet, Nonce: c.nonce(p)}.Name()
		if earlier, err := c.Book.Get(escrow.RefOf(escrow.Payout, name)); err == nil && mayCost(earlier) {
			return wallet
		}
	}
	return common.Address{}
}

// ParseRecipient reads an address, and refuses those where money would be lost. chain may be nil.
func ParseRecipient(text string, chain *network.Chain) (common.Address, error) {
	to, err := identity.ParseAddress(text)
	if err == nil && (to == common.Address{} || (chain != nil && to == chain.Token)) {
		err = fmt.Errorf("%s is not a wallet, and money sent there is lost", to)
	}
	if err != nil {
		return to, fault.New("bad_address", "%v", err)
	}
	return to, nil
}

func (c Config) nonce(p Payout) common.Hash {
	return common.Hash(digest("payout", c.Network.String(), p.For))
}

func (c Config) walletAddress() common.Address { return crypto.PubkeyToAddress(c.Wallet.PublicKey) }

// canPay returns the current block if the wallet holds the amount.
func (c Config) canPay(ctx context.Context, amount money.Amount) (head uint64, err error) {
	if c.Rail == nil {
		return 0, ErrNoChain
	}
	// The budget is read first, so that a payment that lands in between counts twice and not never.
	budget, err := c.Book.Budget()
	if err != nil {
		return 0, err
	}
	wallet := c.walletAddress()
	var balance money.Amount
	if head, err = c.Rail.Head(ctx); err == nil {
		balance, err = c.Rail.Balance(ctx, wallet)
	}
	switch {
	case err != nil:
		return 0, fault.New("chain_unreachable", "cannot read the chain: %v; check payments.rpc", err)
	case balance < amount:
		return 0, fault.New("insufficient_funds", "this takes %s and the wallet holds %s; send USDC on %s to %s", amount, balance, c.Chain.Network, wallet)
	}
	if held := c.Custody.held(); held > 0 && balance.Minus(held+budget.Reserved) < amount {
		return 0, fault.New("insufficient_funds",
			"this takes %s, and of the wallet's %s, %s is held for hosted agents' calls and %s is signed away", amount, balance, held, budget.Reserved)
	}
	return head, nil
}
