package buy

import (
	"sync"
	"time"

	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/files"
)

// openCall is what is kept in memory of a call that this process is working on.
type openCall struct {
	*call.Feed
	id string
	// hash gives the order's, which a free call with no id seldom needs.
	hash     func() string
	escrowed bool
	// unnamed means that this node made the id up, so that it cannot have paid before.
	unnamed bool
	created time.Time
	// placed closes once a payment is on disk or a free request is on its way.
	placed chan struct{}
	place  func()
	// result and refusal are set before the feed ends. After a payment, the record has both, and these may be nil.
	result  *call.Result
	refusal error

	mu         sync.Mutex
	agent      identity.AgentID
	capability string
	// paid means that the call has a purchase record with a payment.
	paid bool
	// download is the file or stream so far, and total its size if that is known.
	download *files.Draft
	total    int64
}

func newOpenCall(id string, hash func() string, escrowed bool) *openCall {
	c := &openCall{Feed: call.NewFeed(), id: id, hash: hash, escrowed: escrowed, created: time.Now().UTC(), placed: make(chan struct{})}
	c.place = sync.OnceFunc(func() { close(c.placed) })
	return c
}

// setSeller takes a URL in place of a capability, with no agent.
func (c *openCall) setSeller(agent identity.AgentID, capability string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.agent, c.capability = agent, capability
}

func (c *openCall) setPaid(paid bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paid = paid
	c.place()
}

func (c *openCall) isPaid() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.paid
}

func (c *openCall) setDownload(draft *files.Draft, total int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.download, c.total = draft, total
}

// summary describes a call that has no record yet.
func (c *openCall) summary() call.Summary {
	c.mu.Lock()
	defer c.mu.Unlock()
	return call.Summary{ID: c.id, Created: c.created, Agent: c.agent, Capability: c.capability, Status: call.Pending}
}

func (c *openCall) wasPlaced() bool { return work.IsClosed(c.placed) }

func (c *openCall) progress() call.Progress {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.wasPlaced() {
		return call.Progress{Stage: "finding"}
	}
	if c.download == nil {
		return call.Progress{Stage: "running"}
	}
	return call.Progress{Stage: "receiving", Received: c.download.Size(), Total: c.total}
}
