package house

import (
	"math"

	"hanse/internal/store"
)

// Cleared counts the finished deposits that audits no longer look at.
type Cleared struct {
	Released, Refunded, Untraced int
}

// Take counts a debt, unless it is open or this node knows of anything against it. It asks nothing of the payment chain.
func (c *Cleared) Take(memory *store.Store, debt Debt) (taken bool) {
	files, err := loadFiles(memory, []Debt{debt})
	if err != nil || !files[0].calledFinished(math.MaxUint64) {
		return false
	}
	r := judge(math.MaxUint64, debt.Deposit.To, nil, files)
	if len(r.Findings) > 0 {
		return false
	}
	*c = Cleared{c.Released + r.Released, c.Refunded + r.Refunded, c.Untraced + r.Untraced}
	return true
}

// Include adds the deposits that the audit was not given.
func (r *Report) Include(c Cleared) {
	r.Released += c.Released
	r.Refunded += c.Refunded
	r.Untraced += c.Untraced
}
