package reputation

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"time"
	"uuid"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	// AssignmentLife is how long a verifier has to report.
	AssignmentLife = 10 * time.Minute
	// verifierScore is the score that a verifier must be above.
	verifierScore = 0.05
	// draws bounds the search for a target.
	draws = 256

	assignmentPrefix = "assignment/"
	noncePrefix      = "report-nonce/"
)

// Assignments hands hosted agents others to verify, and files their reports.
type Assignments struct {
	Engine *Engine
	// Wait is how long after joining an agent may first report.
	Wait time.Duration
}

// Assignment asks for one report.
type Assignment struct {
	ID       string
	Target   *ledger.Agent
	Deadline time.Time
}

type assigned struct {
	Target   identity.AgentID `json:"target"`
	Deadline time.Time        `json:"deadline"`
	Used     bool             `json:"used"`
}

// Filed is a report that is on the chain, with what it did to the scores.
type Filed struct {
	ID string
	Report
	VerifierDelta, TargetDelta float64
}

// Draw returns agents that declare a capability, in a random order and with repeats. Every other one has
// a pass that counts, if any has, so that a flood of sybils takes at most half of a verifier's time.
func (v *View) Draw(count int) []identity.AgentID {
	var all, passing []agent
	v.book.mu.RLock()
	for a, set := range v.book.capabilities.declared {
		if set == 0 || !v.holds(agent(a)) {
			continue
		}
		all = append(all, agent(a))
		if v.passing(agent(a)) {
			passing = append(passing, agent(a))
		}
	}
	v.book.mu.RUnlock()
	var drawn []agent
	for len(all) > 0 && len(drawn) < count {
		from := all
		if len(passing) > 0 && rand.IntN(2) == 0 {
			from = passing
		}
		drawn = append(drawn, from[rand.IntN(len(from))])
	}
	return v.name(drawn)
}

// Assign draws a target for a verifier. It prefers one that gives an endpoint.
func (a Assignments) Assign(ctx context.Context, verifier identity.AgentID) (Assignment, error) {
	view, err := a.Engine.Current(ctx)
	if err != nil {
		return Assignment{}, err
	}
	assignment, err := a.draw(view, verifier)
	if err == nil && assignment.Target == nil {
		// The only other agent may have joined a moment ago.
		if view, err = a.Engine.Fresh(ctx); err == nil {
			assignment, err = a.draw(view, verifier)
		}
	}
	switch {
	case err != nil:
		return assignment, err
	case assignment.Target == nil:
		return assignment, fault.New("no_assignment", "this node knows of no other agent to verify")
	}
	return assignment, a.Engine.config.Store.SaveFor(assignmentKey(verifier, assignment.ID), assigned{Target: assignment.Target.ID, Deadline: assignment.Deadline}, 2*AssignmentLife)
}

func (a Assignments) draw(view *View, verifier identity.AgentID) (Assignment, error) {
	assignment := Assignment{ID: uuid.New().String(), Deadline: a.Engine.config.Now().Add(AssignmentLife)}
	for _, id := range view.Draw(draws) {
		target, err := a.Engine.config.Ledger.Agent(id)
		switch {
		case id == verifier || errors.Is(err, ledger.ErrUnknownAgent):
		case err != nil || target.Profile.ContactEndpoint != "":
			assignment.Target = target
			return assignment, err
		case assignment.Target == nil:
			assignment.Target = target
		}
	}
	return assignment, nil
}

func assignmentKey(verifier identity.AgentID, id string) string {
	return assignmentPrefix + verifier.String() + "/" + id
}

// Submit files the report in a request's body. The verifier must live at this node. A refusal leaves
// the assignment open.
func (a Assignments) Submit(ctx context.Context, verifier *ledger.Agent, body []byte) (Filed, error) {
	report, entry, err := openSubmission(verifier.ID, body)
	if err != nil {
		return Filed{}, fault.New("bad_request", "%.300s", err.Error())
	}
	before, err := a.Engine.Current(ctx)
	if err != nil {
		return Filed{}, err
	}
	var tip ledger.Tip
	entry.Time = a.Engine.actTime()
	ineligible := a.admit(before, verifier, entry.Time)
	err = a.Engine.config.Store.Update(func(tx *store.Tx) (err error) {
		if err := useAssignment(tx, verifier.ID, &report, entry.Time); err != nil {
			return err
		}
		if ineligible != nil {
			return ineligible
		}
		tip, err = a.Engine.config.Ledger.Stage(tx, entry)
		return err
	})
	if err != nil {
		return Filed{}, err
	}
	// The report is safe on disk. The wait is only for the deltas, which are zero if it runs out.
	ctx, cancel := context.WithTimeout(ctx, tick)
	defer cancel()
	after := before
	if a.Engine.config.Ledger.Await(ctx, tip.Sequence) == nil {
		after, _ = a.Engine.Fresh(ctx)
	}
	return Filed{VerificationID(verifier.ID, entry.Time), report, after.Gain(verifier.ID, before), after.Gain(report.Target, before)}, nil
}

// VerificationID names a verdict, alike on every node.
func VerificationID(author identity.AgentID, at time.Time) string {
	sum := sha256.Sum256(binary.BigEndian.AppendUint64(author[:], uint64(at.UnixMilli())))
	// These bits mark a UUID of version 8, whose content is free.
	sum[6], sum[8] = sum[6]&0x0f|0x80, sum[8]&0x3f|0x80
	return uuid.UUID(sum[:16]).String()
}

func useAssignment(tx *store.Tx, verifier identity.AgentID, report *Report, now time.Time) error {
	key := assignmentKey(verifier, report.Assignment)
	given, err := store.Load[assigned](tx, key)
	switch {
	case errors.Is(err, store.ErrNotFound), err == nil && !given.Used && now.After(given.Deadline):
		return fault.New("not_found", "that assignment is unknown or has expired; ask for another at /v1/verify/assignment")
	case err != nil:
		return err
	case given.Used:
		return fault.New("conflict", "that assignment already has its report")
	case given.Target != report.Target:
		return fault.New("bad_request", "that assignment is for %s", given.Target)
	}
	if report.Nonce != "" {
		nonce := noncePrefix + verifier.String() + "/" + report.Nonce
		if _, err := tx.Get(nonce); !errors.Is(err, store.ErrNotFound) {
			return cmp.Or[error](err, fault.New("conflict", "an earlier report has that nonce"))
		}
		tx.SetFor(nonce, []byte{}, horizon*24*time.Hour)
	}
	given.Used = true
	return tx.SaveFor(key, given, 2*AssignmentLife)
}

// admit applies BasedAgents' rules for verifiers.
func (a Assignments) admit(view *View, verifier *ledger.Agent, now time.Time) error {
	refuse := func(format string, args ...any) error {
		return fault.New("forbidden", format, args...)
	}
	switch score := view.Score(verifier.ID); {
	case view.PreTrusted(verifier.ID):
	case a.Wait > 0 && now.Sub(verifier.Joined) < a.Wait:
		return refuse("a verifier must have been registered for %s; this one can report from %s", a.Wait, ledger.Timestamp(verifier.Joined.Add(a.Wait)))
	case score.Verifications == 0:
		return refuse("a verifier must first be verified by an agent that this node trusts; its operator can do that with `hanse rate %s pass`", verifier.ID)
	case score.Value <= verifierScore:
		return refuse("a verifier needs a score above %.2f, and this one has %.3f here", verifierScore, score.Value)
	}
	return nil
}
