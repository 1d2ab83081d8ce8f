// Package house holds the money rules of a node that keeps other people's bounties: its wallet, the one
// exit that each deposit has, and the audit by which any node checks it against the chain.
package house

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"hanse/escrow"
	"hanse/internal/work"
	"hanse/ledger/identity"
)

// Vault is the wallet that holds a house's deposits, and nothing else.
type Vault struct {
	Key     *ecdsa.PrivateKey
	Address common.Address
}

// NewVault derives the wallet from the operator's key, so that every backup holds it, also one from
// before the node became a house. Each node key has its own.
func NewVault(operator ed25519.PrivateKey, network identity.NetworkID, node identity.NodeKey) Vault {
	for info := "hanse/house/" + string(node[:]); ; info += "+" {
		// Only a length that SHA-256 cannot give fails, and one seed in 2^128 is no key.
		seed, _ := hkdf.Key(sha256.New, operator.Seed(), network[:], info, 32)
		if key, err := crypto.ToECDSA(seed); err == nil {
			return Vault{key, crypto.PubkeyToAddress(key.PublicKey)}
		}
	}
}

// ExitOf returns the transfer by which a deposit leaves the house, without its recipient. A release and
// a refund share its nonce, so the token itself allows only one of them, whatever the house remembers.
func ExitOf(deposit escrow.Transfer) escrow.Transfer {
	return escrow.Transfer{
		Chain: deposit.Chain, Token: deposit.Token, From: deposit.To, Amount: deposit.Amount,
		Nonce: sha256.Sum256([]byte("hanse/house-exit/" + deposit.Name())),
	}
}

// catchUp is how long Holds waits for this node's RPC to show what the house's has shown.
const catchUp = 12 * time.Second

var errNotDeep = errors.New("the deposit is not yet deep enough at this node's RPC")

// SignExit signs a deposit's release or refund.
func (v Vault) SignExit(token escrow.Token, deposit escrow.Transfer, to common.Address, validBefore time.Time) (escrow.Transfer, error) {
	return token.Sign(v.Key, to, deposit.Amount, ExitOf(deposit).Nonce, validBefore)
}

// Holds reports whether the transaction paid the deposit in, at a depth that counts, and it has not left since.
// It says no only on the chain's evidence. What the RPC has not shown yet is an error.
func Holds(ctx context.Context, token escrow.Token, deposit escrow.Transfer, transaction common.Hash) (bool, error) {
	backoff := work.Backoff{First: 250 * time.Millisecond, Max: 2 * time.Second}
	for began := time.Now(); ; {
		held, err := holdsNow(ctx, token, deposit, transaction)
		early := errors.Is(err, escrow.ErrNotShown) || errors.Is(err, errNotDeep)
		if !early || time.Since(began) > catchUp || backoff.Wait(ctx) != nil {
			return held, err
		}
	}
}

func holdsNow(ctx context.Context, token escrow.Token, deposit escrow.Transfer, transaction common.Hash) (bool, error) {
	view, err := token.View(ctx)
	if err != nil {
		return false, err
	}
	used, err := view.Used(ctx, deposit, ExitOf(deposit))
	if err != nil {
		return false, err
	}
	arrived, left := used[0], used[1]
	switch {
	case left, !arrived && view.Expired(deposit):
		return false, nil
	case !arrived:
		return false, escrow.ErrNotShown
	}
	use, err := token.UseIn(ctx, deposit, transaction)
	switch {
	case err != nil || !use.Pays(deposit):
		return false, err
	case !view.Final(use, deposit.Amount):
		return false, errNotDeep
	}
	return true, nil
}
