package link

import (
	"crypto/sha256"
	"sync"
)

// Hub is where services that call their node meet their jobs. It outlives changes to a manifest, so a
// connection does too. It is safe for concurrent use.
type Hub struct {
	// mu guards the maps and every field of a mailbox.
	mu       sync.Mutex
	boxes    map[string]*mailbox
	bySecret map[[sha256.Size]byte]*mailbox
	closed   bool
}

// mailbox is one agent's end of the Hub.
type mailbox struct {
	agent string
	pass  Pass
	// admitted is false once the agent is withdrawn. The mailbox then lasts as long as its jobs.
	admitted bool
	waiting  map[string]chan Frame
	socket   *socket
	// changed is closed and replaced whenever socket changes.
	changed chan struct{}
}

// Pass is what lets a service speak for an agent.
type Pass struct {
	Secret string
	Guest  bool
	// Connected is called when a websocket has said hello. It must not block.
	Connected func()
}

// NewHub makes a Hub. Close must follow.
func NewHub() *Hub {
	return &Hub{boxes: map[string]*mailbox{}, bySecret: map[[sha256.Size]byte]*mailbox{}}
}

// box needs mu.
func (h *Hub) box(agent string) *mailbox {
	if h.boxes[agent] == nil {
		h.boxes[agent] = &mailbox{agent: agent, waiting: map[string]chan Frame{}, changed: make(chan struct{})}
	}
	return h.boxes[agent]
}

// Admit lets the holder of a secret answer for the agent. A new secret ends the old one's connection.
func (h *Hub) Admit(agent string, pass Pass) {
	h.mu.Lock()
	defer h.mu.Unlock()
	box := h.box(agent)
	if box.pass.Secret != pass.Secret {
		h.shutOut(box, "the secret has changed")
	}
	box.pass, box.admitted = pass, true
	if pass.Secret != "" {
		h.bySecret[sha256.Sum256([]byte(pass.Secret))] = box
	}
}

// Holder returns the agent that a secret belongs to.
func (h *Hub) Holder(secret string) (agent string, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if box := h.bySecret[sha256.Sum256([]byte(secret))]; box != nil {
		return box.agent, true
	}
	return "", false
}

// Retire shuts the agent's service out once it has answered the jobs that it has.
func (h *Hub) Retire(agent string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	box := h.box(agent)
	box.admitted = false
	h.tidy(box)
}

// tidy needs mu.
func (h *Hub) tidy(box *mailbox) {
	if !box.admitted && len(box.waiting) == 0 && h.boxes[box.agent] == box {
		h.shutOut(box, "the agent was withdrawn")
		delete(h.boxes, box.agent)
	}
}

// shutOut needs mu.
func (h *Hub) shutOut(box *mailbox, why string) {
	delete(h.bySecret, sha256.Sum256([]byte(box.pass.Secret)))
	box.connect(nil, closeRefused, why)
}

// expect waits for the answer to one request, until forget.
func (h *Hub) expect(agent, requestID string) (box *mailbox, answer <-chan Frame, forget func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	box = h.box(agent)
	answered := make(chan Frame, 1)
	box.waiting[requestID] = answered
	return box, answered, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if box.waiting[requestID] == answered {
			delete(box.waiting, requestID)
		}
		h.tidy(box)
	}
}

// Answer hands a service's frame to the request that waits for it. Only the first answer is taken.
func (h *Hub) Answer(agent string, f Frame) (taken bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	box := h.boxes[agent]
	if box == nil || !f.Answers() || box.waiting[f.RequestID] == nil {
		return false
	}
	box.waiting[f.RequestID] <- f
	delete(box.waiting, f.RequestID)
	return true
}

// MaxFrameBytes bounds one frame from the agent's service.
func (h *Hub) MaxFrameBytes(agent string) int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	box := h.boxes[agent]
	return maxResult(box == nil || box.pass.Guest) + frameOverhead
}

// Close ends every connection.
func (h *Hub) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	for _, box := range h.boxes {
		box.connect(nil, closeStopping, "the node is stopping")
	}
}
