package wallet

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/ledger/identity"
)

// Vault is the address that holds a house's deposits. None of that is the node's to spend, so it is no part of a Wallet's funds.
type Vault struct {
	Address common.Address
	key     *ecdsa.PrivateKey
}

// NewVault derives its key from the operator's, so that every backup holds it, also one from
// before the node became a house. Each node key has its own.
func NewVault(operator ed25519.PrivateKey, network identity.NetworkID, node identity.NodeKey) Vault {
	for info := "hanse/house/" + string(node[:]); ; info += "+" {
		// Only a length that SHA-256 cannot give fails, and one seed in 2^128 is no key.
		seed, _ := hkdf.Key(sha256.New, operator.Seed(), network[:], info, 32)
		if key, err := crypto.ToECDSA(seed); err == nil {
			return Vault{crypto.PubkeyToAddress(key.PublicKey), key}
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

// SignExit signs a deposit's release or refund.
func (v Vault) SignExit(token escrow.Token, deposit escrow.Transfer, to common.Address, validBefore time.Time) (escrow.Transfer, error) {
	return token.Sign(v.key, to, deposit.Amount, ExitOf(deposit).Nonce, validBefore)
}

// SignSurplus signs a transfer of money that is no deposit, which can go only to the node's own wallet.
func (v Vault) SignSurplus(token escrow.Token, to *Wallet, amount money.Amount, validBefore time.Time) (escrow.Transfer, error) {
	return token.Sign(v.key, to.Address(), amount, sha256.Sum256([]byte(rand.Text())), validBefore)
}
