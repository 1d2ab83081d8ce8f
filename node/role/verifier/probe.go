package verifier

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"time"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/node/call"
	"hanse/node/catalog"
	"hanse/reputation"
)

// CallPrefix starts the id of every call that is a probe. Such a call is no custom, and rates nobody.
const CallPrefix = "verifier/"

const (
	// longestProbe is how long a probe waits, however long the capability may take.
	longestProbe = 10 * time.Minute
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
	// home is the node that is asked: the agent's home, or a replica that is ready.
	home call.Home
}

// finding is what a check showed, with the code of the error behind it.
type finding struct {
	result reputation.Result
	code   string
}

var passed = finding{result: reputation.Pass}

func (v *Verifier) visit(ctx context.Context, listing *dht.Listing) {
	p := &probe{Verifier: v, listing: listing, capability: pick(listing.Manifest), home: v.Homes.Reach(ctx, listing.Servers())}
	// A home that keeps a schema back is still checked for its health.
	if offer, err := v.Catalog.Detail(ctx, catalog.Offer{Listing: listing, Capability: p.capability}); err == nil {
		p.listing, p.capability = offer.Listing, offer.Capability
	} else {
		outline := *p.capability
		outline.Safe, p.capability = false, &outline
	}
	visit := Visit{Agent: listing.Agent, Name: listing.Manifest.Name, Capability: p.capability.ID}
	visit.Check, visit.NotRun = p.plan()
	if visit.Check == Ran {
		visit.Cost = p.capability.Price
	}
	found := p.check(ctx, visit.Check)
	if ctx.Err() != nil {
		return
	}
	visit.Result, visit.Code = found.result, found.code
	v.note(visit)
	v.rest(listing.Agent, v.Revisit/retryFactor)
	if found.result == inconclusive {
		return
	}
	outcome := reputation.Outcome{Target: listing.Agent, Probe: true, Result: found.result}
	if found == passed {
		v.rest(listing.Agent, v.Revisit)
	}
	if found == passed && visit.Check == Ran {
		outcome.Confirmed = p.capability.ID
	}
	v.Catalog.Reputation.Record(outcome)
}

func (p *probe) check(ctx context.Context, how Check) (found finding) {
	ctx, cancel := context.WithTimeout(ctx, longestProbe)
	defer cancel()
	switch how {
	case Ran:
		found = p.run(ctx)
	case AskedPrice:
		found = p.askPrice(ctx)
	default:
		found = p.askHealth(ctx)
	}
	if ctx.Err() != nil {
		return finding{inconclusive, "still_running"}
	}
	return found
}

// run makes a real call. The buyer checks the receipt, and the result against the output schema.
func (p *probe) run(ctx context.Context) finding {
	started := time.Now()
	result, err := p.Buyer.Call(ctx, call.Order{
		ID: CallPrefix + call.NewID(), Target: p.listing.Agent.String(), Capability: p.capability.ID,
		Input: p.input, MaxPrice: new(p.capability.Price), Once: true,
	})
	switch {
	case err != nil:
		return p.judge(ctx, fault.From(err).Code)
	case result.Status == call.Failed:
		return p.judge(ctx, result.Error.Code)
	case result.Status != call.Completed:
		return finding{inconclusive, string(result.Status)}
	case p.capability.Price == 0 && time.Since(started) > p.capability.Timeout+grace:
		// A paid call's time includes its payment's. A late answer may also be this node's slow line.
		return p.blame(ctx, "late", func() bool { return p.isLate(ctx) })
	}
	return passed
}

// askPrice stops at the 402, which a home sends only once its service has answered a health check.
func (p *probe) askPrice(ctx context.Context) finding {
	isChallenge := func(reply call.Reply) bool {
		return reply.Status == http.StatusPaymentRequired && reply.Challenge != ""
	}
	return p.knock(ctx, call.Request{Capability: p.capability.ID, Input: p.input}, isChallenge)
}

// askHealth asks the home to describe the agent, which it does only once the service has answered a health check.
func (p *probe) askHealth(ctx context.Context) finding {
	return p.knock(ctx, describe, func(reply call.Reply) bool { return reply.Status == http.StatusOK })
}

// knock sends a request that runs nothing, and passes if the home gives the reply that it should.
func (p *probe) knock(ctx context.Context, request call.Request, expected func(call.Reply) bool) finding {
	reply, err := p.send(ctx, knockTimeout, request)
	switch {
	case err != nil:
		return p.judge(ctx, fault.From(err).Code)
	case expected(reply):
		return passed
	}
	var refusal struct {
		Error fault.Error `json:"error"`
	}
	_ = json.Unmarshal(reply.Body, &refusal) // A refusal without a known reason is inconclusive.
	return p.judge(ctx, fmt.Sprintf("%.64s", refusal.Error.Code))
}

// describe runs nothing at the service.
var describe = call.Request{Action: "describe", Input: jsontext.Value("{}")}

func (p *probe) send(ctx context.Context, timeout time.Duration, request call.Request) (call.Reply, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return call.Reply{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := p.Homes.Execute(ctx, p.home, p.listing.Agent, body, "", "")
	reply.Close()
	return reply, err
}

// judge blames the target only for what is its own doing. Being busy is not, nor is this node's budget.
func (p *probe) judge(ctx context.Context, code string) finding {
	switch code {
	case "service_down", "service_timeout", "deadline_missed":
		return finding{reputation.Timeout, code}
	case "bad_answer", "bad_output", "service_failed", "cannot_settle":
		return finding{reputation.Fail, code}
	case "home_unreachable":
		return p.blame(ctx, code, func() bool { return p.isSilent(ctx) })
	}
	return finding{inconclusive, code}
}

// blame is a timeout if the fault shows again, with this node online just before and just after.
func (p *probe) blame(ctx context.Context, code string, again func() bool) finding {
	if p.Online(ctx, p.home) && again() && p.Online(ctx, p.home) {
		return finding{reputation.Timeout, code}
	}
	return finding{inconclusive, code}
}

// isSilent asks for what no agent offers, so that a home answers at once and runs nothing.
func (p *probe) isSilent(ctx context.Context) bool {
	_, err := p.send(ctx, knockTimeout, call.Request{Capability: "?", Input: describe.Input})
	return err != nil
}

func (p *probe) isLate(ctx context.Context) bool {
	_, err := p.send(ctx, p.capability.Timeout+grace, call.Request{Capability: p.capability.ID, Input: p.input})
	return err != nil
}
