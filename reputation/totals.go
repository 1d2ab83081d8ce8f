package reputation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const totalPrefix = "reputation-total/"

type totalKey struct {
	target identity.AgentID
	kind   Kind
	day    day
}

func (t *total) key() totalKey {
	return totalKey{t.Now.Target, t.Kind, day(t.Now.Time / dayMilliseconds)}
}

func (k totalKey) String() string {
	return fmt.Sprintf("%s%d/%d/%s", totalPrefix, k.day, k.kind, k.target)
}

// tellsMore reports whether s would change a reader's mind after earlier. Waiting for a count to
// double keeps a busy day to a few dozen statements.
func (s *statement) tellsMore(earlier *statement) bool {
	doubled := func(now, then int) bool { return now > then && now >= 2*then }
	return doubled(int(s.Passed), int(earlier.Passed)) || doubled(s.missed(), earlier.missed()) ||
		doubled(int(s.Overlapped), int(earlier.Overlapped)) || doubled(int(s.Rejected), int(earlier.Rejected)) ||
		doubled(int(s.Earned), int(earlier.Earned)) || doubled(int(s.Lost), int(earlier.Lost)) ||
		len(s.Confirmed) > len(earlier.Confirmed) ||
		(s.Streak >= failingStreak) != (earlier.Streak >= failingStreak) ||
		(s.Streak >= suspendingStreak) != (earlier.Streak >= suspendingStreak)
}

func (s *statement) sameCounts(other *statement) bool {
	return s.Tally == other.Tally && s.Usage == other.Usage
}

// totals holds what this node saw today, and what it has yet to publish of earlier days.
type totals struct {
	// flushing is held from due to stored.
	flushing sync.Mutex

	mu   sync.Mutex
	open map[totalKey]*total
	// The Book has not had those in news, nor the store those in unsaved.
	news    map[totalKey]statement
	unsaved map[totalKey]bool
}

// load adds the stored totals, and makes all of them news.
func (t *totals) load(s *store.Store) error {
	t.flushing.Lock()
	defer t.flushing.Unlock()
	saved, err := store.LoadAll[total](s, totalPrefix)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, one := range saved {
		if t.open[one.key()] == nil {
			t.open[one.key()] = &one
		}
	}
	for key, one := range t.open {
		t.news[key] = one.Now
	}
	return err
}

// add reports whether the outcome is worth a recompute at once.
func (t *totals) add(o Outcome, now time.Time) bool {
	key := totalKey{o.Target, Calls, dayOf(now)}
	if o.Probe {
		key.kind = Probes
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[key] == nil {
		t.open[key] = &total{Kind: key.kind, Now: statement{Target: o.Target}}
	}
	s := &t.open[key].Now
	before := *s
	t.open[key].add(o, now)
	t.news[key], t.unsaved[key] = *s, true
	return s.Streak != before.Streak || s.Run != before.Run || s.Rejected != before.Rejected || s.count() <= trialCalls+verdictCalls
}

func (t *totals) unread(author identity.AgentID) (observations []Observation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, s := range t.news {
		observations = append(observations, s.observation(author, key.kind))
	}
	clear(t.news)
	return observations
}

// due returns copies of the totals that must be saved or, if publish is set, published.
func (t *totals) due(today day, publish func(Kind) bool) (due []total) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, one := range t.open {
		if t.unsaved[key] || key.day < today || publish(key.kind) && one.Now.tellsMore(&one.Published) {
			due = append(due, *one)
		}
	}
	return due
}

// stored notes that the copies are on disk.
func (t *totals) stored(copies []total, today day) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, copied := range copies {
		key := copied.key()
		t.open[key].Published = copied.Published
		if !t.open[key].Now.sameCounts(&copied.Now) {
			continue
		}
		delete(t.unsaved, key)
		if key.day < today {
			delete(t.open, key)
		}
	}
}

// publishTotals saves the totals every second, and publishes them at the configured interval.
func (e *Engine) publishTotals(ctx context.Context) {
	for published := time.Now(); ctx.Err() == nil; {
		pause(ctx, min(tick, e.config.PublishEvery), nil)
		publishing := time.Since(published) >= e.config.PublishEvery
		if publishing {
			published = time.Now()
		}
		if err := e.flushTotals(publishing); err != nil {
			e.config.Log.Warn("cannot store this node's totals of calls", "error", err)
		}
	}
}

// Save stores the outcomes that Run has not. Call it once Run has returned and the last call has ended.
func (e *Engine) Save() error { return e.flushTotals(false) }

func (e *Engine) flushTotals(publishing bool) (err error) {
	e.own.flushing.Lock()
	defer e.own.flushing.Unlock()
	today := dayOf(e.config.Now())
	closedChain := e.config.Ledger.Chain(e.config.Ledger.Self()).Fork != 0
	public := func(kind Kind) bool { return !closedChain && (kind == Probes || !e.config.PrivateCalls) }
	due := e.own.due(today, func(kind Kind) bool { return publishing && public(kind) })
	for batch := range slices.Chunk(due, maxStatements) {
		statements := map[list][]statement{}
		for i := range batch {
			t := &batch[i]
			final := t.key().day < today && !t.Now.sameCounts(&t.Published)
			if public(t.Kind) && (final || publishing && t.Now.tellsMore(&t.Published)) {
				l := map[Kind]list{Calls: callList, Probes: probeList}[t.Kind]
				statements[l], t.Published = append(statements[l], t.Now), t.Now
			}
		}
		failed := e.config.Store.Update(func(tx *store.Tx) error { return e.stageTotals(tx, batch, statements, today) })
		err = errors.Join(err, failed)
		if failed == nil {
			e.own.stored(batch, today)
		}
	}
	return err
}

func (e *Engine) stageTotals(tx *store.Tx, batch []total, statements map[list][]statement, today day) error {
	for _, t := range batch {
		// A total that the chain does not have is kept for as long as it counts.
		if t.key().day < today && t.Now.sameCounts(&t.Published) {
			tx.Delete(t.key().String())
		} else if err := tx.SaveFor(t.key().String(), t, time.Duration(horizon+1-(today-t.key().day))*24*time.Hour); err != nil {
			return err
		}
	}
	var entries []ledger.Entry
	for l, some := range statements {
		entry, err := l.sign(e.config.Key, e.config.Ledger.Rules().Network, some)
		if err != nil {
			return err
		}
		entries = append(entries, entry)
	}
	if len(entries) == 0 {
		return nil
	}
	_, err := e.config.Ledger.Stage(tx, entries...)
	return err
}
