package call

import (
	"context"
	"errors"
	"os"
	"strings"

	"hanse/internal/store"
)

// Account is who buys: a buying token's name, or empty for the operator. A token has its own budget
// and its own ids, which the operator sees as "@NAME/ID".
type Account string

const accountMark = "@"

type accountKey struct{}

// WithAccount makes all that the Buyer starts or signs under ctx the account's.
func WithAccount(ctx context.Context, account Account) context.Context {
	return context.WithValue(ctx, accountKey{}, account)
}

// AccountOf returns who buys under ctx.
func AccountOf(ctx context.Context) Account {
	account, _ := ctx.Value(accountKey{}).(Account)
	return account
}

func (a Account) prefix() string {
	if a == "" {
		return ""
	}
	return accountMark + string(a) + "/"
}

// Scope returns the node's name for one of the account's ids. It leaves such a name as it is.
func (a Account) Scope(id string) string { return a.prefix() + a.Short(id) }

// Short undoes Scope.
func (a Account) Short(id string) string { return strings.TrimPrefix(id, a.prefix()) }

// Sees reports whether the account may see the call that the node knows by id.
func (a Account) Sees(id string) bool { return strings.HasPrefix(id, a.prefix()) }

func ownerOf(id string) Account {
	if rest, scoped := strings.CutPrefix(id, accountMark); scoped {
		name, _, _ := strings.Cut(rest, "/")
		return Account(name)
	}
	return ""
}

// Calls are those that one account may see. The operator sees all.
type Calls struct {
	buyer   *Buyer
	account Account
}

// CallsOf returns the calls of whoever buys under ctx.
func (b *Buyer) CallsOf(ctx context.Context) Calls { return Calls{b, AccountOf(ctx)} }

// File opens the file that a call returned.
func (c Calls) File(id string) (*os.File, error) { return c.buyer.File(c.account.Scope(id)) }

// unreadPrefix holds the id that Rejoin gave an order, until a caller has been told how it ended.
const unreadPrefix = "purchase-unread/"

// Rejoin names an order that has no id. While an equal order's outcome has reached no caller, it gives
// that one's id again, so that a caller who lost the reply, and the id with it, does not pay twice.
func (c Calls) Rejoin(o Order) (id string, rejoined bool, err error) {
	if err := o.check(); err != nil {
		return "", false, err
	}
	stem := o.hash()[:12]
	key := unreadPrefix + c.account.Scope(stem)
	err = c.buyer.cfg.Store.Update(func(tx *store.Tx) error {
		earlier, err := tx.Get(key)
		if id, rejoined = string(earlier), err == nil; errors.Is(err, store.ErrNotFound) {
			id, err = stem+"."+NewID()[:10], nil
			tx.SetFor(key, []byte(id), keepFree)
		}
		return err
	})
	return id, rejoined, err
}

// Told records that the call's own account has its outcome, so that Rejoin starts an equal order anew.
func (h Handle) Told() {
	id, db := h.viewer.Short(h.ID), h.buyer.cfg.Store
	stem, _, dotted := strings.Cut(id, ".")
	key := unreadPrefix + h.viewer.Scope(stem)
	unread := func(r store.Reader) bool {
		held, _ := r.Get(key) // Unreadable is absent.
		return string(held) == id
	}
	if !dotted || ownerOf(h.ID) != h.viewer || !unread(db) {
		return
	}
	err := db.Update(func(tx *store.Tx) error {
		if unread(tx) {
			tx.Delete(key)
		}
		return nil
	})
	if err != nil {
		h.buyer.cfg.Log.Warn("an equal call without an id will get this call's result", "call", h.ID, "error", err)
	}
}
