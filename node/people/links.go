package people

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"hanse/internal/fault"
	"hanse/internal/lazy"
	"hanse/internal/store"
)

const (
	linksPerAddress = 10
	linksPerNode    = 1000

	// Pages is where the console's pages for people are.
	Pages = "/console/people/"
)

var errStaleLink = fault.New("stale_link", "this link has been used, or is over %.0f minutes old", linkLife.Minutes())

var ownPage = lazy.Regexp(`^` + Pages + `[\w/-]{0,200}$`)

// PageOrHome returns path if it is a page for people, so that no link can lead anywhere else.
func PageOrHome(path string) string {
	if ownPage.MatchString(path) {
		return path
	}
	return Pages
}

// SendSignInLink does the same for every address, so that it does not show who has an account.
// The link leads on to the page next.
func (p *People) SendSignInLink(ctx context.Context, email, next string) error {
	page := "link"
	if PageOrHome(next) != Pages {
		page += "?next=" + next
	}
	return p.sendLink(ctx, email, p.signInLinks.Issue, page, "Sign in")
}

// SendRecoveryLink is the first half of a recovery. The recovery code is the second.
func (p *People) SendRecoveryLink(ctx context.Context, email string) error {
	return p.sendLink(ctx, email, p.recoveryLinks.Issue, "new-passkey", "Recover your account")
}

func (p *People) sendLink(ctx context.Context, typed string, issue func(email string) (token string), page, purpose string) error {
	email, err := cleanEmail(typed)
	if err == nil {
		err = p.pace(email, linksPerAddress, "links for each address")
	}
	if err == nil {
		err = p.pace("", linksPerNode, "links")
	}
	if err != nil {
		return err
	}
	// A fragment reaches no proxy's log.
	link := p.Origin + Pages + page + "#" + issue(email)
	if p.Mailer == nil {
		p.Log.Warn("console.smtp is not set, so pass this link on yourself", "to", email, "link", link)
		return nil
	}
	text := fmt.Sprintf("%s with this link. It works once, for %.0f minutes.\n\n%s\n\nIf you did not ask for it, ignore this message.\n", purpose, linkLife.Minutes(), link)
	if err := p.Mailer.Send(ctx, email, purpose+" at "+p.Origin, text); err != nil {
		p.Log.Error("cannot send mail; check the [console] settings", "error", err)
		return fault.New("mail_failed", "the node could not send the e-mail; check the address, and try again")
	}
	return nil
}

// LinkAddress says whose a link of any kind is, and does not spend it.
func (p *People) LinkAddress(token string) (string, error) {
	signIn, _ := p.signInLinks.Peek(token)
	recovery, _ := p.recoveryLinks.Peek(token)
	change, _ := p.addressLinks.Peek(token)
	if email := cmp.Or(signIn, recovery, change.email); email != "" {
		return email, nil
	}
	return "", errStaleLink
}

// FollowLink opens a session. An address with no account gets a start code instead, for Start.
func (p *People) FollowLink(token string) (session *http.Cookie, startCode string, err error) {
	email, ok := p.signInLinks.Take(token)
	if !ok {
		return nil, "", errStaleLink
	}
	session, err = p.enter(email, func(tx *store.Tx, email string) (*Account, error) { return accountOf(tx, email) })
	if errors.Is(err, store.ErrNotFound) {
		return nil, p.startCodes.Issue(email), nil
	}
	return session, "", err
}

// Start makes an account, and opens a session.
func (p *People) Start(startCode string) (*http.Cookie, error) {
	email, ok := p.startCodes.Take(startCode)
	if !ok {
		return nil, errStaleLink
	}
	return p.enter(email, p.create)
}

func (p *People) enter(email string, find func(*store.Tx, string) (*Account, error)) (session *http.Cookie, err error) {
	err = p.Store.Update(func(tx *store.Tx) error {
		a, err := find(tx, email)
		if err == nil {
			session, err = p.openSession(tx, a, ByEmail)
		}
		return err
	})
	return session, err
}
