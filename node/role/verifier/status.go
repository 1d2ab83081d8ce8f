package verifier

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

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

// journal keeps the visits.
type journal struct {
	since time.Time

	mu     sync.Mutex
	counts Counts
	notRun map[string]int
	latest *simplelru.LRU[identity.AgentID, Visit]
}

func newJournal() *journal {
	latest, _ := simplelru.NewLRU[identity.AgentID, Visit](maxRecent, nil) // Only a size below 1 fails.
	return &journal{since: time.Now().UTC(), notRun: map[string]int{}, latest: latest}
}

// add reports whether the visit went otherwise than the one before it.
func (j *journal) add(v Visit) (news bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.counts.add(v)
	if v.NotRun != "" {
		j.notRun[v.NotRun]++
	}
	before, known := j.latest.Peek(v.Agent)
	j.latest.Add(v.Agent, v)
	return !known || before.Check != v.Check || before.Result != v.Result || before.Code != v.Code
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
func (v *Verifier) Status() (Status, error) {
	spent, err := spentOn(v.Store, time.Now())
	if err != nil {
		return Status{}, err
	}
	j := v.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	recent := j.latest.Values()
	slices.Reverse(recent)
	return Status{Since: j.since, Counts: j.counts, NotRun: maps.Clone(j.notRun), Budget: v.Budget, Spent: spent, Recent: recent}, nil
}

// note keeps a visit, and logs it if it tells the operator something new.
func (v *Verifier) note(visit Visit) {
	visit.Time = time.Now().UTC()
	log := v.Log.Debug
	if v.journal.add(visit) && visit.Check != Skipped {
		log = v.Log.Info
	}
	log("the verifier visited an agent", "agent", visit.Agent, "capability", visit.Capability,
		"check", visit.Check, "not_run", visit.NotRun, "result", visit.Result, "code", visit.Code)
}
