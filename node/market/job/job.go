// Package job is both sides of an escrowed call: a task that is assigned to one seller, and decided by its
// result and its deadline alone.
package job

import (
	"context"
	"crypto/ed25519"
	"errors"
	"sync"
	"time"

	"hanse/internal/work"
	"hanse/node/market/env"
	"hanse/node/market/houses"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// Send passes an act to a task's host for an agent whose key this node holds. A posting needs only the task's id and terms.
type Send func(ctx context.Context, key ed25519.PrivateKey, t *task.Task, a wire.Act) (*task.File, error)

// Jobs is safe for concurrent use.
type Jobs struct {
	env    *env.Env
	houses *houses.Houses
	send   Send

	// following holds a channel to wake each purchase that is being followed, by its task.
	following sync.Map
	sales     *work.Queue[task.ID]
}

// New makes a Jobs, which does nothing unasked until Resume.
func New(e *env.Env, hs *houses.Houses, send Send) *Jobs {
	j := &Jobs{env: e, houses: hs, send: send}
	j.sales = work.New(work.Options{Kind: "escrowed sale", Backoff: work.Backoff{Max: 5 * time.Second}, Log: e.Log, Monitor: e.Monitor}, j.advanceSale)
	return j
}

// Resume takes up the jobs that the last run left.
func (j *Jobs) Resume() error {
	return errors.Join(
		j.adoptPurchases(),
		j.sales.Resume(j.env.Store, salePrefix, func(key string) task.ID { return task.ID([]byte(key)) }))
}

// Close interrupts the open jobs.
func (j *Jobs) Close() {
	j.sales.Close()
}
