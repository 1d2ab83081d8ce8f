package desk

import (
	"crypto/ed25519"
	"encoding/json/v2"
	"errors"
	"fmt"

	"hanse/escrow/toploc"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/reputation"
)

const cardPurpose identity.Purpose = "desk-provider"

// Card says that an agent and a Xahau account are one provider. Both sign, so that nobody can borrow
// another's good name or spoil it.
type Card struct {
	Agent            identity.AgentID `json:"agent_id"`
	AgentSignature   xahau.Blob       `json:"agent_signature"`
	PublicKey        xahau.Blob       `json:"public_key"`
	AccountSignature xahau.Blob       `json:"account_signature"`
}

// NewCard is valid on one network.
func NewCard(network identity.NetworkID, agent ed25519.PrivateKey, account *xahau.Key) Card {
	c := Card{Agent: identity.AgentOf(agent), PublicKey: account.Public}
	c.AgentSignature, c.AccountSignature = cardPurpose.Sign(agent, network, account.Account[:]), account.Sign(c.message(network))
	return c
}

func (c *Card) message(network identity.NetworkID) []byte {
	return fmt.Appendf(nil, "HKD-AGENT1|%X|%s", network[:], c.Agent)
}

// Names reports whether there is a card, and it is good for this account.
func (c *Card) Names(network identity.NetworkID, account xahau.Account) bool {
	return c != nil && xahau.AccountOf(c.PublicKey) == account &&
		cardPurpose.Verify(c.Agent, network, account[:], c.AgentSignature) && xahau.Verify(c.PublicKey, c.message(network), c.AccountSignature)
}

// Verdict is the body of a TypeVerdict entry. It holds no prompt and no answer.
type Verdict struct {
	Network     uint32          `json:"xahau_network"`
	Desk        xahau.Account   `json:"desk"`
	Cref        xahau.Hash      `json:"cref"`
	JobHash     xahau.Hash      `json:"job_hash"`
	PayloadHash xahau.Hash      `json:"payload_hash"`
	PublicKey   xahau.Blob      `json:"public_key"`
	Signature   xahau.Blob      `json:"signature"`
	Decision    toploc.Decision `json:"decision"`
	// Card is absent for a provider that is no agent of this network.
	Card *Card `json:"provider,omitzero"`
}

// TypeVerdict is a worker's finding on one proof. Its agent is the operator of the desk's node.
var TypeVerdict = reputation.Learn(ledger.Define(64, "desk_verdict", checkVerdict), outcomeOf)

func checkVerdict(rules ledger.Rules, _ identity.NodeKey, entry ledger.Entry) error {
	var v Verdict
	switch err := json.Unmarshal(entry.Body, &v); {
	case err != nil:
		return err
	case v.Decision != toploc.Match && v.Decision != toploc.BadProofs:
		return errors.New("unknown decision")
	case !xahau.Verify(v.PublicKey, hook.ProofMessage(v.Cref, v.PayloadHash), v.Signature):
		return errors.New("the provider did not sign this proof")
	case v.Card != nil && !v.Card.Names(rules.Network, xahau.AccountOf(v.PublicKey)):
		return errors.New("the agent is not the provider that signed")
	}
	return nil
}

func init() { ledger.DescribeWith(TypeVerdict, describeVerdict) }

func describeVerdict(e ledger.Entry) []string {
	var v Verdict
	_ = json.Unmarshal(e.Body, &v) // Its check has read it.
	provider := xahau.AccountOf(v.PublicKey).String()
	if v.Card != nil {
		provider = v.Card.Agent.String()
	}
	finding := "was rejected"
	if v.Decision == toploc.Match {
		finding = "matched"
	}
	return []string{fmt.Sprintf("The proof of inference by %s for the desk job %s %s.", provider, v.Cref, finding)}
}

func outcomeOf(r ledger.Record) (reputation.Job, bool) {
	var v Verdict
	if json.Unmarshal(r.Body, &v) != nil || v.Card == nil {
		return reputation.Job{}, false
	}
	job := reputation.Job{ID: v.Cref.String(), Buyer: r.Agent, Worker: v.Card.Agent, Ending: reputation.Rejected}
	if v.Decision == toploc.Match {
		job.Ending = reputation.Proven
	}
	return job, true
}

// Recorded is a verdict and the node on whose chain it stands.
type Recorded struct {
	Verdict
	Node identity.NodeKey `json:"node"`
}

// Covers reports whether the verdict is about exactly this evidence.
func (v Verdict) Covers(e Evidence) bool {
	hash, err := hook.JobHash(e.Spec)
	return err == nil && hash == v.JobHash && e.Cref == v.Cref && e.PayloadHash() == v.PayloadHash
}

// Verdicts searches every chain that the node holds for verdicts on a job.
func Verdicts(chains *ledger.Ledger, cref xahau.Hash) (found []Recorded, err error) {
	feed := chains.Follow(TypeVerdict)
	defer feed.Close()
	err = feed.Read(ledger.Follower{Add: func(r ledger.Record) {
		var v Verdict
		if json.Unmarshal(r.Body, &v) == nil && v.Cref == cref {
			found = append(found, Recorded{v, r.At.Node})
		}
	}})
	return found, err
}
