package call

import (
	"sync"

	"hanse/internal/money"
)

// Custody is the money in the node's wallet that is a seller's or a buyer's, and that the node must not
// spend. A nil Custody holds nothing.
type Custody struct {
	mu     sync.Mutex
	bySale map[string]money.Amount
	total  money.Amount
}

// hold replaces what is held for a sale. Zero ends it.
func (c *Custody) hold(id string, amount money.Amount) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bySale == nil {
		c.bySale = map[string]money.Amount{}
	}
	c.total += amount - c.bySale[id]
	if c.bySale[id] = amount; amount == 0 {
		delete(c.bySale, id)
	}
}

func (c *Custody) held() money.Amount {
	if c == nil {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.total
}
