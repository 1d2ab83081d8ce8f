package verifier

import (
	"maps"
	"slices"
	"time"

	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/reputation"
)

// maxRecent is how many agents' latest visits a Status lists.
const maxRecent = 200

// Check is how far a visit went.
type Check string

// The checks, from the most telling to the least.
const (
	Ran        Check = "ran"
	AskedPrice Check = "asked_price"
	Health     Check = "health"
	Skipped    Check = "skipped"
)

// Visit is one turn of the verifier with one agent.
type Visit struct {
	Time       time.Time        `json:"time"`
	Agent      identity.AgentID `json:"agent_id"`
	Name       string           `json:"name"`
	Capability string           `json:"capability,omitempty"`
	Check      Check            `json:"check"`
	// NotRun says why the check went no further.
	NotRun string `json:"not_run,omitempty"`
	// Result is empty where nothing was filed, and Code is the error behind any result but a pass.
	Result reputation.Result `json:"result,omitempty"`
	Code   string            `json:"code,omitempty"`
	// Cost is what the visit took from the day's budget.
	Cost money.Amount `json:"cost_atomic"`
}

// Counts are visits by how they ended. Confirmed is the part of Passed in which a capability ran.
type Counts struct {
	Passed       int `json:"passed"`
	Confirmed    int `json:"confirmed"`
	Failed       int `json:"failed"`
	TimedOut     int `json:"timed_out"`
	Inconclusive int `json:"inconclusive"`
	Skipped      int `json:"skipped"`
}

// Status is the verifier's work since the node started.
type Status struct {
	Since time.Time `json:"since"`
	Counts
	// NotRun counts the visits that ran nothing, by their reason.
	NotRun map[string]int `json:"not_run"`
	// Spent is for the UTC day, like Budget.
	Budget money.Amount `json:"budget_atomic"`
	Spent  money.Amount `json:"spent_atomic"`
	// Recent holds the latest visit to each agent, newest first.
	Recent []Visit `json:"recent"`
}

// count reports whether the visit went otherwise than the one before it.
func (v *Verifier) count(visit Visit) (news bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.totals.add(visit)
	if visit.NotRun != "" {
		v.totals.NotRun[visit.NotRun]++
	}
	before, known := v.latest.Peek(visit.Agent)
	v.latest.Add(visit.Agent, visit)
	return !known || before.Check != visit.Check || before.Result != visit.Result || before.Code != visit.Code
}

func (c *Counts) add(v Visit) {
	switch {
	case v.Check == Skipped:
		c.Skipped++
	case v.Result == reputation.Pass:
		c.Passed++
		if v.Check == Ran {
			c.Confirmed++
		}
	case v.Result == reputation.Fail:
		c.Failed++
	case v.Result == reputation.Timeout:
		c.TimedOut++
	default:
		c.Inconclusive++
	}
}

// Status says whom the verifier has probed or skipped, and what it has spent.
func (v *Verifier) Status() (status Status, err error) {
	v.mu.Lock()
	status = v.totals
	status.NotRun, status.Recent = maps.Clone(status.NotRun), v.latest.Values()
	v.mu.Unlock()
	slices.Reverse(status.Recent)
	status.Spent, err = spentOn(v.Store, time.Now())
	return status, err
}

// note keeps a visit, and logs it if it tells the operator something new.
func (v *Verifier) note(visit Visit) {
	visit.Time = time.Now().UTC()
	log := v.Log.Debug
	if v.count(visit) && visit.Check != Skipped {
		log = v.Log.Info
	}
	log("the verifier visited an agent", "agent", visit.Agent, "capability", visit.Capability,
		"check", visit.Check, "not_run", visit.NotRun, "result", visit.Result, "code", visit.Code)
}
