package board

import (
	"context"

	"hanse/ledger/identity"
	"hanse/node/market/task"
)

// changesKept is how far behind a reader may be before it is given the whole board again.
const changesKept = 4096

// changes remembers which tasks changed last. The board's lock guards it.
type changes struct {
	// last numbers the newest change. It starts from the clock, so that a cursor of an earlier run is too old.
	first, last uint64
	recent      [changesKept]task.ID
	// next exists while someone waits, and is closed at the next change.
	next chan struct{}
}

func (c *changes) note(id task.ID) {
	c.last++
	c.recent[c.last%changesKept] = id
	if c.next != nil {
		close(c.next)
		c.next = nil
	}
}

// Interest selects the tasks that ask for a capability, and those in which an agent has a part. The zero Interest selects all.
type Interest struct {
	Capability string
	Agent      identity.AgentID
}

func (i Interest) covers(c *card) bool {
	hasPart := i.Agent != (identity.AgentID{}) && (c.Poster == i.Agent || c.Worker == i.Agent || c.Judge == i.Agent)
	return c.listed() && (i == Interest{} || hasPart || c.asksFor(i.Capability))
}

// Changes waits for tasks to change after a cursor, and returns them as they stand, with the next cursor. A cursor
// that is zero or too old gets, at once, every task that has not ended. When ctx ends, it returns none.
func (b *Board) Changes(ctx context.Context, after uint64, interest Interest) (files []*task.File, cursor uint64) {
	for {
		cards, cursor, next := b.changedSince(after, interest)
		for _, c := range cards {
			if file := c.file(); b.Plausible(&file.Task) && !b.blocked(&file.Task) {
				files = append(files, file)
			}
		}
		if files != nil || next == nil {
			return files, cursor
		}
		after = cursor
		select {
		case <-next:
		case <-ctx.Done():
			return nil, cursor
		}
	}
}

// changedSince gives no channel to wait on if it gave the whole board.
func (b *Board) changedSince(after uint64, interest Interest) (cards []card, cursor uint64, next <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	log := &b.changes
	if after < log.first || after > log.last || log.last-after > changesKept {
		for _, s := range b.byAge {
			if c := &b.cards[s]; !c.Status.Final() && interest.covers(c) {
				cards = append(cards, *c)
			}
		}
		return cards, log.last, nil
	}
	seen := map[task.ID]bool{}
	for number := after + 1; number <= log.last; number++ {
		id := log.recent[number%changesKept]
		if s, found := b.slots[id]; found && !seen[id] && interest.covers(&b.cards[s]) {
			cards = append(cards, b.cards[s])
		}
		seen[id] = true
	}
	if log.next == nil {
		log.next = make(chan struct{})
	}
	return cards, log.last, log.next
}
