package call

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"golang.org/x/sync/singleflight"

	"hanse/dht/fee"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/ledger/identity"
	"hanse/node/call/link"
)

const probeTimeout = 4 * time.Second

// Terms is what an agent sells and how its service is reached. A paid call stores a copy, and keeps
// it whatever is published later.
type Terms struct {
	Agent    identity.AgentID `json:"agent"`
	Manifest []byte           `json:"manifest"`
	// Payout is where buyers pay: with a Fee, this node's wallet.
	Payout common.Address `json:"payout"`
	Fee    *fee.Fee       `json:"fee,omitzero"`
	Link   link.Spec      `json:"link"`
}

// Escrowable refuses a job that a house would pay for: a guest has no key here to sign a delivery, and
// a house pays no share.
func (t Terms) Escrowable() error {
	if t.Link.Guest || t.Fee != nil {
		return fault.New("no_escrow", "%s is hosted by a gateway, and takes no escrowed jobs; call it without --escrow", t.Agent)
	}
	return nil
}

// Service is Terms, ready to run.
type Service struct {
	Terms Terms
	// Manifest has the prices that a buyer pays.
	Manifest *manifest.Manifest

	link link.Link
	// quoter is nil where the service cannot be asked for a price.
	quoter  link.Quoter
	digest  identity.Hash
	probes  singleflight.Group
	running atomic.Int64
}

// NewService parses the terms.
func (s *Seller) NewService(terms Terms) (*Service, error) {
	m, err := manifest.Parse(terms.Manifest)
	if err != nil {
		return nil, err
	}
	reach, err := link.New(terms.Link, m, terms.Agent.String(), s.cfg.Links)
	if err != nil {
		return nil, fault.New("bad_link", "%v", err)
	}
	return &Service{Terms: terms, Manifest: terms.Fee.Apply(m), link: reach, quoter: link.QuoterOf(reach), digest: m.Digest()}, nil
}

// Quotes reports whether the service can be asked for a price.
func (s *Service) Quotes() bool { return s.quoter != nil }

// Probe checks that the service is alive. Concurrent callers share one check.
func (s *Service) Probe() error {
	_, err, _ := s.probes.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		defer cancel()
		err := s.link.Probe(ctx)
		// A service that does one thing at a time cannot answer while it works.
		if ctx.Err() != nil && s.running.Load() > 0 {
			err = nil
		}
		return nil, err
	})
	return err
}

// run gives the service one job, and returns a result that the capability allows.
func (s *Service) run(ctx context.Context, capability *manifest.Capability, job link.Job, to spool) (made product, _ *link.Failure) {
	s.running.Add(1)
	defer s.running.Add(-1)
	ctx, cancel := memory.WithTimeout(ctx, capability.Timeout)
	defer cancel()
	job.Timeout = capability.Timeout

	reply, err := s.link.Run(ctx, job)
	if err == nil {
		defer reply.Body.Close()
		made, err = to.take(ctx, reply, capability)
	}
	failure, told := errors.AsType[*link.Failure](err)
	switch {
	case err == nil:
		return made, nil
	case errors.Is(context.Cause(ctx), context.DeadlineExceeded):
		return made, &link.Failure{Code: "service_timeout", Message: "the service did not answer within its " + capability.Timeout.String()}
	case ctx.Err() != nil:
		return made, errInterrupted
	case told:
		return made, failure
	}
	return made, lostService(err)
}

func lostService(cause error) *link.Failure {
	return &link.Failure{Code: "service_failed", Message: "the seller's node lost its service", Detail: cause.Error()}
}

// Perform runs a job that was paid for in another way, once the service has room. Its result must be
// JSON. A failure of the service is a *link.Failure.
func (s *Seller) Perform(ctx context.Context, terms Terms, name string, input jsontext.Value, requestID, payer string) (jsontext.Value, error) {
	service, err := s.NewService(terms)
	if err != nil {
		return nil, err
	}
	capability, err := Fit(service.Manifest, name, input)
	if err != nil {
		return nil, err
	}
	leave, err := s.loadOf(terms.Agent).queue(ctx, capability)
	if err != nil {
		return nil, err
	}
	defer leave()
	ctx, done := memory.Open(ctx)
	defer done()
	account := Receipt{RequestID: requestID, TraceID: requestID, Payee: terms.Agent, Capability: capability.ID, Payer: payer, Amount: capability.Price}
	made, failure := service.run(ctx, capability, account.job(input), spool{})
	if failure != nil {
		return nil, failure
	}
	return made.result, nil
}

// errInterrupted ends a call that may have reached the service. It is not run again: work can have
// side effects.
var errInterrupted = &link.Failure{Code: "interrupted", Message: "the seller's node stopped while the service had the call"}

// Fit finds the capability, and says why the input cannot be sent to it. Both sides check this before payment.
func Fit(m *manifest.Manifest, name string, input jsontext.Value) (*manifest.Capability, error) {
	capability, err := Choose(m, name)
	if err != nil {
		return nil, err
	}
	if len(input) > m.Limits.MaxInputBytes {
		return nil, fault.New("input_too_large", "the input is %d bytes and %s takes at most %d", len(input), m.Name, m.Limits.MaxInputBytes)
	}
	if err := capability.Input.Validate(input); err != nil {
		return nil, fault.New("invalid_input", "the input does not fit the schema of %s: %v", capability.ID, err)
	}
	if capability.Route != nil {
		if _, err := capability.Route.Bind(input); err != nil {
			return nil, fault.New("invalid_input", "the input does not fit %s: %v", capability.ID, err)
		}
	}
	return capability, nil
}

// Choose finds a capability by name. An agent with one capability needs no name.
func Choose(m *manifest.Manifest, name string) (*manifest.Capability, error) {
	if capability, ok := m.Capability(name); ok {
		return capability, nil
	}
	var offered []string
	for _, capability := range m.Capabilities {
		offered = append(offered, capability.ID)
	}
	return nil, fault.New("unknown_capability", "name one of the capabilities of %s: %q", m.Name, offered)
}
