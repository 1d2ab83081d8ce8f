package buy

import (
	"context"
	"errors"
	"os"
	"strings"

	"hanse/internal/store"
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

// unreadPrefix holds the id that Rejoin gave an order, until a caller has been told how it ended.
const unreadPrefix = "purchase-unread/"

// Rejoin names an order that has no id. While an equal order's outcome has reached no caller, it gives
// that one's id again, so that a caller who lost the reply, and the id with it, does not pay twice.
func (c Calls) Rejoin(o call.Order) (id string, rejoined bool, err error) {
	if err := o.Check(); err != nil {
		return "", false, err
	}
	stem := o.Hash()[:12]
	key := unreadPrefix + c.account.Scope(stem)
	err = c.buyer.cfg.Store.Update(func(tx *store.Tx) error {
		earlier, err := tx.Get(key)
		id, rejoined = string(earlier), err == nil
		if errors.Is(err, store.ErrNotFound) {
			id, err = stem+"."+call.NewID()[:10], nil
			tx.SetFor(key, []byte(id), call.KeepFree)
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
	if !dotted || call.OwnerOf(h.ID) != h.viewer || !unread(db) {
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
