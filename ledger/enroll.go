package ledger

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"encoding/json/v2"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/crypto"

	"hanse/ledger/identity"
)

// Enroll makes this node the home of an agent whose key it holds, with this profile and wallet, and
// returns the agent's line. It writes only what the chains do not say already. wallet may be nil.
// Calls for one agent must not overlap.
func (l *Ledger) Enroll(ctx context.Context, key ed25519.PrivateKey, profile Profile, wallet *Wallet) (identity.Line, error) {
	id := identity.AgentOf(key)
	// A crash may have left an earlier try staged.
	if err := l.Flush(ctx); err != nil {
		return nil, err
	}
	agent, err := l.Agent(id)
	if errors.Is(err, ErrUnknownAgent) {
		agent, err = &Agent{}, nil
	}
	if err != nil {
		return nil, err
	}
	if !agent.Known() || agent.Home() != l.self {
		return l.join(ctx, key, Change{Profile: &profile, Revision: agent.Revision + 1, Wallet: wallet})
	}
	if err = l.Describe(ctx, agent, profile); err == nil && !sameWallet(agent.Wallet, wallet) {
		err = l.appendChange(ctx, TypeWallet, id, Change{Wallet: wallet})
	}
	return agent.Line, err
}

// Describe gives an agent of this node a new profile, unless it has that one.
func (l *Ledger) Describe(ctx context.Context, agent *Agent, profile Profile) error {
	if sameProfile(agent.Profile, profile) {
		return nil
	}
	return l.appendChange(ctx, TypeProfile, agent.ID, Change{Profile: &profile, Revision: agent.Revision + 1})
}

// join leaves the salt zero, so that a node which has lost its data makes the same join again.
func (l *Ledger) join(ctx context.Context, key ed25519.PrivateKey, change Change) (identity.Line, error) {
	line, join, err := l.NextJoin(identity.AgentOf(key))
	if err != nil {
		return nil, err
	}
	if err := join.Complete(ctx, key, l.rules.Network, l.rules.WorkBits); err != nil {
		return nil, err
	}
	line = append(line, join)
	entry, err := JoinEntry(line, change)
	if err == nil {
		_, err = l.Append(ctx, entry)
	}
	return line, err
}

func (l *Ledger) appendChange(ctx context.Context, t Type, agent identity.AgentID, change Change) error {
	entry, err := ChangeEntry(t, agent, change)
	if err == nil {
		_, err = l.Append(ctx, entry)
	}
	return err
}

// sameProfile compares as the chain would hold them, where a nil list may become an empty one.
func sameProfile(a, b Profile) bool {
	first, firstErr := json.Marshal(a)
	second, secondErr := json.Marshal(b)
	return firstErr == nil && secondErr == nil && slices.Equal(first, second)
}

func sameWallet(a, b *Wallet) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Address == b.Address && a.Network == b.Network && (a.Proof == nil) == (b.Proof == nil)
}

// ownWalletNonce marks the proofs that a node makes with its own wallet's key.
const ownWalletNonce = "hanse-node-wallet"

// OwnWallet proves that the wallet of key, on an EVM network, agrees to be paid for the agent.
func OwnWallet(key *ecdsa.PrivateKey, agent identity.AgentID, network string) (*Wallet, error) {
	bind := identity.Bind{Agent: agent, Wallet: crypto.PubkeyToAddress(key.PublicKey), Network: network, Issued: time.Now(), Nonce: ownWalletNonce}
	signature, err := identity.SignText(key, bind.Text())
	return &Wallet{bind.Wallet, network, &WalletProof{bind.Text(), signature, PlainKey}}, err
}

// IsOwn reports whether OwnWallet made the proof.
func (w *Wallet) IsOwn() bool {
	return w.Proof != nil && strings.Contains(w.Proof.Message, "\nNonce: "+ownWalletNonce+"\n")
}
