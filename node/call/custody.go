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
	// spending is held from a look at the balance until the payment is on record.
	spending sync.Mutex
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

// takeTurn keeps two purchases from counting on the same money, while some of the wallet is other people's.
func (c *Custody) takeTurn() (done func()) {
	if c.held() == 0 {
		return func() {}
	}
	c.spending.Lock()
	return c.spending.Unlock
}

func (c *Custody) held() money.Amount {
	if c == nil {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.total
}
