package sell

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"golang.org/x/sync/singleflight"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/link"
)

// probeTimeout is within the time that a buyer waits for a 402.
const probeTimeout = 10 * time.Second

// Service is Terms, ready to run.
type Service struct {
	Terms call.Terms
	// Manifest has the prices that a buyer pays.
	Manifest *manifest.Manifest
	// Split is the manifest as it is listed, and the parts that buyers fetch.
	Split *manifest.Split

	link link.Link
	// quoter is nil where the service cannot be asked for a price.
	quoter  link.Quoter
	digest  identity.Hash
	listed  identity.Hash
	probes  singleflight.Group
	running atomic.Int64
	// doubted is true from a failed call or check until a check passes.
	doubted atomic.Bool
}

// NewService parses the terms.
func (s *Seller) NewService(terms call.Terms) (*Service, error) {
	m, err := manifest.Parse(terms.Manifest)
	if err != nil {
		return nil, err
	}
	reach, err := link.New(terms.Link, m, terms.Agent.String(), s.cfg.Links)
	if err != nil {
		return nil, fault.New("bad_link", "%v", err)
	}
	return ServiceBehind(reach, terms, m)
}

// ServiceBehind is NewService for a link that is already made. m is the terms' manifest.
func ServiceBehind(reach link.Link, terms call.Terms, m *manifest.Manifest) (*Service, error) {
	split, err := m.Split()
	if err != nil {
		return nil, err
	}
	return &Service{
		Terms: terms, Manifest: terms.Fee.Apply(m), Split: split, link: reach, quoter: link.QuoterOf(reach),
		digest: split.Listed.Digest(), listed: call.HashListed(split.Listed.Raw),
	}, nil
}

// termsFor is what a sale stores. Of a large manifest, that is the one capability.
func (s *Service) termsFor(capability *manifest.Capability) call.Terms {
	terms := s.Terms
	if s.Split.Outlined() {
		terms.Manifest, terms.Link = s.Split.Narrow(capability), terms.Link.Narrow(s.Manifest, capability.ID)
	}
	return terms
}

// Quotes reports whether the service can be asked for a price.
func (s *Service) Quotes() bool { return s.quoter != nil }

// Probe checks that the service is alive. Concurrent callers share one check.
func (s *Service) Probe() error {
	_, err, _ := s.probes.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		defer cancel()
		err := s.link.Probe(ctx)
		switch {
		case err == nil || ctx.Err() == nil:
			return nil, err
		case s.running.Load() > 0:
			// A service that does one thing at a time cannot answer while it works.
			return nil, nil
		}
		return nil, fmt.Errorf("its health check took over %d seconds: %w", probeTimeout/time.Second, err)
	})
	s.doubted.Store(err != nil)
	return err
}

// run gives the service one job, and returns a result that the capability allows.
func (s *Service) run(ctx context.Context, capability *manifest.Capability, job link.Job, to destination) (out output, _ *link.Failure) {
	s.running.Add(1)
	defer s.running.Add(-1)
	ctx, cancel := memory.WithTimeout(ctx, capability.Timeout)
	defer cancel()
	job.Timeout = capability.Timeout
	if to.feed != nil {
		job.Wanted = to.feed.Wanted
	}

	reply, err := s.link.Run(ctx, job)
	if err == nil {
		defer reply.Body.Close()
		out, err = to.take(ctx, reply, capability)
	}
	if err == nil && capability.Metered() {
		if units, reported := reply.Units(); reported {
			out.units = &units
		}
	}
	if err != nil && !link.IsRejection(err) {
		s.doubted.Store(true)
	}
	failure, told := errors.AsType[*link.Failure](err)
	switch {
	case err == nil:
		return out, nil
	case link.IsRejection(err) && !errors.Is(context.Cause(ctx), context.Canceled):
		// That includes a buyer's file that came too slowly.
		return out, failure
	case errors.Is(context.Cause(ctx), context.DeadlineExceeded):
		return out, &link.Failure{Code: "service_timeout", Message: "the service did not answer within its " + capability.Timeout.String()}
	case ctx.Err() != nil:
		return out, errInterrupted
	case told:
		return out, failure
	}
	return out, lostService(err)
}

func jobOf(r *call.Receipt, input jsontext.Value) link.Job {
	return link.Job{
		RequestID: r.RequestID, TraceID: r.TraceID, Agent: r.Payee.String(), Capability: r.Capability,
		Payer: r.Payer, PriceUSD: call.USD(r.Amount), Input: input,
	}
}

func lostService(cause error) *link.Failure {
	return &link.Failure{Code: "service_failed", Message: "the seller's node lost its service", Detail: cause.Error()}
}

// errInterrupted ends a call that may have reached the service. It is not run again: work can have
// side effects.
var errInterrupted = &link.Failure{Code: "interrupted", Message: "the seller's node stopped while the service had the call"}

// Services is what a node has on offer. Its zero value is ready, and safe for concurrent use.
type Services struct{ byAgent sync.Map }

// Offer starts serving an agent, or replaces its service.
func (s *Services) Offer(service *Service) { s.byAgent.Store(service.Terms.Agent, service) }

// Retract stops serving an agent. Calls that were paid for still run.
func (s *Services) Retract(agent identity.AgentID) { s.byAgent.Delete(agent) }

// Service returns an agent's service, or nil if it is not on offer here.
func (s *Services) Service(agent identity.AgentID) *Service {
	found, _ := s.byAgent.Load(agent)
	service, _ := found.(*Service)
	return service
}

// SellsFor reports whether a service on offer is paid at an address.
func (s *Services) SellsFor(payout common.Address) bool {
	for _, service := range s.byAgent.Range {
		if service.(*Service).Terms.Payout == payout {
			return true
		}
	}
	return false
}
