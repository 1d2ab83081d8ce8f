package ledger

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
)

// maintainInterval is the longest pause between rounds of Maintain. Pauses are random, so that one node
// usually witnesses a line before the others try.
const maintainInterval = 20 * time.Second

// Run puts staged entries into blocks, maintains the chain and compacts the ledger, until ctx ends.
func (l *Ledger) Run(ctx context.Context) {
	var compacting sync.WaitGroup
	defer compacting.Wait()
	compacting.Go(func() { l.keepCompacting(ctx) })
	maintenance := time.NewTimer(0)
	defer maintenance.Stop()
	var lastFailure string
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case <-l.staged:
			err = l.Flush(ctx)
			l.spareBurst(ctx)
		case <-maintenance.C:
			err = l.Maintain(ctx)
			maintenance.Reset(rand.N(maintainInterval))
		}
		switch {
		case err == nil:
			lastFailure = ""
		case ctx.Err() == nil && err.Error() != lastFailure:
			lastFailure = err.Error()
			l.log.Error("the chain cannot be written", "error", err)
		}
	}
}

// spareBurst keeps a stream of small blocks from using up the burst, which would leave none for large ones.
func (l *Ledger) spareBurst(ctx context.Context) {
	if ahead := time.UnixMilli(l.Chain(l.self).Last().Next).Sub(l.now()); ahead > burst/10 {
		_ = work.Sleep(ctx, MinInterval) // The caller reads why it ended.
	}
}

// Maintain writes what a node owes the network unasked: how far its earlier epochs got, and the lines of
// agents that left it or whose joins a fork voided.
func (l *Ledger) Maintain(ctx context.Context) error {
	l.endPause()
	l.writing.Lock()
	err := l.refetchPruned()
	l.writing.Unlock()
	if err := errors.Join(err, l.Flush(ctx), l.witness(ctx)); err != nil {
		return err
	}
	return l.listEpochs(ctx)
}

func (l *Ledger) listEpochs(ctx context.Context) error {
	l.sealing <- struct{}{}
	last := l.author.Last
	<-l.sealing
	l.mu.RLock()
	chain := l.chains[l.self]
	listed, err := l.history(Place{l.self, last})
	l.mu.RUnlock()
	var body []byte
	complete := true
	for _, head := range chain.Heads {
		if head.Position.Epoch() != last.Epoch() {
			body = append(body, number(uint64(head.Position))...)
			complete = complete && listed.reaches(Place{l.self, head.Position})
		}
	}
	// An epoch later than ours is another machine's. Answering it would have the two outbid each other.
	if err != nil || complete || last != 0 && chain.Last().Position.Epoch() != last.Epoch() {
		return err
	}
	_, err = l.Append(ctx, Entry{Type: TypeEpochs, Body: body})
	return err
}

// Why a line waits under witnessPrefix.
const (
	voidedPrefix   = witnessPrefix + "voided/"
	departedPrefix = witnessPrefix + "departed/"
)

// departureRows keeps the lines of agents that have just left this node. A peer that trusts this chain
// and has no room for the new home's must still learn of the move.
func (l *Ledger) departureRows(lines []identity.Line) []row {
	return witnessRows(departedPrefix, slices.DeleteFunc(slices.Clone(lines), func(line identity.Line) bool {
		return len(line) < 2 || line[len(line)-2].Home != l.self || line.Last().Home == l.self
	}))
}

// witnessRows keeps lines until witness has dealt with them.
func witnessRows(why string, lines []identity.Line) (rows []row) {
	for _, line := range lines {
		last := line.Last()
		rows = append(rows, row{why + string(last.Agent[:]) + string(last.Signature[:16]), line.Bytes()})
	}
	return rows
}

func (l *Ledger) witness(ctx context.Context) error {
	const batch = 32
	for {
		var done []row
		var lines []identity.Line
		// A fork writes its rows before it takes effect, when their lines would still seem held.
		l.writing.Lock()
		err := l.store.Scan(witnessPrefix, "", func(key string, value []byte) error {
			line, err := identity.ParseLine(bytes.Clone(value))
			done, lines = append(done, row{key: key}), append(lines, line)
			if err == nil && len(lines) == batch {
				return store.Stop
			}
			return err
		})
		l.writing.Unlock()
		if err != nil || len(lines) == 0 {
			return err
		}
		var entries []Entry
		for i, line := range lines {
			needed, err := l.needsWitness(line, strings.HasPrefix(done[i].key, departedPrefix))
			if err != nil {
				return err
			}
			if needed {
				entries = append(entries, Entry{Type: TypeWitness, Agent: line.Last().Agent, Body: appendLine(nil, line)})
			}
		}
		if entries != nil {
			if _, err := l.Append(ctx, entries...); err != nil {
				return err
			}
		}
		if err := l.write(done); err != nil {
			return err
		}
	}
}

// needsWitness is true for a line that beats every held one, and for a winning departure that this
// node took part in and does not carry yet.
func (l *Ledger) needsWitness(line identity.Line, departed bool) (bool, error) {
	agent := line.Last().Agent
	if departed {
		// Anyone can name this node as a past home, so it answers only for agents that it took in.
		if hosted, err := l.hasRows(facts(agent, TypeJoin, l.self)); err != nil || !hosted {
			return false, err
		}
	}
	standing, err := l.Standing(agent)
	if err != nil || !standing.Known() {
		return true, err
	}
	if order := line.Compare(standing.Line, l.rules.Network); order != 0 || !departed {
		return order > 0, nil
	}
	carried, err := l.hasRows(l.rules.lineRows(line) + string(l.self[:]))
	return !carried, err
}

func (l *Ledger) hasRows(prefix string) (found bool, err error) {
	err = l.store.Scan(prefix, "", func(string, []byte) error {
		found = true
		return store.Stop
	})
	return found, err
}
