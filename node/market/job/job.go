// Package job is both sides of an escrowed call: a task that is assigned to one seller, and decided by its
// result and its deadline alone.
package job

import (
	"context"
	"crypto/ed25519"
	"errors"
	"strings"
	"time"

	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/market/env"
	"hanse/node/market/houses"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// Home sends acts to a task's host for agents whose keys this node holds.
type Home interface {
	// CheckAgent refuses an agent that does not live here.
	CheckAgent(identity.AgentID) error
	Post(ctx context.Context, key ed25519.PrivateKey, id task.ID, terms task.Terms, a wire.Act) (*task.File, error)
	Send(ctx context.Context, key ed25519.PrivateKey, t *task.Task, a wire.Act) (*task.File, error)
}

// Jobs is safe for concurrent use.
type Jobs struct {
	env    *env.Env
	houses *houses.Houses
	home   Home

	purchases *work.Queue[string]
	sales     *work.Queue[task.ID]
}

// New makes a Jobs, which does nothing unasked until Resume.
func New(e *env.Env, hs *houses.Houses, home Home) *Jobs {
	j := &Jobs{env: e, houses: hs, home: home}
	j.purchases = work.New(work.Options{Kind: "escrowed purchase", Backoff: work.Backoff{Max: 30 * time.Second}, Log: e.Log, Monitor: e.Monitor}, j.advancePurchase)
	j.sales = work.New(work.Options{Kind: "escrowed sale", Backoff: work.Backoff{Max: 5 * time.Second}, Log: e.Log, Monitor: e.Monitor}, j.advanceSale)
	return j
}

// Resume takes up the jobs that the last run left.
func (j *Jobs) Resume() error {
	return errors.Join(
		j.purchases.Resume(j.env.Store, orderPrefix, strings.Clone),
		j.sales.Resume(j.env.Store, salePrefix, func(key string) task.ID { return task.ID([]byte(key)) }))
}

// Close interrupts the open jobs.
func (j *Jobs) Close() {
	j.purchases.Close()
	j.sales.Close()
}
