package call

import (
	"context"
	"crypto/ecdsa"
	"errors"
	"maps"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
)

// This file is about the wallets that a rotation has retired. Each still pays the refunds and shares of
// what it collected, since the token allows one exit of a payment only from one wallet.

// wallets are the addresses that this node has paid from, the current one first.
func (c Config) wallets() []common.Address {
	addresses := []common.Address{c.walletAddress()}
	for _, key := range c.Retired {
		addresses = append(addresses, crypto.PubkeyToAddress(key.PublicKey))
	}
	return addresses
}

// keyOf is nil for a wallet that is not this node's.
func (c Config) keyOf(wallet common.Address) *ecdsa.PrivateKey {
	for _, key := range append([]*ecdsa.PrivateKey{c.Wallet}, c.Retired...) {
		if crypto.PubkeyToAddress(key.PublicKey) == wallet {
			return key
		}
	}
	return nil
}

// RetiredWallet is how a retired wallet stands.
type RetiredWallet struct {
	Address common.Address `json:"address"`
	Balance money.Amount   `json:"balance_atomic"`
	// Held must stay there: it is signed away, or may yet be refunded or passed on to a seller.
	Held money.Amount `json:"held_atomic"`
	// Moved is what a Sweep has just taken to the current wallet.
	Moved money.Amount `json:"moved_atomic,omitzero"`
}

// RetiredWallets reads each from the chain.
func (s *Seller) RetiredWallets(ctx context.Context) (wallets []RetiredWallet, err error) {
	if s.cfg.Rail == nil {
		return nil, nil
	}
	for _, address := range s.cfg.wallets()[1:] {
		wallet, err := s.retired(ctx, address)
		if err != nil {
			return nil, err
		}
		wallets = append(wallets, wallet)
	}
	return wallets, nil
}

// retired counts what is held both before and after it reads the balance, so that a payment that
// comes or goes in between is never taken for free money.
func (s *Seller) retired(ctx context.Context, address common.Address) (wallet RetiredWallet, err error) {
	wallet.Address = address
	held, err := s.claimsOn(address)
	if err != nil {
		return wallet, err
	}
	if wallet.Balance, err = s.cfg.Rail.Balance(ctx, address); err != nil {
		return wallet, fault.New("chain_unreachable", "cannot read the chain: %v; check payments.rpc", err)
	}
	later, err := s.claimsOn(address)
	maps.Copy(held, later)
	for _, amount := range held {
		wallet.Held = min(wallet.Held+amount, money.Max)
	}
	return wallet, err
}

// claimsOn lists what may still have to leave a wallet, by the nonce that it would leave under.
func (s *Seller) claimsOn(wallet common.Address) (map[common.Hash]money.Amount, error) {
	var open []sale
	// One snapshot, since a sale moves from the first list to one of the others.
	err := s.cfg.Store.View(func(r store.Reader) (err error) {
		for _, prefix := range []string{orderPrefix, unrefundedPrefix, unsharedPrefix} {
			err = errors.Join(err, r.Scan(prefix, "", func(key string, _ []byte) error {
				record, err := store.Load[sale](r, salePrefix+strings.TrimPrefix(key, prefix))
				open = append(open, record)
				return err
			}))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	claims := map[common.Hash]money.Amount{}
	for _, record := range open {
		paid, err := s.cfg.Book.Get(record.Payment)
		if err != nil {
			return nil, err
		}
		from := paid.Transfer.To
		if refund := record.Receipt.Refund; refund != nil {
			from = common.HexToAddress(refund.From) // One that is only owed is paid from the current wallet.
		}
		if from == wallet && s.onChain(paid) {
			claims[s.cfg.nonce(refundOf(paid))] = paid.Transfer.Amount
		}
	}
	unsettled, err := s.cfg.Book.Unsettled()
	for _, p := range unsettled {
		if p.Transfer.From == wallet {
			claims[p.Transfer.Nonce] = max(claims[p.Transfer.Nonce], p.Transfer.Amount)
		}
	}
	return claims, err
}

// Sweep moves what is free in each retired wallet to the current one, where that is at least least.
func (s *Seller) Sweep(ctx context.Context, least money.Amount) ([]RetiredWallet, error) {
	unlock, err := s.claims.Lock(ctx, "sweep")
	if err != nil {
		return nil, err
	}
	defer unlock()
	wallets, err := s.RetiredWallets(ctx)
	for i := range wallets {
		if free := wallets[i].Balance.Minus(wallets[i].Held); free >= max(least, 1) {
			err = errors.Join(err, s.sweep(ctx, &wallets[i], free))
		}
	}
	return wallets, err
}

func (s *Seller) sweep(ctx context.Context, wallet *RetiredWallet, amount money.Amount) error {
	head, err := s.cfg.Rail.Head(ctx)
	if err == nil {
		_, err = s.cfg.Rail.Ready(ctx)
	}
	if err != nil {
		return fault.New("cannot_settle", "%s stays in the retired wallet %s: %v", amount, wallet.Address, err)
	}
	ctx, cancel := context.WithTimeout(ctx, s.cfg.SettleWait)
	defer cancel()
	outcome, err := s.cfg.PayOut(ctx, Payout{For: "sweep/" + NewID(), From: wallet.Address, To: s.cfg.walletAddress(), Amount: amount, Since: head})
	if outcome.State != escrow.Settled {
		return errors.Join(fault.New("not_moved",
			"%s has not left the retired wallet %s yet, and the node keeps trying", amount, wallet.Address), err)
	}
	wallet.Balance, wallet.Moved = wallet.Balance-amount, amount
	s.cfg.Log.Info("moved money from a retired wallet", "from", wallet.Address.Hex(), "amount", amount.String(), "transaction", outcome.Transaction)
	return nil
}
