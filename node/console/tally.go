package console

import (
	"context"
	"maps"
	"sync"
	"time"

	"hanse/internal/money"
)

const (
	day = 24 * time.Hour
	// longestPeriod is how many days back the charts reach.
	longestPeriod = 90
	// writeLag is longer than any record takes from its time to the disk.
	writeLag = time.Minute
)

// movement is one paid call's effect on the wallet.
type movement struct {
	At time.Time
	// Amount is what stayed. Taken is what was paid at first, of which some may be Refunded or Owed back.
	Amount, Taken, Refunded, Owed money.Amount
	// Open means that the amount may still change.
	Open bool
}

type total struct {
	Calls                         int
	Amount, Taken, Refunded, Owed money.Amount
}

func (t total) plus(u total) total {
	return total{t.Calls + u.Calls, t.Amount + u.Amount, t.Taken + u.Taken, t.Refunded + u.Refunded, t.Owed + u.Owed}
}

// Hosted is what was taken for other people's agents.
func (t total) Hosted() money.Amount { return t.Taken.Minus(t.Amount + t.Refunded + t.Owed) }

// totals are by the Unix time at which their UTC day starts.
type totals map[int64]total

func (t totals) add(m movement) {
	if m.Taken > 0 {
		start := m.At.Truncate(day).Unix()
		t[start] = t[start].plus(total{1, m.Amount, m.Taken, m.Refunded, m.Owed})
	}
}

// tally sums movements by day. It remembers the sums up to the oldest open one, so that a page reads only what is new.
type tally struct {
	read func(ctx context.Context, since time.Time) ([]movement, error)

	mu sync.Mutex
	// closed sums the movements from before until.
	closed totals
	until  time.Time
}

func (t *tally) days(ctx context.Context, now time.Time) (totals, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if oldest := firstDay(now, longestPeriod); t.until.Before(oldest) {
		t.closed, t.until = totals{}, oldest
	}
	recent, err := t.read(ctx, t.until)
	if err != nil {
		return nil, err
	}
	until := now.Add(-writeLag)
	for _, m := range recent {
		if m.Open && m.At.Before(until) {
			until = m.At
		}
	}
	all := maps.Clone(t.closed)
	for _, m := range recent {
		all.add(m)
		if m.At.Before(until) {
			t.closed.add(m)
		}
	}
	if until.After(t.until) {
		t.until = until
	}
	return all, nil
}

// firstDay starts a period of some UTC days that ends with today.
func firstDay(now time.Time, days int) time.Time {
	return now.UTC().Truncate(day).AddDate(0, 0, 1-days)
}
