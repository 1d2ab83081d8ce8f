package sell

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"time"

	"hanse/escrow"
	"hanse/internal/memory"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/link"
)

// Job is a call whose price a house holds. The market checks the deposit, and delivers the result.
type Job struct {
	// ID is the task's.
	ID         string
	House      identity.NodeKey
	Terms      call.Terms
	Capability string
	Input      jsontext.Value
	// Deposit is the buyer's payment to the house.
	Deposit escrow.Transfer
}

// returned is the settlement of an escrowed sale whose price never came to the seller.
const returned = "returned"

// QuoteJob makes every refusal that costs a buyer nothing, and returns the terms on which a job would run.
func (s *Seller) QuoteJob(ctx context.Context, agent identity.AgentID, capability string, input jsontext.Value) (call.Terms, error) {
	r, err := s.match(ctx, Incoming{Agent: agent, Request: call.Request{Capability: capability, Input: input}})
	if err != nil {
		return call.Terms{}, err
	}
	if err := r.service.Terms.Escrowable(); err != nil {
		return call.Terms{}, err
	}
	return r.service.termsFor(r.capability), s.probe(r)
}

// PerformJob runs a job once the service has room, and records its sale as not yet paid. It runs at most once:
// asked again, it fails. The result must be JSON. A failure of the service is a *link.Failure.
func (s *Seller) PerformJob(ctx context.Context, job Job) (jsontext.Value, error) {
	earlier, err := store.Load[sale](s.cfg.Store, salePrefix+job.ID)
	if err == nil {
		return nil, s.endJob(ctx, earlier, output{}, errInterrupted)
	}
	if !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	service, err := s.NewService(job.Terms)
	if err != nil {
		return nil, err
	}
	capability, err := call.Fit(service.Manifest, job.Capability, job.Input)
	if err != nil {
		return nil, err
	}
	load := s.loadOf(job.Terms.Agent)
	defer load.enter(service.Manifest, capability)()
	free, err := load.takePlace(ctx, capability, capability.Timeout)
	if err != nil {
		return nil, err
	}
	if s.draining.Load() || !s.jobs.TryAcquire(1) {
		free()
		<-ctx.Done() // The next start runs it.
		return nil, ctx.Err()
	}
	defer s.jobs.Release(1)

	record := job.sale(capability.ID)
	if err := s.cfg.Store.UpdateWhenRoom(ctx, func(tx *store.Tx) error { return record.create(tx, 0) }); err != nil {
		free()
		return nil, err
	}
	ctx, done := memory.Open(ctx)
	defer done()
	out, failure := service.run(ctx, capability, jobOf(&record.Receipt, job.Input), destination{})
	free()
	return out.result, s.endJob(ctx, record, out, failure)
}

func (job Job) sale(capability string) sale {
	deposit := job.Deposit
	return sale{Created: time.Now().UTC(), House: job.House, Started: true, Receipt: call.Receipt{
		RequestID: job.ID, TraceID: job.ID, Payee: job.Terms.Agent, Capability: capability, Status: call.Pending, Amount: deposit.Amount,
		Settlement: string(escrow.Pending), Chain: deposit.Chain, Token: deposit.Token.Hex(), Payer: deposit.From.Hex(), PayTo: job.Terms.Payout.Hex(),
	}}
}

// endJob stores how a job's run ended, and returns its failure.
func (s *Seller) endJob(ctx context.Context, record sale, out output, failure *link.Failure) error {
	if record.Receipt.Status == call.Failed {
		return failure
	}
	s.end(&record.Receipt, out, failure)
	err := s.cfg.Store.UpdateWhenRoom(ctx, record.save)
	if err == nil && failure != nil {
		return failure
	}
	return err
}

// SettleJob records how a job's release to the seller ended. Any state but Settled means that none came.
func SettleJob(tx *store.Tx, id string, release escrow.Outcome) error {
	record, err := store.Load[sale](tx, salePrefix+id)
	if errors.Is(err, store.ErrNotFound) {
		return nil // The service never had it.
	}
	if err != nil {
		return err
	}
	receipt := &record.Receipt
	receipt.Settlement = returned
	if release.State == escrow.Settled {
		receipt.Settlement, receipt.SettledAt = string(escrow.Settled), release.Time.UTC()
		receipt.Transaction = new(release.Transaction.Hex())
	}
	return record.save(tx)
}
