package verifier

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"math/rand/v2"
	"net/http"
	"time"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/node/call"
	"hanse/reputation"
)

// CallPrefix starts the id of every call that is a probe. Such a call is no custom, and rates nobody.
const CallPrefix = "verifier/"

const (
	// longestJob is the longest declared deadline of a capability that a probe runs.
	longestJob   = 5 * time.Minute
	longestProbe = longestJob + 5*time.Minute
	// grace is what the network may add to a declared deadline.
	grace        = 2 * time.Second
	knockTimeout = 12 * time.Second

	// inconclusive is the result of a probe that shows nothing of its target.
	inconclusive reputation.Result = ""
)

// probe is one visit to one capability.
type probe struct {
	*Verifier
	listing    *dht.Listing
	capability *manifest.Capability
	input      jsontext.Value
}

func (v *Verifier) visit(ctx context.Context, listing *dht.Listing) {
	ctx, cancel := context.WithTimeout(ctx, longestProbe)
	defer cancel()
	outcome := v.examine(ctx, listing)
	if v.rest(listing.Agent, v.Revisit/retryFactor); outcome.Result == inconclusive || ctx.Err() != nil {
		return
	}
	if outcome.Result == reputation.Pass {
		v.rest(listing.Agent, v.Revisit)
	}
	v.Log.Debug("probed an agent", "agent", listing.Agent, "result", outcome.Result)
	v.Catalog.Reputation.Record(outcome)
}

func (v *Verifier) examine(ctx context.Context, listing *dht.Listing) reputation.Outcome {
	outcome, m := reputation.Outcome{Target: listing.Agent, Probe: true}, listing.Manifest
	p := probe{Verifier: v, listing: listing, capability: &m.Capabilities[rand.IntN(len(m.Capabilities))]}
	var fits bool
	if p.input, fits = sample(p.capability.Input); !fits || len(p.input) > m.Limits.MaxInputBytes || m.Visibility != manifest.Public {
		return outcome
	}
	switch free := p.capability.Price == 0; {
	case p.capability.Timeout <= longestJob && !p.capability.Files.Declared && (free || p.mayPay()):
		if outcome.Result = p.run(ctx); outcome.Result == reputation.Pass {
			outcome.Confirmed = p.capability.ID
		}
	case !free:
		outcome.Result = p.askPrice(ctx)
	}
	return outcome
}

// mayPay spends only to confirm what nobody trusted has seen work.
func (p probe) mayPay() bool {
	if p.capability.Price > p.Budget || p.Catalog.Reputation.View().Score(p.listing.Agent).Breakdown.Confirmation == 1 {
		return false
	}
	allowed, err := allow(p.Store, p.Budget, p.listing.Agent, p.capability.Price, time.Now())
	if err != nil {
		p.Log.Warn("cannot count the verifier's spending", "error", err)
	}
	return allowed && err == nil
}

func (p probe) home() call.Home { return call.Home{Node: p.listing.Home, Addrs: p.listing.Addrs} }

// run makes a real call. The buyer checks the receipt, and the result against the output schema.
func (p probe) run(ctx context.Context) reputation.Result {
	started := time.Now()
	result, err := p.Buyer.Call(ctx, call.Order{
		ID: CallPrefix + call.NewID(), Target: p.listing.Agent.String(), Capability: p.capability.ID,
		Input: p.input, MaxPrice: new(p.capability.Price),
	})
	switch {
	case err != nil:
		return p.judge(ctx, fault.From(err).Code)
	case result.Status == call.Failed:
		return p.judge(ctx, result.Error.Code)
	case result.Status != call.Completed:
		return inconclusive
	case p.capability.Price == 0 && time.Since(started) > p.capability.Timeout+grace:
		// A paid call's time includes its payment's. A late answer may also be this node's slow line.
		return p.blame(ctx, func() bool { return p.isLate(ctx) })
	}
	return reputation.Pass
}

// askPrice stops at the 402, which a home sends only once its service has answered a health check.
func (p probe) askPrice(ctx context.Context) reputation.Result {
	reply, err := p.send(ctx, knockTimeout, call.Request{Capability: p.capability.ID, Input: p.input})
	switch {
	case err != nil:
		return p.judge(ctx, fault.From(err).Code)
	case reply.Status == http.StatusPaymentRequired && reply.Challenge != "":
		return reputation.Pass
	}
	var refusal struct {
		Error fault.Error `json:"error"`
	}
	_ = json.Unmarshal(reply.Body, &refusal) // A refusal without a known reason is inconclusive.
	return p.judge(ctx, refusal.Error.Code)
}

func (p probe) send(ctx context.Context, patience time.Duration, request call.Request) (call.Reply, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return call.Reply{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reply, err := p.Homes.Execute(ctx, p.home(), p.listing.Agent, body, "", "")
	reply.Close()
	return reply, err
}

// judge blames the target only for what is its own doing. Being busy is not, nor is this node's budget.
func (p probe) judge(ctx context.Context, code string) reputation.Result {
	switch code {
	case "service_down", "service_timeout":
		return reputation.Timeout
	case "bad_answer", "bad_output", "service_failed", "cannot_settle":
		return reputation.Fail
	case "home_unreachable":
		return p.blame(ctx, func() bool { return p.isSilent(ctx) })
	}
	return inconclusive
}

// blame is a timeout if the fault shows again, with this node online just before and just after.
func (p probe) blame(ctx context.Context, again func() bool) reputation.Result {
	if p.Online(ctx, p.home()) && again() && p.Online(ctx, p.home()) {
		return reputation.Timeout
	}
	return inconclusive
}

// isSilent asks for what no agent offers, so that a home answers at once and runs nothing.
func (p probe) isSilent(ctx context.Context) bool {
	_, err := p.send(ctx, knockTimeout, call.Request{Capability: "?", Input: p.input})
	return err != nil
}

func (p probe) isLate(ctx context.Context) bool {
	_, err := p.send(ctx, p.capability.Timeout+grace, call.Request{Capability: p.capability.ID, Input: p.input})
	return err != nil
}
