package desk

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/store"
	"hanse/internal/work"
)

const (
	// A provider follows so many jobs at once, and so many of one agent. It comes back for the rest.
	maxFollowed, maxFollowedPerAgent = 1024, 64
	rescanAfter                      = 15 * time.Second
	handOffTimeout                   = 2 * time.Minute
	pollsPerSecond                   = 20
	// minWorkTime is what a job must leave for running it, on top of the desk's own margin.
	minWorkTime = 5 * time.Second
)

// Provider runs the jobs that name its account.
type Provider struct {
	Site
	Key   *xahau.Key
	Shelf *Shelf
	Offer Offer
	// List makes the provider findable. It is called once the provider can work and be paid.
	List func(context.Context) error

	// margin is how long before a deadline the desk wants a proof.
	margin  time.Duration
	polls   *rate.Limiter
	proving *semaphore.Weighted
	jobs    sync.WaitGroup

	// mu guards the rest.
	mu       sync.Mutex
	followed map[xahau.Hash]*followedJob
	// overflow ends the current watch, so that the next one finds the jobs that had no room.
	overflow func()
}

type followedJob struct {
	opener xahau.Account
	// pay is set once work begins, and counts against the agent's day cap.
	agent xahau.Account
	pay   xahau.Drops
}

// Run works until ctx ends.
func (p *Provider) Run(ctx context.Context) {
	p.polls, p.proving = rate.NewLimiter(pollsPerSecond, pollsPerSecond), semaphore.NewWeighted(1)
	p.followed = map[xahau.Hash]*followedJob{}
	defer p.jobs.Wait()
	if p.retry(ctx, "start", time.Minute, p.prepare) == nil {
		p.Log.Info("providing inference", "account", p.Key.Account, "desk", p.Desk, "price", p.Offer.Price)
		_ = p.retry(ctx, "watch for jobs", 5*time.Second, p.watch) // It ends only with ctx.
	}
}

// retry repeats a step until it succeeds, and lists it as stuck while it fails.
func (p *Provider) retry(ctx context.Context, name string, longest time.Duration, step func(context.Context) error) error {
	options := work.Options{Kind: "desk provider", Backoff: *retryUpTo(longest), Log: p.Log, Monitor: p.Monitor}
	steps := work.New(options, func(ctx context.Context, _ string) error { return step(ctx) })
	defer steps.Close()
	steps.Start(name)
	return steps.Wait(ctx, name)
}

func (p *Provider) prepare(ctx context.Context) error {
	if _, err := p.Desk.Audit(ctx, p.Ledger); err != nil {
		return err
	}
	root, err := p.Ledger.Account(ctx, p.Key.Account, xahau.Newest)
	if err != nil {
		return err
	}
	if root.Flags&(xahau.FlagRequireTag|xahau.FlagDepositAuth) != 0 {
		return fmt.Errorf("%s could not be paid: clear its RequireDest and DepositAuth flags", p.Key.Account)
	}
	info, err := p.info(ctx)
	if err != nil {
		return err
	}
	p.margin = time.Duration(info.Limits.SecondsLeft) * time.Second
	for _, ref := range p.Offer.Models {
		if !slices.Contains(info.AllowedModels, ref) {
			return fmt.Errorf("the desk does not allow %s; it allows %s", ref, info.AllowedModels)
		}
		if _, err := p.Shelf.get(ctx, ref); err != nil {
			return err
		}
	}
	return p.List(ctx)
}

// watch takes the jobs that are open now, and then each new one.
func (p *Provider) watch(ctx context.Context) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	p.mu.Lock()
	p.overflow = sync.OnceFunc(func() { time.AfterFunc(rescanAfter, stop) })
	p.mu.Unlock()
	latest, err := p.Ledger.Latest(ctx)
	if err != nil {
		return err
	}
	books, err := p.Desk.Books(ctx, p.Ledger, latest.Index)
	if err != nil {
		return err
	}
	for cref, job := range books.Jobs {
		if job.Provider == p.Key.Account && job.Status == 0 && job.Deadline > latest.Closed {
			p.take(ctx, cref, job.Agent)
		}
	}
	work.Report(ctx, nil)
	err = p.Ledger.Follow(watching, p.Desk.Account(), latest.Index, func(tx *xahau.Transaction) {
		if cref, ok := p.Desk.Opened(tx, p.Key.Account); ok {
			p.take(ctx, cref, tx.Account)
		}
	})
	if errors.Is(err, context.Canceled) {
		return work.ErrNotYet
	}
	return err
}

func (p *Provider) take(ctx context.Context, cref xahau.Hash, opener xahau.Account) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.followed[cref] != nil {
		return
	}
	share := 0
	for _, other := range p.followed {
		if other.opener == opener {
			share++
		}
	}
	if len(p.followed) >= maxFollowed || share >= maxFollowedPerAgent {
		p.overflow()
		return
	}
	p.followed[cref] = &followedJob{opener: opener}
	p.jobs.Go(func() {
		if err := p.serve(ctx, cref); err != nil && ctx.Err() == nil {
			p.Log.Info("left a job", "cref", cref, "reason", err)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.followed, cref)
	})
}

func (p *Provider) serve(ctx context.Context, cref xahau.Hash) error {
	job, _, left, err := p.vet(ctx, cref)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, left+p.margin)
	defer cancel()
	evidence, err := p.Evidence(cref)
	if errors.Is(err, store.ErrNotFound) {
		evidence, err = p.work(ctx, cref, job)
	}
	if err != nil {
		return err
	}
	return p.submit(ctx, evidence.Proof)
}

// vet says why an honest proof would not be paid, if it would not. It asks the ledger, not the API.
func (p *Provider) vet(ctx context.Context, cref xahau.Hash) (job hook.Job, dayLeft xahau.Drops, left time.Duration, err error) {
	var latest xahau.Ledger
	for backoff := retryUpTo(5 * time.Second); ; {
		if job, latest, err = p.job(ctx, cref); err == nil {
			dayLeft, err = p.dayLeft(ctx, job, latest)
		}
		if err == nil || errors.Is(err, errNoJob) || backoff.Wait(ctx) != nil {
			break
		}
	}
	left = job.Deadline.Sub(latest.Closed) - p.margin
	switch {
	case err != nil:
	case job.Provider != p.Key.Account || job.Status != 0:
		err = errors.New("it is not open for this provider")
	case job.Proofs != hook.ProofToploc:
		err = fmt.Errorf("it requires the proofs %s", hook.ProofNames(job.Proofs))
	case job.Amount < p.Offer.Price:
		err = fmt.Errorf("it pays %s, under the price of %s", job.Amount, p.Offer.Price)
	case job.Amount > min(job.JobCap, dayLeft):
		err = fmt.Errorf("its agent's caps let only %s through", min(job.JobCap, dayLeft))
	case left < minWorkTime:
		err = errors.New("its deadline is too close")
	}
	return job, dayLeft, left, err
}

// work runs the job and stores the signed proof.
func (p *Provider) work(ctx context.Context, cref xahau.Hash, job hook.Job) (e Evidence, err error) {
	view, err := p.awaitHandOff(ctx, cref)
	if err != nil {
		return e, err
	}
	e.Spec = *view.Spec
	if hash, err := hook.JobHash(e.Spec); err != nil || hash != job.Hash {
		return e, errors.New("the desk's description does not have the job's hash")
	}
	if !slices.Contains(p.Offer.Models, e.Spec.Ref()) {
		return e, fmt.Errorf("%.200s is not on offer", e.Spec.Ref())
	}
	model, err := p.Shelf.get(ctx, e.Spec.Ref())
	if err != nil {
		return e, err
	}
	if err := p.proving.Acquire(ctx, 1); err != nil {
		return e, err
	}
	defer p.proving.Release(1)
	// Time and headroom may have run out while the job waited for its turn.
	_, dayLeft, left, err := p.vet(ctx, cref)
	if err != nil {
		return e, err
	}
	if err := p.promise(cref, job, dayLeft); err != nil {
		return e, err
	}
	ctx, cancel := context.WithTimeout(ctx, left)
	defer cancel()
	payload, err := model.Prove(ctx, e.Spec)
	if err != nil {
		return e, err
	}
	text, err := json.Marshal(payload)
	if err != nil {
		return e, err
	}
	e.Proof = SignProof(p.Key, cref, string(text))
	return e, p.Store.SaveFor(p.key("proof")+cref.String(), e, keep)
}

// promise counts a job against what its agent's day cap leaves, with this provider's other unpaid work.
func (p *Provider) promise(cref xahau.Hash, job hook.Job, dayLeft xahau.Drops) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	promised := job.Amount
	for _, other := range p.followed {
		if other.agent == job.Agent {
			promised += other.pay
		}
	}
	if promised > dayLeft {
		return errors.New("its agent's day cap is taken up by jobs under way")
	}
	p.followed[cref].agent, p.followed[cref].pay = job.Agent, job.Amount
	return nil
}

func (p *Provider) poll(ctx context.Context, cref xahau.Hash) (JobView, error) {
	if err := p.polls.Wait(ctx); err != nil {
		return JobView{}, err
	}
	return p.API.Job(ctx, cref)
}

func (p *Provider) awaitHandOff(ctx context.Context, cref xahau.Hash) (JobView, error) {
	ctx, cancel := context.WithTimeout(ctx, handOffTimeout)
	defer cancel()
	for backoff := retryUpTo(5 * time.Second); backoff.Wait(ctx) == nil; {
		// Even a 404 may pass: the desk's node can be a ledger behind ours.
		if view, err := p.poll(ctx, cref); err == nil && view.Spec != nil {
			return view, nil
		}
	}
	return JobView{}, errors.New("it was not handed off")
}

// submit follows the spec's rule for retries: look at the job first, and resubmit only while it is open.
func (p *Provider) submit(ctx context.Context, proof Proof) error {
	proof.Card = p.Offer.Card
	for backoff := retryUpTo(10 * time.Second); ; {
		ruling, err := p.API.Submit(ctx, proof)
		if err == nil {
			p.Log.Info("a job was ruled on", "cref", proof.Cref, "decision", ruling.Decision, "why", ruling.Why, "payout", ruling.PayoutResult)
			return nil
		}
		// A 409 may mean that an earlier copy is being checked.
		if !passing(err) && status(err) != http.StatusConflict {
			return err
		}
		for open := false; !open; {
			if backoff.Wait(ctx) != nil {
				return err
			}
			view, lookErr := p.poll(ctx, proof.Cref)
			open = view.Job.State == "open"
			if status(lookErr) == http.StatusNotFound || lookErr == nil && !open {
				p.Log.Info("a job was decided while the desk's reply was lost", "cref", proof.Cref)
				return nil
			}
		}
	}
}

// Evidence returns what the provider handed in for a job, or store.ErrNotFound.
func (s Site) Evidence(cref xahau.Hash) (Evidence, error) {
	return store.Load[Evidence](s.Store, s.key("proof")+cref.String())
}
