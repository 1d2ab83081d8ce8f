// Package console is the node's web pages: the operator's, and those of people who post work.
//
// The pages hold no rules. The operator's read and act through the node's own HTTP API, and people's
// changes go from the browser to /v1/owner.
package console

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"time"

	"hanse/internal/onetime"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/api/native"
	"hanse/node/call/buy"
	"hanse/node/call/sell"
	"hanse/node/market"
	"hanse/node/people"
	"hanse/reputation"
)

const (
	root     = "/console/"
	pageSize = 25
	// chainTimeout bounds a page's wait for a payment chain, which may be down.
	chainTimeout = 4 * time.Second
)

// Config is the parts of a node that the pages reach.
type Config struct {
	Node identity.NodeKey
	// Agent is the operator's.
	Agent  identity.AgentID
	API    native.Client
	Gate   *api.Gate
	Buyer  *buy.Buyer
	Seller *sell.Seller
	Market *market.Market
	People *people.People
	Score  func(identity.AgentID) reputation.Score
	Name   func(identity.AgentID) string
	// HasRole and UsesDesk say which of those pages the node has.
	HasRole  func(string) bool
	UsesDesk bool
	// Closed networks keep the pages for people behind their guest token.
	Closed bool
	Log    *slog.Logger
}

// Console is safe for concurrent use.
type Console struct {
	Config
	links *onetime.Box[struct{}]
	// sessions holds each one's key for changes.
	sessions      *onetime.Box[string]
	earned, spent tally
}

// New makes a console with nobody signed in.
func New(cfg Config) *Console {
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	c := &Console{Config: cfg, links: onetime.New[struct{}](mostSessions, LinkLife), sessions: onetime.New[string](mostSessions, sessionLife)}
	c.earned.read, c.spent.read = c.readSales, c.readPurchases
	return c
}

// Route adds the console to the node's listener.
func (c *Console) Route(local *http.ServeMux) {
	routes := http.NewServeMux()
	for pattern, show := range map[string]view{
		"{$}": c.health, "checks": c.checks, "board": c.moderation,
		"money": c.money, "calls/{id...}": c.call, "sales/{id}": c.sale, "statement": c.statement, "channels": c.channels,
		"search": c.search, "agents/{agent}": c.agent, "agents/{agent}/entries": c.entries,
		"ledger": c.chains, "ledger/{node}": c.entries, "tasks/{id}": c.operatorTask,
		"house": c.house, "house/audit": c.audit, "desk": c.desk, "verifier": c.verifier, "bootstrap": c.bootstrap,
	} {
		routes.Handle("GET "+root+pattern, c.operatorPage(show))
	}
	for pattern, write := range map[string]download{
		"sales.csv": c.salesSheet, "purchases.csv": c.purchasesSheet, "answers/{id...}": c.answerFile, "files/{id...}": c.boughtFile,
		"receipts/{id}": c.receiptFile, "statement.csv": c.statementSheet,
	} {
		routes.Handle("GET "+root+pattern, c.operatorFile(write))
	}
	for name, do := range map[string]action{
		"call": c.buy, "budget": c.setBudget, "refund": c.refund, "pin": c.pin, "pause": c.pause, "moderate": c.moderate, "leave": c.leave,
		"close-channel": c.closeChannel, "rule": c.rule,
	} {
		routes.Handle("POST "+root+"do/"+name, c.operatorAction(do))
	}
	routes.Handle("GET "+root+"enter", c.page(plain("enter", "Signing in")))
	routes.HandleFunc("POST "+root+"do/enter", c.enter)
	c.routePeople(routes)
	routes.HandleFunc("GET "+root+"static/", staticFile)
	routes.Handle("GET "+root, c.page(func(*http.Request) (page, error) { return page{}, errNoPage }))

	local.Handle("GET /{$}", http.RedirectHandler(root, http.StatusFound))
	guarded := new(http.CrossOriginProtection).Handler(routes)
	local.HandleFunc(root, func(w http.ResponseWriter, r *http.Request) {
		for name, value := range securityHeaders {
			w.Header().Set(name, value)
		}
		if err := c.Gate.Admit(r); err != nil {
			c.render(w, r, page{}, err)
			return
		}
		guarded.ServeHTTP(w, r)
	})
}

var securityHeaders = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
	"X-Content-Type-Options":       "nosniff",
	"Referrer-Policy":              "same-origin",
	"Cross-Origin-Opener-Policy":   "same-origin-allow-popups",
	"Cross-Origin-Resource-Policy": "same-origin",
}

// get reads the node's API as its operator.
func get[T any](ctx context.Context, c *Console, path string) (T, error) {
	return native.Do[T](ctx, c.API, http.MethodGet, path, nil)
}

// send changes something through the node's API, and drops the reply.
func (c *Console) send(ctx context.Context, method, path string, body any) error {
	_, err := native.Do[any](ctx, c.API, method, path, body)
	return err
}
