// Package people is the accounts of those who post work through a node's console.
//
// A session can only look. Each change needs an Act, which only a passkey's signature over that very
// request yields. Nothing here enters the ledger or leaves the node, except mail to an account's own address.
package people

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"net/url"
	"time"

	"github.com/go-webauthn/webauthn/protocol"
	"github.com/go-webauthn/webauthn/webauthn"

	"hanse/internal/fault"
	"hanse/internal/onetime"
	"hanse/internal/pace"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
)

const (
	linkLife     = 15 * time.Minute
	ceremonyLife = 5 * time.Minute
	// mostWaiting bounds each kind of link and ceremony that is held in memory.
	mostWaiting = 16 << 10
)

// Config is what People works with.
type Config struct {
	Store *store.Store
	Node  identity.NodeKey
	// Origin is where browsers reach the node.
	Origin string
	// Mailer is nil where links go to the log.
	Mailer      *Mailer
	MaxAccounts int
	Monitor     *work.Monitor
	Log         *slog.Logger
}

// People is safe for concurrent use.
type People struct {
	Config
	// relyingParty is nil where passkeys cannot work, and noPasskeys then says why. No ceremony begins there,
	// so none can be finished.
	relyingParty *webauthn.WebAuthn
	noPasskeys   error

	// These three hold an e-mail address.
	signInLinks, recoveryLinks, startCodes *onetime.Box[string]
	addressLinks                           *onetime.Box[newAddress]
	// These three are keyed by their challenge.
	logins     *onetime.Box[webauthn.SessionData]
	enrolments *onetime.Box[enrolment]
	actions    *onetime.Box[armed]

	rates pace.Limits[string]
	mail  *work.Queue[string]
}

// New starts nothing; see SendNews.
func New(cfg Config) *People {
	p := &People{
		Config:      cfg,
		signInLinks: onetime.New[string](mostWaiting, linkLife), recoveryLinks: onetime.New[string](mostWaiting, linkLife),
		startCodes: onetime.New[string](mostWaiting, linkLife), logins: onetime.New[webauthn.SessionData](mostWaiting, ceremonyLife),
		enrolments: onetime.New[enrolment](mostWaiting, ceremonyLife), actions: onetime.New[armed](mostWaiting, ceremonyLife),
	}
	p.addressLinks = onetime.New[newAddress](mostWaiting, linkLife)
	p.rates = pace.New[string](4 * mostWaiting)
	sending := work.Options{Kind: "e-mail", Backoff: work.Backoff{First: 5 * time.Second}, Log: cfg.Log, Monitor: cfg.Monitor}
	p.mail = work.New(sending, func(ctx context.Context, _ string) error { return p.sendWaiting(ctx) })
	var err error
	if p.relyingParty, err = newRelyingParty(p.Origin); err != nil {
		p.noPasskeys = fault.New("no_passkeys",
			"passkeys do not work at %s; the operator must set registry.public_url to an HTTPS address with a domain name", p.Origin)
	}
	return p
}

func newRelyingParty(origin string) (*webauthn.WebAuthn, error) {
	site, err := url.Parse(origin)
	if err != nil {
		return nil, err
	}
	return webauthn.New(&webauthn.Config{
		RPID: site.Hostname(), RPDisplayName: "hanse", RPOrigins: []string{origin},
		AuthenticatorSelection: protocol.AuthenticatorSelection{
			ResidentKey: protocol.ResidentKeyRequirementRequired, RequireResidentKey: new(true), UserVerification: protocol.VerificationRequired,
		},
	})
}

// pace counts one of something against an hourly limit.
func (p *People) pace(who string, perHour int, what string) error {
	if !p.rates.Allow(what+who, perHour, time.Hour, time.Now()) {
		return fault.New("rate_limited", "this node allows %d %s an hour; try again later", perHour, what)
	}
	return nil
}

func digest(text string) identity.Hash { return sha256.Sum256([]byte(text)) }

// tally reads a counter, which is zero until it is first added to.
func tally(r store.Reader, key string) (int, error) { return store.OrZero(store.Load[int](r, key)) }

func addTo(tx *store.Tx, key string, more int) error {
	n, err := tally(tx, key)
	if err != nil {
		return err
	}
	return tx.Save(key, n+more)
}

func notFound(what string) error {
	return fault.New("not_found", "there is no such %s", what)
}
