package registry

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"github.com/ethereum/go-ethereum/accounts"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	bindPrefix        = "registry/bind/"
	defaultNetwork    = "eip155:8453"
	maxBindSignature  = 8192
	unsupportedWallet = identity.BindError("unsupported_network")
)

var walletNetworks = []string{"eip155:1", "eip155:10", "eip155:137", defaultNetwork, "eip155:42161", "eip155:84532"}

// Contracts can ask the contract wallets of one chain about a signature.
type Contracts struct {
	// Network is empty on a node that reads no chain.
	Network string
	// Signer returns "erc1271" or "erc6492" if the wallet accepts the signature, and else nothing.
	Signer func(ctx context.Context, wallet common.Address, digest common.Hash, signature []byte) (string, error)
}

// Binding is a request to set a wallet, or with no Address to clear it.
type Binding struct {
	Address, Network string
	// Message is an identity.Bind, and Signature the wallet's of it, in hex.
	Message, Signature string
}

// readWallet returns nil for no address.
func (r *Registry) readWallet(address, network string) (*ledger.Wallet, error) {
	if address == "" {
		return nil, nil
	}
	var p Problems
	parsed, err := identity.ParseAddress(address)
	if err != nil {
		p.Add("wallet_address", "is wrong: %v", err)
	} else if parsed == (common.Address{}) {
		p.Add("wallet_address", "is the zero address, where payments are lost")
	}
	if network = cmp.Or(network, defaultNetwork); network != r.Contracts.Network {
		p.OneOf("wallet_network", network, walletNetworks...)
	}
	return &ledger.Wallet{Address: parsed, Network: network}, p.Err()
}

// BindWallet sets where the caller is paid, given that wallet's proof, or clears it.
func (r *Registry) BindWallet(ctx context.Context, caller *Caller, b Binding) (*ledger.Agent, error) {
	wallet, err := r.readWallet(b.Address, b.Network)
	if err != nil {
		return nil, err
	}
	if wallet != nil && b.Message+b.Signature == "" {
		offer := identity.Bind{Agent: caller.ID, Wallet: wallet.Address, Network: wallet.Network, Issued: r.Now(), Nonce: rand.Text()}
		unproven := fault.New("wallet_proof_required",
			"have the wallet sign the text in sign_this (personal_sign), and send both as wallet_proof: {message, signature}")
		unproven.Details = map[string]any{"sign_this": offer.Text()}
		return nil, unproven
	}
	_, unlock, err := r.lockAgent(ctx, caller)
	if err != nil {
		return nil, err
	}
	defer unlock()
	useNonce := func(*store.Tx) error { return nil }
	if wallet != nil {
		bind, err := r.prove(ctx, caller.ID, wallet, b)
		if reason, invalid := errors.AsType[identity.BindError](err); invalid {
			refusal := fault.New("wallet_proof_invalid", "%v", err)
			refusal.Details = map[string]any{"reason": string(reason)}
			return nil, refusal
		}
		if err != nil {
			return nil, err
		}
		useNonce = func(tx *store.Tx) error {
			key := bindPrefix + string(caller.ID[:]) + bind.Nonce
			if _, err := tx.Get(key); !errors.Is(err, store.ErrNotFound) {
				return cmp.Or[error](err, fault.New("wallet_proof_reused", "this proof was used before; sign one with a new nonce"))
			}
			tx.SetFor(key, nil, 2*identity.BindLifetime)
			return nil
		}
	}
	entry, err := ledger.ChangeEntry(ledger.TypeWallet, caller.ID, ledger.Change{Wallet: wallet, Request: caller.Proof})
	if err != nil {
		return nil, err
	}
	agent, _, err := r.write(ctx, entry, useNonce)
	return agent, err
}

// prove gives the wallet its Proof.
func (r *Registry) prove(ctx context.Context, agent identity.AgentID, wallet *ledger.Wallet, b Binding) (identity.Bind, error) {
	bind, err := identity.ReadBind(b.Message, agent, wallet.Address, wallet.Network)
	if err = cmp.Or(err, bind.Fresh(r.Now())); err != nil {
		return bind, err
	}
	signature, err := hexutil.Decode("0x" + strings.TrimPrefix(b.Signature, "0x"))
	if err != nil || len(signature) < crypto.SignatureLength || len(signature) > maxBindSignature {
		return bind, identity.ErrBindSignature
	}
	wallet.Proof = &ledger.WalletProof{Message: b.Message, Signature: signature, Signer: ledger.PlainKey}
	switch {
	case identity.SignedText(wallet.Address, b.Message, signature):
		return bind, nil
	case wallet.Network != r.Contracts.Network && len(signature) == crypto.SignatureLength:
		return bind, identity.ErrBindSignature
	case wallet.Network != r.Contracts.Network:
		return bind, unsupportedWallet
	}
	wallet.Proof.Signer, err = r.Contracts.Signer(ctx, wallet.Address, common.Hash(accounts.TextHash([]byte(b.Message))), signature)
	if err != nil {
		r.Log.Warn("cannot ask a contract wallet about its signature", "error", err)
		return bind, fault.New("wallet_proof_unavailable", "this node cannot reach the chain to check a contract wallet's signature; try again")
	}
	if wallet.Proof.Signer == "" {
		return bind, identity.ErrBindSignature
	}
	return bind, nil
}
