// Package board is a node's view of the network's tasks, and of agents' records.
package board

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"hanse/internal/money"
	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/blocklist"
	"hanse/node/market/task"
)

// boardBytes is the memory that the board may take: some 60,000 tasks with short texts.
const boardBytes = 64 << 20

// slot is a place in Board.cards. The indexes hold slots and not pointers, so the garbage collector skips them.
type slot int32

// Board is this node's view of the network's tasks, in bounded memory. The chains are the truth.
type Board struct {
	ledger  *ledger.Ledger
	blocks  *blocklist.List
	self    identity.NodeKey
	now     func() task.Millis
	limit   int
	trusted func(identity.NodeKey) bool

	mu sync.RWMutex
	// cards has a zero card in each free slot.
	cards []card
	free  []slot
	slots map[task.ID]slot
	// byAge is oldest first. byAgent lists a task under each of its parties.
	byAge   []slot
	byAgent map[identity.AgentID][]slot
	bytes   int
	counts  Counts
	changes changes
}

// Counts are the tasks on the board, escrowed calls aside.
type Counts struct {
	Open      int `json:"open"`
	Claimed   int `json:"claimed"`
	Submitted int `json:"submitted"`
	Verified  int `json:"verified"`
	Cancelled int `json:"cancelled"`
	Expired   int `json:"expired"`
	Paid      int `json:"paid"`
}

// New makes an empty board. blocks may be nil.
func New(l *ledger.Ledger, blocks *blocklist.List, now func() task.Millis) *Board {
	b := newBoard(boardBytes, l.Trusted)
	b.ledger, b.blocks, b.self, b.now = l, blocks, l.Self(), now
	return b
}

func newBoard(limit int, trusted func(identity.NodeKey) bool) *Board {
	b := &Board{limit: limit, trusted: trusted, slots: map[task.ID]slot{}, byAgent: map[identity.AgentID][]slot{}}
	b.changes.first = uint64(time.Now().UnixNano())
	b.changes.last = b.changes.first
	return b
}

func (b *Board) count(c *card, sign int) {
	b.bytes += sign * c.size()
	if c.Job {
		return
	}
	n := &b.counts
	byStatus := [...]*int{task.Open: &n.Open, task.Claimed: &n.Claimed, task.Submitted: &n.Submitted, task.Verified: &n.Verified, task.Cancelled: &n.Cancelled, task.Expired: &n.Expired}
	*byStatus[c.Status] += sign
	if c.Paid {
		n.Paid += sign
	}
}

func (b *Board) card(id task.ID) (c card, found bool) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	s, found := b.slots[id]
	if !found {
		return c, false
	}
	return b.cards[s], true
}

// Knows reports whether the board has this version of the task, or a better one.
func (b *Board) Knows(t *task.Task) bool {
	c, found := b.card(t.ID)
	return found && !t.Rank().Beats(c.Rank)
}

// Learn takes an entry that has passed its check, and reports whether it is whole or could be completed.
func (b *Board) Learn(e *task.Entry) (whole bool) {
	if c, found := b.card(e.Task.ID); e.Short() && (!found || e.Complete(&c.file().Task) != nil) {
		return false
	}
	var signatures task.Signatures
	signatures.Note(e.Kind, e.Request)
	b.Put(&e.Task, e.Brief, signatures)
	return true
}

// Put takes a verified task. One whose text is unknown is left out until it has ended, and then only counted:
// a checkpoint keeps an outcome for longer than a text.
func (b *Board) Put(t *task.Task, brief []byte, s task.Signatures) {
	old, found := b.card(t.ID)
	if found && !t.Rank().Beats(old.Rank) {
		if old.HasText || brief == nil {
			return
		}
		t = &old.file().Task
	}
	// A host cannot move a task to another poster, or up the list.
	if found && (posterOf(t) != old.Poster || t.Created != old.Created) {
		return
	}

	if s.Post == nil {
		s.Post = old.signatures().Post
	}
	if s.Claim == nil && ptr.OrZero(t.Worker).Agent == old.Worker {
		s.Claim = old.signatures().Claim
	}
	text := old.text()
	if text == nil {
		text = readText(t, brief)
	}
	if text != nil || t.Status.Final() {
		b.place(newCard(t, text, s))
	}
}

func (b *Board) place(c card) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s, found := b.slots[c.ID]
	switch {
	case !found:
		s = b.newSlot(&c)
	case b.cards[s].Rank.Beats(c.Rank):
		return
	default:
		b.count(&b.cards[s], -1)
	}
	before := b.cards[s].parties()
	for i, party := range c.parties() {
		if party != before[i] {
			b.unlist(before[i], s)
			b.list(party, s)
		}
	}
	b.cards[s] = c
	b.changes.note(c.ID)
	b.count(&c, 1)
	if b.bytes > b.limit {
		b.shrink()
		b.joinParts()
	}
}

func (b *Board) newSlot(c *card) (s slot) {
	if last := len(b.free) - 1; last >= 0 {
		s, b.free = b.free[last], b.free[:last]
	} else {
		s, b.cards = slot(len(b.cards)), append(b.cards, card{})
	}
	at, _ := slices.BinarySearchFunc(b.byAge, c.Created+1, func(s slot, created task.Millis) int { return cmp.Compare(b.cards[s].Created, created) })
	b.slots[c.ID], b.byAge = s, slices.Insert(b.byAge, at, s)
	return s
}

func (b *Board) list(party identity.AgentID, s slot) {
	if party != (identity.AgentID{}) {
		b.byAgent[party] = append(b.byAgent[party], s)
	}
}

func (b *Board) unlist(party identity.AgentID, s slot) {
	if at := slices.Index(b.byAgent[party], s); at >= 0 {
		b.relist(party, slices.Delete(b.byAgent[party], at, at+1))
	}
}

func (b *Board) relist(party identity.AgentID, slots []slot) {
	b.byAgent[party] = slots
	if len(slots) == 0 {
		delete(b.byAgent, party)
	}
}

// shrink drops an eighth of the board. The hosts that take most give way first, untrusted ones as if
// they took sixteen times as much, and each loses its finished tasks before its others, oldest first.
func (b *Board) shrink() {
	type share struct {
		weight, bytes, excess int
	}
	shares := map[identity.NodeKey]*share{}
	for _, s := range b.byAge {
		host := b.cards[s].ID.Host()
		if shares[host] == nil {
			shares[host] = &share{weight: 16}
			if b.trusted(host) {
				shares[host].weight = 1
			}
		}
		shares[host].bytes += b.cards[s].size()
	}
	for ceiling, freed := 16*b.limit, 0; freed < b.limit/8 && ceiling > 0; {
		ceiling, freed = ceiling*15/16, 0
		for _, host := range shares {
			host.excess = max(0, host.bytes-ceiling/host.weight)
			freed += host.excess
		}
	}
	for _, finishedOnly := range []bool{true, false} {
		b.drop(func(c *card) bool {
			host := shares[c.ID.Host()]
			if host.excess <= 0 || finishedOnly && !c.Status.Final() {
				return false
			}
			host.excess -= c.size()
			return true
		})
	}
}

// joinParts moves the cards' parts into a few large buffers. With one for each card, a full board would double the
// garbage collector's work.
func (b *Board) joinParts() {
	const bufferSize = 1 << 20
	var buffer []byte
	for _, s := range b.byAge {
		c := &b.cards[s]
		if len(c.Parts) > cap(buffer)-len(buffer) {
			buffer = make([]byte, 0, max(bufferSize, len(c.Parts)))
		}
		start := len(buffer)
		buffer = append(buffer, c.Parts...)
		c.Parts = slices.Clip(buffer[start:])
	}
}

func (b *Board) drop(goes func(*card) bool) {
	gone := func(s slot) bool { return b.cards[s].dropped() }
	for _, s := range b.byAge {
		if c := &b.cards[s]; goes(c) {
			b.count(c, -1)
			delete(b.slots, c.ID)
			*c, b.free = card{}, append(b.free, s)
		}
	}
	if len(b.slots) == len(b.byAge) {
		return
	}
	b.byAge = slices.DeleteFunc(b.byAge, gone)
	for party, slots := range b.byAgent {
		b.relist(party, slices.DeleteFunc(slots, gone))
	}
}

func (b *Board) Forget(host identity.NodeKey) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.drop(func(c *card) bool { return c.ID.Host() == host })
}

func (b *Board) File(id task.ID) *task.File {
	c, _ := b.card(id)
	if !c.HasText {
		return nil
	}
	file := c.file()
	file.Stale = true
	return file
}

// newest returns the cards that match, newest first, up to a limit.
func (b *Board) newest(limit int, matches func(*card) bool) (cards []card) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for i := len(b.byAge) - 1; i >= 0 && len(cards) < limit; i-- {
		if c := &b.cards[b.byAge[i]]; matches(c) {
			cards = append(cards, *c)
		}
	}
	return cards
}

// Filter selects tasks. Zero members select all.
type Filter struct {
	// Status is a status's name, "all", or empty for all but the cancelled.
	Status               string
	Category, Capability string
	Creator, Claimer     identity.AgentID
	MinBounty            money.Amount
	Limit, Offset        int
}

// List returns the network's tasks as this node last heard of them, newest first. Escrowed calls are
// not among them.
func (b *Board) List(f Filter) []*task.File {
	now, nobody := b.now(), identity.AgentID{}
	matches := func(c *card) bool {
		status := c.Status
		// A host that has gone cannot say that its task expired.
		if status == task.Open && c.Due != 0 && c.Due < now && c.ID.Host() != b.self {
			return false
		}
		return c.listed() && c.Bounty >= f.MinBounty && c.Created < now+task.Span(ledger.MaxSkew) &&
			(f.Status == "all" || f.Status == status.String() || f.Status == "" && status != task.Cancelled) &&
			(f.Creator == nobody || f.Creator == c.Poster) && (f.Claimer == nobody || f.Claimer == c.Worker) &&
			(f.Category == "" || f.Category == string(c.part(categoryPart))) &&
			(f.Capability == "" || c.asksFor(f.Capability))
	}
	// Whether a task is believable is asked outside the board's lock, and seldom says no.
	for wanted := f.Offset + f.Limit; ; wanted *= 4 {
		cards := b.newest(wanted, matches)
		files, skip := []*task.File{}, f.Offset
		for _, c := range cards {
			if file := c.file(); b.Plausible(&file.Task) && !b.blocked(&file.Task) && len(files) < f.Limit {
				skip--
				if skip < 0 {
					files = append(files, file)
				}
			}
		}
		if len(files) >= f.Limit || len(cards) < wanted {
			return files
		}
	}
}

// blocked is true of a blocked poster's open task. Any other may hold work or money of this node's agents.
func (b *Board) blocked(t *task.Task) bool {
	blocks := b.blocks
	return t.Status == task.Open && !blocks.Empty() && t.Poster.HomeOf(t.ID) != b.self &&
		cmp.Or(blocks.Check(network.Node(t.Poster.HomeOf(t.ID))), blocks.CheckAgent(t.Poster.Agent)) != nil
}

// Counts sums the board.
func (b *Board) Counts() Counts {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.counts
}
