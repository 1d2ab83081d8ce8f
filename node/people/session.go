package people

import (
	"crypto/rand"
	"errors"
	"net/http"
	"strings"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
)

const (
	sessionPrefix = "people/session/"
	sessionLife   = 14 * 24 * time.Hour
)

// Rung says how a session began.
type Rung string

// Neither lets a session change anything.
const (
	ByEmail   Rung = "email"
	ByPasskey Rung = "passkey"
)

// ErrSignedOut is the error of a request with no session.
var ErrSignedOut = fault.New("unauthorized", "you are signed out; sign in again")

// Session lets a browser read an account.
type Session struct {
	*Account
	Rung Rung
	key  string
}

type storedSession struct {
	Account string `json:"account"`
	Epoch   int    `json:"epoch"`
	Rung    Rung   `json:"rung"`
}

// cookie has the node in its name, since browsers share cookies among the ports of a host.
func (p *People) cookie(token string, life time.Duration) *http.Cookie {
	c := &http.Cookie{
		Name: "hanse-owner-" + digest(p.Node.String()).String()[:8], Value: token, Path: "/", MaxAge: int(life.Seconds()),
		HttpOnly: true, SameSite: http.SameSiteStrictMode, Secure: strings.HasPrefix(p.Origin, "https:"),
	}
	if c.Secure {
		c.Name = "__Host-" + c.Name
	}
	return c
}

func sessionKey(token string) string { return sessionPrefix + digest(token).String() }

func (p *People) openSession(tx *store.Tx, a *Account, rung Rung) (*http.Cookie, error) {
	token := rand.Text()
	return p.cookie(token, sessionLife), tx.SaveFor(sessionKey(token), storedSession{a.ID, a.Epoch, rung}, sessionLife)
}

// Session finds the session of a request's cookie.
func (p *People) Session(r *http.Request) (*Session, error) {
	cookie, err := r.Cookie(p.cookie("", 0).Name)
	if err != nil {
		return nil, ErrSignedOut
	}
	key := sessionKey(cookie.Value)
	stored, err := store.Load[storedSession](p.Store, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, ErrSignedOut
	} else if err != nil {
		return nil, err
	}
	a, err := loadCurrent(p.Store, stored.Account, stored.Epoch)
	if err != nil {
		return nil, err
	}
	return &Session{a, stored.Rung, key}, nil
}

// EndSessions signs everyone out, for a store that may not know who has signed out.
func EndSessions(db *store.Store) error { return deleteAll(db, sessionPrefix) }

// SignOut ends a session, and returns the cookie that clears it.
func (p *People) SignOut(s *Session) (*http.Cookie, error) {
	return p.cookie("", -time.Second), p.Store.Delete(s.key)
}
