package board

import (
	"bytes"
	"slices"
	"strings"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/internal/ptr"
	"hanse/ledger/identity"
	"hanse/node/market/task"
)

// card is one version of a task. It has a single pointer, so that a full board costs the garbage collector
// little. Cards are saved as they are, so a field must not change its meaning.
type card struct {
	_    struct{} `cbor:",toarray"`
	ID   task.ID
	Rank task.Rank
	// Poster is the agent or, for a human, the key of the home.
	Poster, Worker, Judge identity.AgentID
	Created, Due          task.Millis
	Bounty                money.Amount
	Status                task.Status
	Marks                 marks
	Job, Paid, HasText    bool
	// Parts holds the parts below, one after another, and never changes. Ends says where each ends.
	Parts []byte
	Ends  [partCount]uint32

	// stands is set once the task's parties are seen to live where it says.
	stands bool
}

const (
	categoryPart = iota
	capabilitiesPart
	briefPart
	taskPart
	postSignaturePart
	claimSignaturePart
	partCount
)

// separator stands between capabilities. They are UTF-8, so none holds it.
const separator = "\xff"

// text is a task's brief, with what lists are filtered by.
type text struct {
	raw, category, capabilities []byte
}

func readText(t *task.Task, raw []byte) *text {
	brief, err := t.ReadBrief(raw)
	if err != nil {
		return nil
	}
	return &text{raw, []byte(brief.Category), []byte(strings.Join(brief.Capabilities, separator))}
}

// newCard takes a nil text for one that is unknown.
func newCard(t *task.Task, known *text, s task.Signatures) card {
	c := card{
		ID: t.ID, Rank: t.Rank(), Poster: posterOf(t), Worker: ptr.OrZero(t.Worker).Agent, Judge: ptr.OrZero(t.Judging).Judge,
		Created: t.Created, Due: t.Due(), Bounty: t.Bounty, Status: t.ShownStatus(), Marks: marksOf(t),
		Job: t.Job != nil, Paid: t.Payout.Is(escrow.Settled) && !t.Payout.Refund, HasText: known != nil,
	}
	text := ptr.OrZero(known)
	parts := [partCount][]byte{
		categoryPart: text.category, capabilitiesPart: text.capabilities, briefPart: text.raw,
		taskPart: task.Encode(t), postSignaturePart: s.Post, claimSignaturePart: s.Claim,
	}
	c.Parts = slices.Concat(parts[:]...)
	var end uint32
	for i, part := range parts {
		end += uint32(len(part))
		c.Ends[i] = end
	}
	return c
}

func posterOf(t *task.Task) identity.AgentID {
	if t.Poster.Human() {
		return identity.AgentID(t.Poster.HomeOf(t.ID))
	}
	return t.Poster.Agent
}

// part is nil if it is empty.
func (c *card) part(i int) []byte {
	var start uint32
	if i > 0 {
		start = c.Ends[i-1]
	}
	if start == c.Ends[i] {
		return nil
	}
	return slices.Clip(c.Parts[start:c.Ends[i]])
}

func (c *card) text() *text {
	return ptr.If(c.HasText, text{c.part(briefPart), c.part(categoryPart), c.part(capabilitiesPart)})
}

func (c *card) signatures() task.Signatures {
	return task.Signatures{Post: c.part(postSignaturePart), Claim: c.part(claimSignaturePart)}
}

func (c *card) file() *task.File {
	file := &task.File{RawBrief: c.part(briefPart), Signatures: c.signatures()}
	file.Task, _ = task.Decode[task.Task](c.part(taskPart)) // The board encoded it.
	return file
}

// dropped is true of the zero card in a free slot.
func (c *card) dropped() bool { return c.Parts == nil }

func (c *card) listed() bool { return !c.Job && c.HasText }

// parties has a zero for each that the task lacks.
func (c *card) parties() [3]identity.AgentID {
	return [...]identity.AgentID{c.Poster, c.Worker, c.Judge}
}

func (c *card) size() int {
	const bookkeeping = 520
	return bookkeeping + len(c.Parts)
}

func (c *card) asksFor(capability string) bool {
	for has := range bytes.SplitSeq(c.part(capabilitiesPart), []byte(separator)) {
		if len(has) > 0 && bytes.EqualFold(has, []byte(capability)) {
			return true
		}
	}
	return false
}
