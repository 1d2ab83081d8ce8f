package desk

import (
	"crypto/ed25519"
	"encoding/json/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/escrow/toploc"
	"hanse/escrow/xahau"
	"hanse/ledger"
	"hanse/ledger/identity"
)

func TestAVerdictNeedsTheProvidersSignatures(t *testing.T) {
	rules := ledger.Rules{Network: identity.NetworkID{1}}
	_, agent, _ := ed25519.GenerateKey(nil)
	_, other, _ := ed25519.GenerateKey(nil)
	account := xahau.NewKey()
	proof := SignProof(account, xahau.Hash{1}, "{}")
	check := func(change func(*Verdict)) error {
		v := Verdict{
			Cref: proof.Cref, PayloadHash: proof.PayloadHash(), PublicKey: proof.PublicKey, Signature: proof.Signature,
			Decision: toploc.BadProofs, Card: new(NewCard(rules.Network, agent, account)),
		}
		change(&v)
		body, err := json.Marshal(v)
		require.NoError(t, err)
		return checkVerdict(rules, identity.NodeKey{}, ledger.Entry{Body: body})
	}
	require.NoError(t, check(func(*Verdict) {}))
	require.NoError(t, check(func(v *Verdict) { v.Card = nil }))
	for name, change := range map[string]func(*Verdict){
		"another job":             func(v *Verdict) { v.Cref[1]++ },
		"another payload":         func(v *Verdict) { v.PayloadHash[1]++ },
		"no finding":              func(v *Verdict) { v.Decision = RejectedPolicy },
		"another network's card":  func(v *Verdict) { v.Card = new(NewCard(identity.NetworkID{2}, agent, account)) },
		"another provider's card": func(v *Verdict) { v.Card = new(NewCard(rules.Network, other, xahau.NewKey())) },
		"an agent that never agreed": func(v *Verdict) {
			v.Card.Agent = identity.AgentOf(other)
			v.Card.AccountSignature = account.Sign(v.Card.message(rules.Network))
		},
		"an account that never agreed": func(v *Verdict) {
			v.Card.Agent, v.Card.AgentSignature = identity.AgentOf(other), cardPurpose.Sign(other, rules.Network, account.Account[:])
		},
	} {
		require.Error(t, check(change), name)
	}
}
