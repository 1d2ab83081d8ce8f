// Package wallet owns the node's money: its keys, the nonces that they sign under, and the one answer
// to what is free to spend.
package wallet

import (
	"context"
	"crypto/ecdsa"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/accounts"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/keylock"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/network"
)

// ErrNoChain refuses whatever needs money on a node that has no chain.
var ErrNoChain = fault.New("no_chain", "this node makes no payments; set payments.chain in its config.toml")

// Config is what a Wallet works with.
type Config struct {
	Network identity.NetworkID
	Store   *store.Store
	Book    *escrow.Book
	// Chain and Rail are nil on a node that makes no payments.
	Chain *network.Chain
	Rail  *x402.Rail
	// SignFor is how long a payee has to collect this node's payments.
	SignFor time.Duration
	// SettleWait is how long a request waits for an undecided payment before it is told so.
	SettleWait time.Duration
	Log        *slog.Logger
}

// Wallet is safe for concurrent use.
type Wallet struct {
	Config
	// addresses has the current one first, and then those that a rotation has retired.
	addresses   []common.Address
	keys        map[common.Address]*ecdsa.PrivateKey
	nonceSecret []byte
	// turns is held by one transfer or sweep at a time, under its name.
	turns keylock.Locks[string]

	mu    sync.Mutex
	holds map[common.Hash]hold
}

// Open takes the current key, and the earlier ones, which may still hold, owe and receive money.
func Open(cfg Config, current *ecdsa.PrivateKey, retired ...*ecdsa.PrivateKey) (*Wallet, error) {
	secret, err := loadNonceSecret(cfg.Store)
	if err != nil {
		return nil, err
	}
	w := &Wallet{Config: cfg, keys: map[common.Address]*ecdsa.PrivateKey{}, nonceSecret: secret, holds: map[common.Hash]hold{}}
	for _, key := range append([]*ecdsa.PrivateKey{current}, retired...) {
		address := crypto.PubkeyToAddress(key.PublicKey)
		w.addresses = append(w.addresses, address)
		w.keys[address] = key
	}
	return w, nil
}

// Address is where the node is paid, and pays from.
func (w *Wallet) Address() common.Address { return w.addresses[0] }

// Addresses lists the current address, and then the retired ones.
func (w *Wallet) Addresses() []common.Address { return slices.Clone(w.addresses) }

// Owns reports whether the wallet has an address's key.
func (w *Wallet) Owns(address common.Address) bool { return w.keys[address] != nil }

// HasRetired reports whether a rotation has retired an address.
func (w *Wallet) HasRetired(address common.Address) bool {
	return slices.Contains(w.addresses[1:], address)
}

// Uses reports whether a charge is in the money that this node pays with.
func (w *Wallet) Uses(c escrow.Charge) bool {
	return w.Chain != nil && c.Chain == w.Chain.Network && c.Token == w.Chain.Token
}

// CanSettle says why no transfer could be settled now, if none could.
func (w *Wallet) CanSettle(ctx context.Context) error {
	if w.Rail == nil {
		return ErrNoChain
	}
	return w.Rail.CanSettle(ctx)
}

// Sign signs an EIP-712 digest as contracts expect it. Call Reserve first if it lets money leave the wallet.
func (w *Wallet) Sign(signer common.Address, digest []byte) ([]byte, error) {
	if !w.Owns(signer) {
		return nil, errNoKey(signer)
	}
	signature, err := crypto.Sign(digest, w.keys[signer])
	if err != nil {
		return nil, err
	}
	signature[crypto.RecoveryIDOffset] += 27
	return signature, nil
}

// SignText is personal_sign, for a message that moves no money.
func (w *Wallet) SignText(signer common.Address, text string) ([]byte, error) {
	return w.Sign(signer, accounts.TextHash([]byte(text)))
}

// Bind proves for the ledger that an agent is paid at the current address. The node must have a chain.
func (w *Wallet) Bind(agent identity.AgentID) (*ledger.Wallet, error) {
	return ledger.OwnWallet(w.keys[w.Address()], agent, w.Chain.Network)
}

func errNoKey(address common.Address) error {
	return fmt.Errorf("this node does not have the key of the wallet %s", address)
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

// transfer is unsigned, and has only what makes its name.
func (w *Wallet) transfer(from common.Address, nonce common.Hash) escrow.Transfer {
	return escrow.Transfer{Chain: w.Chain.Network, Token: w.Chain.Token, From: from, Nonce: nonce}
}
