package desk

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"

	"hanse/escrow/toploc"
	"hanse/escrow/toploc/hub"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/fault"
	"hanse/internal/ptr"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	// proofWait is how long POST /proof waits. The check goes on after it.
	proofWait = 2 * time.Minute
	// lowFunds is the worker's balance at which /health reports a problem: some tens of rulings.
	lowFunds = xahau.XAH / 10
)

// WorkerConfig is what a Worker works with.
type WorkerConfig struct {
	Site
	// Sender holds the key that the hook knows as its worker.
	Sender *xahau.Sender
	Shelf  *Shelf
	Models []hub.Ref
	Limits Limits
	// Chains takes each verdict, in the name of Operator.
	Chains   *ledger.Ledger
	Operator identity.AgentID
}

// Worker checks proofs and tells the hook whom to pay. Its methods are the API's routes.
type Worker struct {
	WorkerConfig
	started time.Time
	proofs  *work.Queue[*place]
	// loads fetches a job's model while its provider works.
	loads *work.Queue[hub.Ref]
	// verifying lets one proof at a time have the processor, in order of arrival.
	verifying *semaphore.Weighted
}

// docket is what the worker stores of one job.
type docket struct {
	Spec     toploc.Job    `json:"spec"`
	Agent    xahau.Account `json:"agent"`
	Provider xahau.Account `json:"provider"`
	JobHash  xahau.Hash    `json:"job_hash"`
	Proofs   uint8         `json:"proofs"`
	Card     *Card         `json:"card,omitzero"`
	Proof    *Proof        `json:"proof,omitzero"`
	// Ruling is stored before the hook hears of it, and its Decision never changes.
	Ruling *Ruling `json:"ruling,omitzero"`
	// Released is true once the hook has granted the money to the provider.
	Released bool `json:"released"`
}

// OpenWorker takes up the proofs that were waiting at the last stop.
func OpenWorker(cfg WorkerConfig) (*Worker, error) {
	cfg.Limits.BodyBytes, cfg.Limits.MinJob = MaxBodyBytes, hook.MinJob
	w := &Worker{WorkerConfig: cfg, started: time.Now(), verifying: semaphore.NewWeighted(1)}
	waiting, err := store.LoadAll[place](w.Store, w.key("queue"))
	if err != nil {
		return nil, err
	}
	w.proofs = work.New(work.Options{Kind: "desk proof", Log: w.Log, Monitor: w.Monitor}, w.settle)
	w.loads = work.New(work.Options{Kind: "model"}, func(ctx context.Context, ref hub.Ref) error {
		_, _ = w.Shelf.get(ctx, ref) // The proof's check tries again, and reports.
		return nil
	})
	for _, p := range waiting {
		w.proofs.Start(&p)
	}
	return w, nil
}

// Close leaves the queue on disk for the next OpenWorker.
func (w *Worker) Close() {
	w.proofs.Close()
	w.loads.Close()
}

func (w *Worker) docket(r store.Reader, cref xahau.Hash) (docket, error) {
	return store.Load[docket](r, w.key("docket")+cref.String())
}

func (w *Worker) file(tx *store.Tx, cref xahau.Hash, d docket) error {
	return tx.SaveFor(w.key("docket")+cref.String(), d, keep)
}

// Info describes the desk's rules.
func (w *Worker) Info() Info {
	return Info{
		Network: w.Ledger.NetworkID(), Desk: w.Desk.Account(), Worker: w.Sender.Account, HookHash: hook.Hash,
		AllowedProofs: hook.ProofNames(hook.ProofToploc), Policy: "toploc only: a job that requires tee is returned", AllowedModels: w.Models, Limits: w.Limits,
	}
}

// Health says whether a job that is opened now can be paid.
func (w *Worker) Health(ctx context.Context) (h Health, err error) {
	h = Health{Network: w.Ledger.NetworkID(), Desk: w.Desk.Account(), Queue: len(w.proofs.Keys()), Uptime: int(time.Since(w.started).Seconds())}
	if h.Problem, err = w.problem(ctx); err != nil || h.Problem != "" {
		return h, err
	}
	if h.FeeBalance, err = w.Desk.FeeBalance(ctx, w.Ledger); h.FeeBalance <= hook.FeeFloor {
		h.Problem = "the desk's fee balance is at its floor"
	}
	h.OK = h.Problem == ""
	return h, err
}

func (w *Worker) problem(ctx context.Context) (string, error) {
	totals, err := w.Desk.Totals(ctx, w.Ledger, xahau.Newest)
	if errors.Is(err, xahau.ErrNoEntry) || err == nil && totals.Worker != w.Sender.Account {
		return "this worker is not the desk's", nil
	} else if err != nil {
		return "", err
	}
	root, err := w.Ledger.Account(ctx, w.Sender.Account, xahau.Newest)
	if fault.Is(err, xahau.NoAccount) || err == nil && root.Balance < lowFunds {
		return "the worker's account cannot pay its fees", nil
	}
	return "", err
}

func conflict(format string, args ...any) error {
	return fault.New("wrong_state", format, args...)
}

func isOpen(job hook.Job, latest xahau.Ledger) error {
	if job.Status != 0 {
		return conflict("the job is not open: it is %s", job.State(latest.Index))
	}
	return nil
}

// HandOff stores the one description that has an open job's hash.
func (w *Worker) HandOff(ctx context.Context, h HandOff) (JobView, error) {
	spec, err := toploc.ParseJob(h.Spec)
	if err != nil {
		return JobView{}, fault.New("bad_request", "jobSpec: %.300v", err)
	}
	job, latest, err := w.job(ctx, h.Cref)
	if err := cmp.Or(err, isOpen(job, latest), w.Info().Allows(spec)); err != nil {
		return JobView{}, err
	}
	if hash, err := hook.JobHash(spec); err != nil || hash != job.Hash {
		return JobView{}, ruledOut("the description hashes to %s, not to the job's %s", hash, job.Hash)
	}
	if !h.Card.Names(w.Chains.Rules().Network, job.Provider) {
		h.Card = nil
	}
	err = w.Store.Update(func(tx *store.Tx) error {
		if _, err := w.docket(tx, h.Cref); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		filed := docket{Spec: spec, Agent: job.Agent, Provider: job.Provider, JobHash: job.Hash, Proofs: job.Proofs, Card: h.Card}
		return errors.Join(w.file(tx, h.Cref, filed), w.noteArrival(tx, h.Cref))
	})
	if err != nil {
		return JobView{}, err
	}
	w.loads.Start(spec.Ref())
	return w.view(ctx, h.Cref, job, latest)
}

// Job describes a job whose money the desk holds.
func (w *Worker) Job(ctx context.Context, cref xahau.Hash) (JobView, error) {
	job, latest, err := w.job(ctx, cref)
	if err != nil {
		return JobView{}, err
	}
	return w.view(ctx, cref, job, latest)
}

func (w *Worker) view(ctx context.Context, cref xahau.Hash, job hook.Job, latest xahau.Ledger) (v JobView, err error) {
	j := &v.Job
	j.Cref, j.Desk, j.Agent, j.Provider, j.Amount = cref, w.Desk.Account(), job.Agent, job.Provider, job.Amount
	j.Deadline, j.DeadlineISO = job.Deadline, ledger.Timestamp(job.Deadline.UTC())
	j.RequiredProofs, j.JobHash, j.State = hook.ProofNames(job.Proofs), job.Hash, job.State(latest.Index)
	dayLeft, err := w.dayLeft(ctx, job, latest)
	if err != nil {
		return v, err
	}
	j.Payable = min(dayLeft, job.JobCap, xahau.MaxDrops)
	d, err := w.docket(w.Store, cref)
	v.HandedOff, v.Spec = err == nil, ptr.If(err == nil, d.Spec)
	return store.OrZero(v, err)
}

// dayLeft is what the job's day cap would let through now.
func (s Site) dayLeft(ctx context.Context, job hook.Job, latest xahau.Ledger) (xahau.Drops, error) {
	agent, err := s.Desk.Agent(ctx, s.Ledger, job.Agent, latest.Index)
	return job.DayCap.Minus(agent.ReleasedOn(latest.Closed)), err
}

// Receipt decodes one of the desk's payouts.
func (w *Worker) Receipt(ctx context.Context, hash xahau.Hash) (hook.Payment, error) {
	tx, err := w.Ledger.Transaction(ctx, hash)
	if err != nil && !xahau.IsRefusal(err, "txnNotFound") {
		return hook.Payment{}, err
	}
	if tx != nil {
		if payment, ok := w.Desk.PaymentOf(tx); ok {
			return payment, nil
		}
	}
	return hook.Payment{}, fault.New("not_found", "no payout of this desk has that hash")
}

// Result gives a job's agent the ruling, and the answer if the agent's money went to the provider.
func (w *Worker) Result(cref xahau.Hash, publicKey, signature []byte, expires int64) (Result, error) {
	if now := time.Now(); expires < now.Unix() || expires > now.Add(maxSignedFor).Unix() {
		return Result{}, fault.New("expired", "%s must be a Unix time within the next %s; it is now %d", ExpiresHeader, maxSignedFor, now.Unix())
	}
	d, err := w.docket(w.Store, cref)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return Result{}, errNoJob
	case err != nil:
		return Result{}, err
	case xahau.AccountOf(publicKey) != d.Agent || !xahau.Verify(publicKey, hook.ResultMessage(cref, expires), signature):
		return Result{}, fault.New("wrong_signer", "the request is not signed by the job's agent")
	case d.Ruling == nil || d.Ruling.Tx == xahau.Hash{}:
		return Result{}, conflict("the job has no result yet")
	case !d.Released:
		return Result{Ruling: *d.Ruling}, nil
	}
	payload, err := toploc.ParsePayload([]byte(d.Proof.Payload))
	return Result{*d.Ruling, &payload.Output, &Evidence{*d.Proof, d.Spec}}, err
}
