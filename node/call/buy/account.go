package buy

import (
	"context"
	"os"

	"hanse/node/call"
)

// Calls are those that one account may see. The operator sees all.
type Calls struct {
	buyer   *Buyer
	account call.Account
}

// CallsOf returns the calls of whoever buys under ctx.
func (b *Buyer) CallsOf(ctx context.Context) Calls { return Calls{b, call.AccountOf(ctx)} }

// File opens the file that a call returned.
func (c Calls) File(id string) (*os.File, error) {
	return c.buyer.file(c.account.Scope(id))
}
