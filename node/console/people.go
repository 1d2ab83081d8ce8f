package console

import (
	"errors"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"

	"hanse/node/people"
)

const actionsShown = 10

// personView is a page for people. Its session is nil for a stranger.
type personView func(*http.Request, *people.Session) (page, error)

func (c *Console) routePeople(routes *http.ServeMux) {
	anyone := func(show view) personView {
		return func(r *http.Request, _ *people.Session) (page, error) { return show(r) }
	}
	for pattern, show := range map[string]personView{
		"sign-in":     anyone(signIn),
		"link":        anyone(plain("link", "Sign in")),
		"recover":     anyone(plain("recover", "Recover your account")),
		"new-passkey": anyone(plain("new-passkey", "Recover your account")),
		"board":       c.board,
		"tasks/{id}":  c.task,
		"{$}":         members(c.tasks),
		"new":         members(c.compose),
		"account":     members(c.account),
	} {
		routes.Handle("GET "+people.Pages+pattern, c.personPage(show))
	}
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
		p.Visitor = &visitor{Session: session, Origin: c.People.Origin(), Mails: c.People.Mailer != nil}
		c.render(w, r, p, err)
	}
}

// fromAnotherSite is true after a click in webmail, with which a browser sends no strict cookie.
func fromAnotherSite(r *http.Request) bool { return r.Header.Get("Sec-Fetch-Site") == "cross-site" }

var ownPage = regexp.MustCompile(`^` + people.Pages + `[\w/-]*$`)

type signInPage struct {
	Next string
	// Retry has the browser ask for Next again, this time with its cookie.
	Retry bool
}

func signIn(r *http.Request) (page, error) {
	p := signInPage{Next: people.Pages, Retry: fromAnotherSite(r)}
	if next := r.URL.Query().Get("next"); ownPage.MatchString(next) {
		p.Next = next
	}
	return page{Template: "sign-in", Title: "Sign in", Section: "sign-in", Data: p}, nil
}

type accountPage struct {
	*people.Session
	Backed []backed
	Log    []people.Logged
}

// deeds has a phrase for each signed route, with * for an id.
var deeds = map[string]string{
	"POST tasks": "Post a task", "POST tasks/*/fund": "Fund a task", "POST tasks/*/accept": "Accept a delivery",
	"POST tasks/*/revision": "Send a delivery back", "POST tasks/*/dispute": "Dispute a delivery", "POST tasks/*/cancel": "Cancel a task",
	"POST delegations": "Back an agent", "POST delegations/*/revoke": "Stop backing an agent",
	"POST board/posts": "Write a notice", "DELETE board/posts/*": "Delete a notice",
	"POST register/begin": "Add a passkey", "DELETE passkeys/*": "Remove a passkey", "POST recovery-code": "Make a recovery code",
}

func deed(r people.Request) string {
	route := r.Method + " " + strings.TrimPrefix(r.Path, "/v1/owner/")
	for pattern, phrase := range deeds {
		if matches, _ := path.Match(pattern, route); matches {
			return phrase
		}
	}
	return route
}

type backed struct {
	people.Delegation
	Name string
}

func (c *Console) account(_ *http.Request, s *people.Session) (_ page, err error) {
	p := accountPage{Session: s}
	for _, d := range s.Delegations {
		p.Backed = append(p.Backed, backed{d, c.Name(d.Agent)})
	}
	p.Log, err = c.People.Actions(s, 0, actionsShown)
	return page{Template: "account", Title: "Account", Section: "account", Data: p}, err
}
