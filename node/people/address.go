package people

import (
	"context"
	"errors"
	"fmt"

	"hanse/internal/fault"
	"hanse/internal/store"
)

// newAddress is a change of address that waits for its link to be followed.
type newAddress struct {
	account *Account
	email   string
}

// SendAddressLink asks the new address to confirm that it is the account's.
func (p *People) SendAddressLink(ctx context.Context, act Act, email string) error {
	issue := func(email string) string { return p.addressLinks.Issue(newAddress{act.account, email}) }
	return p.sendLink(ctx, email, issue, "new-address", "Confirm your new address")
}

// ChangeAddress spends a link from SendAddressLink, and tells the old address.
func (p *People) ChangeAddress(ctx context.Context, token string) error {
	asked, ok := p.addressLinks.Take(token)
	if !ok {
		return errStaleLink
	}
	old := asked.account.Email
	err := p.change(asked.account, func(tx *store.Tx, a *Account) error {
		_, err := tx.Get(emailPrefix + asked.email)
		switch {
		case a.Email != old:
			return errStaleLink
		case err == nil:
			return fault.New("conflict", "%s already has an account on this node", asked.email)
		case !errors.Is(err, store.ErrNotFound):
			return err
		}
		tx.Delete(emailPrefix + old)
		tx.Set(emailPrefix+asked.email, []byte(a.ID))
		a.Email = asked.email
		return nil
	})
	if err != nil || p.Mailer == nil {
		return err
	}
	text := fmt.Sprintf("Your account at %s now has the address %s. One of its passkeys signed the change.\n", p.Origin, asked.email)
	if err := p.Mailer.Send(ctx, old, "Your account has a new address", text); err != nil {
		p.Log.Warn("cannot tell an account's old address of its new one", "error", err)
	}
	return nil
}
