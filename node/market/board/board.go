// Package board is a node's view of the network's tasks, and of agents' records.
package board

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"hanse/escrow"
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

// mostWorkers bounds how many successive workers of one task are indexed.
const mostWorkers = 32

// card is one task on the board. But for stands, it is replaced and never changed.
type card struct {
	id   task.ID
	rank task.Rank
	// poster is the agent or, for a human, the key of the home.
	poster, worker, judge identity.AgentID
	created, due          task.Millis
	bounty                money.Amount
	status                task.Status
	// marks is what the task adds to records, and stands is set once its parties are seen to live where it says.
	marks     marks
	stands    atomic.Bool
	job, paid bool
	// task is the encoded Task. The text is shared by all of a task's cards.
	task       []byte
	text       *text
	signatures task.Signatures
}

type text struct {
	raw          []byte
	category     string
	capabilities []string
}

var noText = new(text)

func (c *card) listed() bool { return !c.job && c.text != noText }

func (c *card) size() int {
	const bookkeeping = 600
	return bookkeeping + len(c.task) + len(c.text.raw) + 48*len(c.text.capabilities)
}

func (c *card) asksFor(capability string) bool {
	return slices.ContainsFunc(c.text.capabilities, func(has string) bool { return strings.EqualFold(has, capability) })
}

func (c *card) file() *task.File {
	file := &task.File{RawBrief: c.text.raw, Signatures: c.signatures}
	file.Task, _ = task.Decode[task.Task](c.task) // The board encoded it.
	return file
}

// slot holds a task's latest card, or nil once it is dropped.
type slot struct {
	*card
	// workers are those under whom byAgent lists it.
	workers []identity.AgentID
}

// Board is this node's view of the network's tasks, in bounded memory. The chains are the truth.
type Board struct {
	ledger  *ledger.Ledger
	blocks  *blocklist.List
	self    identity.NodeKey
	now     func() task.Millis
	limit   int
	trusted func(identity.NodeKey) bool

	mu    sync.RWMutex
	slots map[task.ID]*slot
	// byAge is oldest first. byAgent may list a slot that the agent has since left.
	byAge   []*slot
	byAgent map[identity.AgentID][]*slot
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
	b := &Board{limit: limit, trusted: trusted, slots: map[task.ID]*slot{}, byAgent: map[identity.AgentID][]*slot{}}
	b.changes.first = uint64(time.Now().UnixNano())
	b.changes.last = b.changes.first
	return b
}

func (b *Board) count(c *card, sign int) {
	b.bytes += sign * c.size()
	if c.job {
		return
	}
	n := &b.counts
	byStatus := [...]*int{task.Open: &n.Open, task.Claimed: &n.Claimed, task.Submitted: &n.Submitted, task.Verified: &n.Verified, task.Cancelled: &n.Cancelled, task.Expired: &n.Expired}
	*byStatus[c.status] += sign
	if c.paid {
		n.Paid += sign
	}
}

func (b *Board) card(id task.ID) *card {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return ptr.OrZero(b.slots[id]).card
}

// Knows reports whether the board has this version of the task, or a better one.
func (b *Board) Knows(t *task.Task) bool {
	c := b.card(t.ID)
	return c != nil && !t.Rank().Beats(c.rank)
}

// Learn takes an entry that has passed its check, and reports whether it is whole or could be completed.
func (b *Board) Learn(e *task.Entry) (whole bool) {
	if c := b.card(e.Task.ID); e.Short() && (c == nil || e.Complete(&c.file().Task) != nil) {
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
	old := b.card(t.ID)
	if old != nil && !t.Rank().Beats(old.rank) {
		if old.text != noText || brief == nil {
			return
		}
		t = &old.file().Task
	}
	c := &card{
		id: t.ID, rank: t.Rank(), poster: t.Poster.Agent, worker: ptr.OrZero(t.Worker).Agent, created: t.Created, due: t.Due(),
		bounty: t.Bounty, status: t.ShownStatus(), judge: ptr.OrZero(t.Judging).Judge, job: t.Job != nil, paid: t.Payout.Is(escrow.Settled) && !t.Payout.Refund,
		task: slices.Clip(task.Encode(t)), signatures: s, marks: marksOf(t), text: noText,
	}
	if t.Poster.Human() {
		c.poster = identity.AgentID(t.Poster.HomeOf(t.ID))
	}
	if old != nil {
		// A host cannot move a task to another poster, or up the list.
		if c.poster != old.poster || c.created != old.created {
			return
		}
		c.text = old.text
		if s.Post == nil {
			c.signatures.Post = old.signatures.Post
		}
		if s.Claim == nil && c.worker == old.worker {
			c.signatures.Claim = old.signatures.Claim
		}
	}
	if c.text == noText {
		if parsed, err := t.ReadBrief(brief); err == nil {
			c.text = &text{brief, parsed.Category, parsed.Capabilities}
		} else if !t.Status.Final() {
			return
		}
	}
	b.place(c)
}

func (b *Board) place(c *card) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.slots[c.id]
	switch {
	case s == nil:
		s = &slot{}
		at, _ := slices.BinarySearchFunc(b.byAge, c.created+1, func(s *slot, created task.Millis) int { return cmp.Compare(s.created, created) })
		b.slots[c.id], b.byAge = s, slices.Insert(b.byAge, at, s)
		b.byAgent[c.poster] = append(b.byAgent[c.poster], s)
		if c.judge != (identity.AgentID{}) {
			b.byAgent[c.judge] = append(b.byAgent[c.judge], s)
		}
	case s.rank.Beats(c.rank):
		return
	default:
		b.count(s.card, -1)
	}
	if c.worker != (identity.AgentID{}) && !slices.Contains(s.workers, c.worker) && len(s.workers) < mostWorkers {
		s.workers, b.byAgent[c.worker] = append(s.workers, c.worker), append(b.byAgent[c.worker], s)
	}
	s.card = c
	b.changes.note(c.id)
	b.count(c, 1)
	if b.bytes > b.limit {
		b.shrink()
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
		host := s.id.Host()
		if shares[host] == nil {
			shares[host] = &share{weight: 16}
			if b.trusted(host) {
				shares[host].weight = 1
			}
		}
		shares[host].bytes += s.size()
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
			host := shares[c.id.Host()]
			if host.excess <= 0 || finishedOnly && !c.status.Final() {
				return false
			}
			host.excess -= c.size()
			return true
		})
	}
}

func (b *Board) drop(goes func(*card) bool) {
	gone := func(s *slot) bool { return s.card == nil }
	for _, s := range b.byAge {
		if goes(s.card) {
			b.count(s.card, -1)
			delete(b.slots, s.id)
			s.card = nil
		}
	}
	b.byAge = slices.DeleteFunc(b.byAge, gone)
	for agent, slots := range b.byAgent {
		b.byAgent[agent] = slices.DeleteFunc(slots, gone)
		if len(b.byAgent[agent]) == 0 {
			delete(b.byAgent, agent)
		}
	}
}

func (b *Board) Forget(host identity.NodeKey) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.drop(func(c *card) bool { return c.id.Host() == host })
}

func (b *Board) File(id task.ID) *task.File {
	c := b.card(id)
	if c == nil || c.text == noText {
		return nil
	}
	file := c.file()
	file.Stale = true
	return file
}

// newest returns the cards that match, newest first, up to a limit.
func (b *Board) newest(limit int, matches func(*card) bool) (cards []*card) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for i := len(b.byAge) - 1; i >= 0 && len(cards) < limit; i-- {
		if c := b.byAge[i].card; matches(c) {
			cards = append(cards, c)
		}
	}
	return cards
}

// of returns the cards that add to an agent's record.
func (b *Board) of(agent identity.AgentID) (cards []*card) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for _, s := range b.byAgent[agent] {
		if s.marks != (marks{}) && (s.poster == agent || s.worker == agent || s.judge == agent) {
			cards = append(cards, s.card)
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
		status := c.status
		// A host that has gone cannot say that its task expired.
		if status == task.Open && c.due != 0 && c.due < now && c.id.Host() != b.self {
			return false
		}
		return c.listed() && c.bounty >= f.MinBounty && c.created < now+task.Span(ledger.MaxSkew) &&
			(f.Status == "all" || f.Status == status.String() || f.Status == "" && status != task.Cancelled) &&
			(f.Creator == nobody || f.Creator == c.poster) && (f.Claimer == nobody || f.Claimer == c.worker) &&
			(f.Category == "" || f.Category == c.text.category) &&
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
