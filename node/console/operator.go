package console

import (
	"crypto/rand"
	"crypto/subtle"
	"encoding/json/v2"
	"io"
	"net/http"
	"strings"
	"time"

	"hanse/internal/fault"
	"hanse/node/api"
	"hanse/node/call"
)

const (
	// LinkLife is how long a sign-in link lasts.
	LinkLife     = 10 * time.Minute
	sessionLife  = 12 * time.Hour
	mostSessions = 64

	// keyHeader carries a session's key for changes. A browser sends a cookie to every port of a host, and
	// keeps the key for this origin alone, so a cookie that reaches another local server cannot spend.
	keyHeader = "X-Console-Key"
)

var errNotOperator = fault.New("unauthorized", "you are signed out; run `hanse console` for a new link")

// Link signs the operator in, once.
type Link struct {
	URL string `json:"url"`
	// PublicURL is the same link at registry.public_url, if that is set.
	PublicURL string    `json:"public_url,omitempty"`
	Expires   time.Time `json:"expires_at"`
}

// NewLink makes a link to the node at its local origin.
func (c *Console) NewLink(local string) Link {
	path := root + "enter#" + c.links.Issue(struct{}{})
	link := Link{URL: local + path, Expires: time.Now().Add(LinkLife).UTC().Truncate(time.Second)}
	if public := c.People.Origin; public != local {
		link.PublicURL = public + path
	}
	return link
}

// cookieName has the node in it, so that the nodes of one machine keep their sessions apart.
func (c *Console) cookieName() string {
	peer := c.Node.String()
	return "hanse-operator-" + peer[len(peer)-8:]
}

func (c *Console) token(r *http.Request) string {
	if cookie, err := r.Cookie(c.cookieName()); err == nil {
		return cookie.Value
	}
	return ""
}

func (c *Console) isOperator(r *http.Request) bool {
	_, signedIn := c.sessions.Peek(c.token(r))
	return signedIn
}

// form is the fields that a page's script sends.
type form map[string]string

// An action returns the page to go to, or nothing to stay.
type action func(*http.Request, form) (next string, err error)

func (c *Console) readForm(r *http.Request, limit int64) (f form, err error) {
	body, err := api.ReadBody(r, limit)
	if err == nil && json.Unmarshal(body, &f) != nil {
		err = fault.New("bad_request", "the form holds something that is not text")
	}
	return f, err
}

func (c *Console) answer(w http.ResponseWriter, r *http.Request, reply form, err error) {
	status := http.StatusOK
	if err != nil {
		refusal := api.Refusal(c.Log, r, err, false)
		status, reply = refusal.Status, form{"error": refusal.Code, "message": refusal.Message}
	}
	body, _ := api.Encode(reply) // It holds only text.
	api.Write(w, status, body)
}

func (c *Console) enter(w http.ResponseWriter, r *http.Request) {
	f, err := c.readForm(r, 1<<10)
	if _, fresh := c.links.Take(f["code"]); err != nil || !fresh {
		c.answer(w, r, nil, fault.New("stale_link", "this link has been used, or is too old; run `hanse console` for a new one"))
		return
	}
	key := rand.Text()
	http.SetCookie(w, &http.Cookie{
		Name: c.cookieName(), Value: c.sessions.Issue(key), Path: root, MaxAge: int(sessionLife.Seconds()),
		HttpOnly: true, SameSite: http.SameSiteStrictMode, Secure: strings.HasPrefix(r.Header.Get("Origin"), "https:"),
	})
	c.answer(w, r, form{"key": key}, nil)
}

func (c *Console) leave(r *http.Request, _ form) (string, error) {
	c.sessions.Take(c.token(r))
	return root, nil
}

func (c *Console) operatorPage(show view) http.Handler {
	return c.page(func(r *http.Request) (p page, err error) {
		switch {
		case c.isOperator(r):
			p, err = show(r)
			p.Operator = c
			return p, err
		case r.URL.Path == root:
			return c.welcome(welcomePage{Closed: c.Closed}), nil
		}
		return p, errNotOperator
	})
}

func (c *Console) operatorAction(do action) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		key, signedIn := c.sessions.Peek(c.token(r))
		if !signedIn || subtle.ConstantTimeCompare([]byte(key), []byte(r.Header.Get(keyHeader))) != 1 {
			c.answer(w, r, nil, errNotOperator)
			return
		}
		var next string
		f, err := c.readForm(r, call.MaxRequestBytes)
		if err == nil {
			next, err = do(r, f)
		}
		c.answer(w, r, form{"next": next}, err)
	}
}

// A download calls start with the file's name before it writes.
type download func(r *http.Request, start func(name string) io.Writer) error

func (c *Console) operatorFile(write download) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !c.isOperator(r) {
			c.render(w, r, page{}, errNotOperator)
			return
		}
		err := api.Download(c.Log, w, r, func(body io.Writer) error {
			return write(r, func(name string) io.Writer {
				attach(w, name)
				return body
			})
		})
		if err != nil {
			w.Header().Del("Content-Disposition")
			c.render(w, r, page{Operator: c}, err)
		}
	}
}

// attach has the browser save a reply under a name.
func attach(w http.ResponseWriter, name string) {
	api.Attachment(w)
	w.Header().Set("Content-Disposition", `attachment; filename="`+name+`"`)
}
