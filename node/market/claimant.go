package market

import (
	"context"
	"errors"
	"net/http"
	"time"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/blocklist"
)

// claimantTimeout is short, since every claim on an absent poster's task waits for it.
const claimantTimeout = 2 * time.Second

// claimant asks a poster's home whether it would deal with an agent.
type claimant struct {
	Task  Task             `cbor:"1,keyasint"`
	Agent identity.AgentID `cbor:"2,keyasint"`
	Home  identity.NodeKey `cbor:"3,keyasint"`
}

// askPoster lets the poster's home refuse a claim at a house, as it could if it hosted the task. Only a
// clear refusal counts, because an escrowed task must go on while its poster is away.
func (m *Market) askPoster(ctx context.Context, from identity.NodeKey, a *act) error {
	if a.Proof.Verb != Claim {
		return nil
	}
	h, err := m.loadHosted(a.ID)
	if err != nil {
		return nil //nolint:nilerr // The act itself reads the task again, and reports this.
	}
	home := h.Task.Poster.home(a.ID)
	if home == m.self || home == from || h.Task.Job != nil || !h.Task.Claimable() {
		return nil
	}
	_, err = m.ask(ctx, home, claimantTimeout, message{Claimant: &claimant{h.Task, a.Proof.Agent, from}})
	if refusal, known := errors.AsType[*fault.Error](err); known && refusal.Status == http.StatusForbidden {
		return fault.New(blocklist.Code, "the node that posted this task has no dealings with %s", a.Proof.Agent)
	}
	return nil
}

// admitClaimant answers only the host of a task that was posted here, since blocks are private.
func (m *Market) admitClaimant(from identity.NodeKey, c *claimant) error {
	t := &c.Task
	if t.ID.Host() != from || t.Poster.Home != m.self || !t.Poster.valid(m.network, t.ID, t.termsHash()) {
		return errNoTask
	}
	return m.admit(&Proof{Verb: Claim, Agent: c.Agent}, c.Home)
}
