// Package market is tasks, bounties and escrowed calls, on one state machine.
//
// An act enters at its author's home, which vouches for it and passes it to the task's host, the only
// writer. The host puts each step on its chain, and every node builds its board from the chains. This package
// is the home, and each other role has a package below it. docs/reference/tasks.md and docs/reference/house.md describe the whole.
package market

import (
	"context"
	"crypto/ed25519"
	"errors"
	"sync"
	"time"

	"hanse/ledger/identity"
	"hanse/node/market/board"
	"hanse/node/market/env"
	"hanse/node/market/host"
	"hanse/node/market/houses"
	"hanse/node/market/job"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// Market is a node as the home of its agents and people. It is safe for concurrent use.
type Market struct {
	Board  *board.Board
	Host   *host.Host
	Houses *houses.Houses
	Jobs   *job.Jobs

	env *env.Env
	// posting holds the keys of the paid postings that are on their way to a house.
	posting sync.Map
}

// Start takes up the timers, payments, notices and jobs that the last run left.
func Start(cfg env.Config) (*Market, error) {
	m := new(Market)
	m.env = env.New(cfg, m.handle)
	m.Board = m.env.Board
	m.Host = host.New(m.env, m.notify, m.advertise)
	m.Houses = houses.New(m.env)
	m.Jobs = job.New(m.env, m.Houses, m.sendForJob)
	if err := errors.Join(m.Host.Resume(), m.Jobs.Resume()); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// SetHouses replaces the settings' Houses and House. Deposits that were taken are paid out all the same.
func (m *Market) SetHouses(trusted []identity.NodeKey, self bool) { m.env.SetHouses(trusted, self) }

// UseShortEntries says how the steps of hosted tasks are written from now on.
func (m *Market) UseShortEntries(short bool) { m.env.ShortEntries.Store(short) }

// StopWaiting answers the requests that wait for money or for a job, for a shutdown.
func (m *Market) StopWaiting() { m.env.StopWaiting() }

// Close interrupts what is under way. The next Start takes it up.
func (m *Market) Close() {
	m.env.Close()
	m.Jobs.Close()
	m.Host.Close()
}

// List returns the network's tasks as this node last heard of them, newest first.
func (m *Market) List(ctx context.Context, f board.Filter) []*task.File {
	_ = m.Host.AwaitChains(ctx) // A board that is still being read is shown as far as it goes.
	return m.Board.List(f)
}

// Changes is the board's, and waits no longer than longest, or than the node runs.
func (m *Market) Changes(ctx context.Context, after uint64, interest board.Interest, longest time.Duration) ([]*task.File, uint64) {
	_ = m.Host.AwaitChains(ctx) // What is read later comes as a change.
	ctx, cancel := m.env.Waiting(ctx, longest)
	defer cancel()
	return m.Board.Changes(ctx, after, interest)
}

// sendForJob is a job.Send.
func (m *Market) sendForJob(ctx context.Context, key ed25519.PrivateKey, t *task.Task, a wire.Act) (*task.File, error) {
	if a.Proof.Verb == task.Post {
		return m.sendPost(ctx, Keyholder(key), t.ID, t.Terms, a)
	}
	return m.send(ctx, Keyholder(key), t, a)
}
