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

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"hanse/escrow"
	"hanse/escrow/x402"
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

// Holds reports whether the transaction paid the deposit in, at a depth that counts, and it has not left since.
func Holds(ctx context.Context, rail *x402.Rail, deposit escrow.Transfer, transaction common.Hash) (bool, error) {
	use, err := rail.UseIn(ctx, deposit, transaction)
	if errors.Is(err, x402.ErrNoUse) {
		return false, nil
	}
	if err != nil || !use.Pays(deposit) {
		return false, err
	}
	view, err := rail.View(ctx)
	if err != nil {
		return false, err
	}
	left, err := view.Used(ctx, ExitOf(deposit))
	return err == nil && !left[0] && view.Final(use.Block, deposit.Amount), err
}
