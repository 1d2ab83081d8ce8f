package tokens

import (
	"context"
	"slices"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/buy"
	"hanse/reputation"
)

// verdictPrefix holds the last verdict that a token gave on an agent.
const verdictPrefix = "token-verdict/"

// Rating is a verdict on the seller of one of a token's calls.
type Rating struct {
	Call    string            `json:"call_id"`
	Verdict reputation.Result `json:"verdict"`
	Notes   string            `json:"notes,omitzero"`
}

// Rated is the seller's score after a rating.
type Rated struct {
	Agent identity.AgentID `json:"agent_id"`
	Score *float64         `json:"score"`
}

// Ratings publishes tokens' verdicts as the operator's agent. A seller's text can sway an assistant, so
// a token vouches only for an agent that it has paid, and never overrules the operator.
type Ratings struct {
	Store      *store.Store
	Buyer      *buy.Buyer
	Reputation *reputation.Engine
}

// Rate publishes a verdict of the context's token.
func (r Ratings) Rate(ctx context.Context, rating Rating) (Rated, error) {
	result, err := r.Buyer.Find(ctx, rating.Call).Now(ctx)
	switch {
	case err != nil:
		return Rated{}, err
	case result.Status == call.Pending:
		return Rated{}, fault.New("call_pending", "the call has not ended yet")
	case result.Agent == identity.AgentID{}:
		return Rated{}, fault.New("forbidden", "a seller outside the network cannot be rated")
	case rating.Verdict == reputation.Pass && !result.Bought():
		return Rated{}, fault.New("forbidden", "a token can give a pass only for a paid call that completed")
	}
	if err := r.yields(ctx, result.Agent); err != nil {
		return Rated{}, err
	}
	view, err := r.Reputation.Rate(ctx, reputation.Report{Target: result.Agent, Result: rating.Verdict, Notes: rating.Notes})
	if err != nil {
		return Rated{}, err
	}
	return Rated{result.Agent, view.Score(result.Agent).Shown()}, r.Store.Set(verdictPrefix+result.Agent.String(), []byte(r.ownVerdict(view, result.Agent)))
}

// yields refuses an agent on which the operator has spoken.
func (r Ratings) yields(ctx context.Context, agent identity.AgentID) error {
	view, err := r.Reputation.Fresh(ctx)
	if err != nil {
		return err
	}
	byToken, err := store.OrZero(r.Store.Get(verdictPrefix + agent.String()))
	if err != nil {
		return err
	}
	if view.PreTrusted(agent) || r.ownVerdict(view, agent) != reputation.Result(byToken) {
		return fault.New("forbidden", "the node's operator has pinned or rated %s, and a token cannot change that", agent)
	}
	return nil
}

func (r Ratings) ownVerdict(view *reputation.View, agent identity.AgentID) reputation.Result {
	reports := view.Explain(agent).Reports
	if i := slices.IndexFunc(reports, func(t reputation.Testimonial) bool { return t.Author == r.Reputation.Self() }); i >= 0 {
		return reports[i].Verdict
	}
	return ""
}
