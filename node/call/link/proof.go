package link

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"hanse/internal/money"
	"hanse/internal/textfile"
)

const (
	proofPath     = "/.well-known/dexl-agent.json"
	maxProofBytes = 64 << 10
)

// ErrUnproven is in every error for an endpoint that has not shown its token.
var ErrUnproven = errors.New("the endpoint is not proven")

// ProofURL is where an endpoint's origin shows its token.
func ProofURL(endpoint string) string {
	origin, err := url.Parse(endpoint)
	if err != nil {
		return ""
	}
	return origin.Scheme + "://" + origin.Host + proofPath
}

// remote is a link to a URL that the manifest gives.
type remote interface {
	Link
	Quoter
}

// proven sends nothing to a guest's endpoint unless its origin has lately shown the token.
type proven struct {
	remote
	caller     caller
	url, token string
	every      time.Duration

	// mu is held through a fetch, so that callers share it.
	mu           sync.Mutex
	tried, shown time.Time
	problem      error
}

// Probe looks at the token again when that is due.
func (p *proven) Probe(ctx context.Context) error {
	if err := p.shownWithin(ctx, p.every); err != nil {
		return err
	}
	return p.remote.Probe(ctx)
}

// Run takes an older proof than Probe does, so that one slow fetch does not fail a call that is paid for.
func (p *proven) Run(ctx context.Context, job Job) (Reply, error) {
	if err := p.shownWithin(ctx, 2*p.every); err != nil {
		return Reply{}, err
	}
	return p.remote.Run(ctx, job)
}

func (p *proven) Quote(ctx context.Context, job Job) (money.Amount, error) {
	if err := p.shownWithin(ctx, 2*p.every); err != nil {
		return 0, err
	}
	return p.remote.Quote(ctx, job)
}

// shownWithin remembers a failure for a while: the origin may no longer be the guest's.
func (p *proven) shownWithin(ctx context.Context, age time.Duration) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case time.Since(p.shown) < age:
		return nil
	case p.problem != nil && time.Since(p.tried) < min(p.every, 30*time.Second):
		return p.problem
	}
	// The answer is everyone's, so one caller's leaving must not decide it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	err := p.fetch(ctx)
	p.tried, p.problem = time.Now(), nil
	if err != nil {
		p.problem = fmt.Errorf("%w: %s: %w", ErrUnproven, p.url, err)
	} else {
		p.shown = p.tried
	}
	return p.problem
}

func (p *proven) fetch(ctx context.Context) error {
	response, err := p.caller.send(ctx, http.MethodGet, p.url, http.Header{"Accept": {jsonType}}, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("it answered HTTP %d, and no redirect is followed", response.StatusCode)
	}
	text, err := textfile.ReadFrom(response.Body, "the file", maxProofBytes)
	if err != nil {
		return err
	}
	var file struct {
		Tokens any `json:"agent_verification"`
	}
	if json.Unmarshal(text, &file) != nil {
		return errors.New("it is not a JSON object")
	}
	several, _ := file.Tokens.([]any)
	if !slices.Contains(append(several, file.Tokens), any(p.token)) {
		return errors.New(`its "agent_verification" is not this agent's endpoint token`)
	}
	return nil
}
