package market

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/network"
)

// boardBytes is the memory that the board may take: some 60,000 tasks with short texts.
const boardBytes = 64 << 20

// mostWorkers bounds how many successive workers of one task are indexed.
const mostWorkers = 32

// card is one task on the board. But for stands, it is replaced and never changed.
type card struct {
	id   ID
	rank rank
	// poster is the agent or, for a human, the key of the home.
	poster, worker identity.AgentID
	created, due   Millis
	bounty         money.Amount
	status         Status
	// marks is what the task adds to records, and stands is set once its parties are seen to live where it says.
	marks     marks
	stands    atomic.Bool
	job, paid bool
	// task is the encoded Task. The text is shared by all of a task's cards.
	task       []byte
	text       *text
	signatures signatures
}

type text struct {
	raw          []byte
	category     string
	capabilities []string
}

func (c *card) size() int {
	const bookkeeping = 560
	return bookkeeping + len(c.task) + len(c.text.raw) + 48*len(c.text.capabilities)
}

func (c *card) file() *File {
	file := &File{RawBrief: c.text.raw, Signatures: c.signatures}
	_ = decoder.Unmarshal(c.task, &file.Task) // The board encoded it.
	return file
}

// slot holds a task's latest card, or nil once it is dropped.
type slot struct {
	*card
	// workers are those under whom byAgent lists it.
	workers []identity.AgentID
}

// board is this node's view of the network's tasks, in bounded memory. The chains are the truth.
type board struct {
	limit   int
	trusted func(identity.NodeKey) bool

	mu    sync.RWMutex
	slots map[ID]*slot
	// byAge is oldest first. byAgent may list a slot that the agent has since left.
	byAge   []*slot
	byAgent map[identity.AgentID][]*slot
	bytes   int
	counts  Counts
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

func (b *board) init(limit int, trusted func(identity.NodeKey) bool) {
	b.limit, b.trusted, b.slots, b.byAgent = limit, trusted, map[ID]*slot{}, map[identity.AgentID][]*slot{}
}

func (b *board) count(c *card, sign int) {
	b.bytes += sign * c.size()
	if n := &b.counts; !c.job {
		*[]*int{Open: &n.Open, Claimed: &n.Claimed, Submitted: &n.Submitted, Verified: &n.Verified, Cancelled: &n.Cancelled, Expired: &n.Expired}[c.status] += sign
		if c.paid {
			n.Paid += sign
		}
	}
}

func (b *board) card(id ID) *card {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return orZero(b.slots[id]).card
}

// put takes a verified task. One whose text is unknown is left out.
func (b *board) put(t *Task, brief []byte, s signatures) {
	old := b.card(t.ID)
	if old != nil && !t.rank().beats(old.rank) {
		return
	}
	c := &card{
		id: t.ID, rank: t.rank(), poster: t.Poster.Agent, worker: orZero(t.Worker).Agent, created: t.Created, due: t.Due(),
		bounty: t.Bounty, status: t.Status, job: t.Job != nil, paid: t.Payout.is(escrow.Settled) && !t.Payout.Refund,
		task: slices.Clip(encode(t)), signatures: s, marks: t.marks(),
	}
	if t.Poster.human() {
		c.poster = identity.AgentID(t.Poster.home(t.ID))
	}
	if old == nil {
		parsed, err := t.readBrief(brief)
		if err != nil {
			return
		}
		c.text = &text{brief, parsed.Category, parsed.Capabilities}
	} else {
		// A host cannot move a task to another poster, or up the list.
		if c.text = old.text; c.poster != old.poster || c.created != old.created {
			return
		}
		if s.Post == nil {
			c.signatures.Post = old.signatures.Post
		}
		if s.Claim == nil && c.worker == old.worker {
			c.signatures.Claim = old.signatures.Claim
		}
	}
	b.place(c)
}

func (b *board) place(c *card) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.slots[c.id]
	switch {
	case s == nil:
		s = &slot{}
		at, _ := slices.BinarySearchFunc(b.byAge, c.created+1, func(s *slot, created Millis) int { return cmp.Compare(s.created, created) })
		b.slots[c.id], b.byAge = s, slices.Insert(b.byAge, at, s)
		b.byAgent[c.poster] = append(b.byAgent[c.poster], s)
	case !c.rank.beats(s.rank):
		return
	default:
		b.count(s.card, -1)
	}
	if c.worker != (identity.AgentID{}) && !slices.Contains(s.workers, c.worker) && len(s.workers) < mostWorkers {
		s.workers, b.byAgent[c.worker] = append(s.workers, c.worker), append(b.byAgent[c.worker], s)
	}
	s.card = c
	if b.count(c, 1); b.bytes > b.limit {
		b.shrink()
	}
}

// shrink drops an eighth of the board. The hosts that take most give way first, untrusted ones as if
// they took sixteen times as much, and each loses its finished tasks before its others, oldest first.
func (b *board) shrink() {
	type share struct {
		weight, bytes, excess int
	}
	shares := map[identity.NodeKey]*share{}
	for _, s := range b.byAge {
		host := s.id.Host()
		if shares[host] == nil {
			if shares[host] = (&share{weight: 16}); b.trusted(host) {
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
			if host.excess <= 0 || finishedOnly && !c.status.final() {
				return false
			}
			host.excess -= c.size()
			return true
		})
	}
}

func (b *board) drop(goes func(*card) bool) {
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
		if b.byAgent[agent] = slices.DeleteFunc(slots, gone); len(b.byAgent[agent]) == 0 {
			delete(b.byAgent, agent)
		}
	}
}

func (b *board) forget(host identity.NodeKey) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.drop(func(c *card) bool { return c.id.Host() == host })
}

func (b *board) file(id ID) *File {
	c := b.card(id)
	if c == nil {
		return nil
	}
	file := c.file()
	file.Stale = true
	return file
}

// newest returns the cards that match, newest first, up to a limit.
func (b *board) newest(limit int, matches func(*card) bool) (cards []*card) {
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
func (b *board) of(agent identity.AgentID) (cards []*card) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for _, s := range b.byAgent[agent] {
		if s.marks != (marks{}) && (s.poster == agent || s.worker == agent) {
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
func (m *Market) List(ctx context.Context, f Filter) []*File {
	_ = m.await(ctx, m.recovery.read) // A board that is still being read is shown as far as it goes.
	now, nobody := m.now(), identity.AgentID{}
	matches := func(c *card) bool {
		status := c.status
		// A host that has gone cannot say that its task expired.
		if status == Open && c.due != 0 && c.due < now && c.id.Host() != m.self {
			return false
		}
		return !c.job && c.bounty >= f.MinBounty && c.created < now+span(ledger.MaxSkew) &&
			(f.Status == "all" || f.Status == status.String() || f.Status == "" && status != Cancelled) &&
			(f.Creator == nobody || f.Creator == c.poster) && (f.Claimer == nobody || f.Claimer == c.worker) &&
			(f.Category == "" || f.Category == c.text.category) &&
			(f.Capability == "" || slices.ContainsFunc(c.text.capabilities, func(has string) bool { return strings.EqualFold(has, f.Capability) }))
	}
	// Whether a task is believable is asked outside the board's lock, and seldom says no.
	for wanted := f.Offset + f.Limit; ; wanted *= 4 {
		cards := m.board.newest(wanted, matches)
		files, skip := []*File{}, f.Offset
		for _, c := range cards {
			if file := c.file(); m.believable(&file.Task) && !m.shunned(&file.Task) && len(files) < f.Limit {
				if skip--; skip < 0 {
					files = append(files, file)
				}
			}
		}
		if len(files) >= f.Limit || len(cards) < wanted {
			return files
		}
	}
}

// shunned is true of a blocked poster's open task. Any other may hold work or money of this node's agents.
func (m *Market) shunned(t *Task) bool {
	blocks := m.cfg.Blocks
	return t.Status == Open && !blocks.Empty() && t.Poster.home(t.ID) != m.self &&
		cmp.Or(blocks.Check(network.Node(t.Poster.home(t.ID))), blocks.CheckAgent(t.Poster.Agent)) != nil
}

// Counts sums the board.
func (m *Market) Counts() Counts {
	m.board.mu.RLock()
	defer m.board.mu.RUnlock()
	return m.board.counts
}
