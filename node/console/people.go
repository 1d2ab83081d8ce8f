package console

import (
	"errors"
	"net/http"
	"net/url"
	"time"

	"hanse/node/people"
)

// personView is a page for people. Its session is nil for a stranger.
type personView func(*http.Request, *people.Session) (page, error)

func (c *Console) routePeople(routes *http.ServeMux) {
	anyone := func(show view) personView {
		return func(r *http.Request, _ *people.Session) (page, error) { return show(r) }
	}
	for pattern, show := range map[string]personView{
		"sign-in":     anyone(signIn),
		"link":        anyone(link),
		"new-address": anyone(plain("new-address", "Confirm your address")),
		"recover":     anyone(plain("recover", "Recover your account")),
		"new-passkey": anyone(plain("new-passkey", "Recover your account")),
		"board":       c.board,
		"tasks/{id}":  c.task,
		"{$}":         c.home,
		"new":         members(c.compose),
		"account":     members(c.account),
	} {
		routes.Handle("GET "+people.Pages+pattern, c.personPage(show))
	}
	routes.HandleFunc("GET "+people.Pages+"tasks/{id}/deliveries/{number}", c.deliveryFile)
}

func members(show personView) personView {
	return func(r *http.Request, s *people.Session) (page, error) {
		if s == nil {
			return page{}, people.ErrSignedOut
		}
		return show(r, s)
	}
}

func (c *Console) personPage(show personView) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var p page
		session, err := c.People.Session(r)
		if err == nil || errors.Is(err, people.ErrSignedOut) {
			p, err = show(r, session)
		}
		if errors.Is(err, people.ErrSignedOut) {
			http.Redirect(w, r, people.Pages+"sign-in?next="+url.QueryEscape(r.URL.Path), http.StatusSeeOther)
			return
		}
		p.Visitor = &visitor{Session: session, Origin: c.People.Origin, Mails: c.People.Mailer != nil}
		c.render(w, r, p, err)
	}
}

// fromAnotherSite is true after a click in webmail, with which a browser sends no strict cookie.
func fromAnotherSite(r *http.Request) bool { return r.Header.Get("Sec-Fetch-Site") == "cross-site" }

type welcomePage struct {
	ReviewWindow time.Duration
	// Closed is true where the reader may need a guest link, and Deleted just after they deleted their account.
	Closed, Deleted bool
	// Retry is a page for the browser to ask for again, this time with its cookie.
	Retry string
}

func (c *Console) welcome(p welcomePage) page {
	p.ReviewWindow = c.Market.ReviewWindow()
	return page{Template: "welcome", Title: "Welcome", Data: p}
}

func (c *Console) home(r *http.Request, s *people.Session) (page, error) {
	if s != nil {
		return c.tasks(r, s)
	}
	p := welcomePage{Deleted: r.URL.Query().Has("deleted")}
	if fromAnotherSite(r) {
		p.Retry = people.Pages
	}
	return c.welcome(p), nil
}

type signInPage struct {
	Next string
	// Retry has the browser ask for Next again, this time with its cookie.
	Retry bool
}

func signIn(r *http.Request) (page, error) {
	p := signInPage{Next: people.PageOrHome(r.URL.Query().Get("next")), Retry: fromAnotherSite(r)}
	return page{Template: "sign-in", Title: "Sign in", Section: "sign-in", Data: p}, nil
}

func link(r *http.Request) (page, error) {
	return page{Template: "link", Title: "Sign in", Data: signInPage{Next: people.PageOrHome(r.URL.Query().Get("next"))}}, nil
}
