// Package tokens keeps the buying tokens. Each lets a program or an assistant spend within a budget of
// its own, and do nothing else.
package tokens

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
	"time"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/lazy"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/node/call"
)

const (
	// Prefix starts every secret. The token's name follows, and then an underscore.
	Prefix = "hanse_"
	// Assistant is the token that every node has, for `hanse mcp`.
	Assistant = "mcp"

	recordPrefix = "token/"
)

// Default is a new token's budget.
var Default = escrow.Limits{PerCall: money.USD / 2, PerDay: 2 * money.USD}

var nameForm = lazy.Regexp(`^[a-z0-9][a-z0-9-]{0,39}$`)

// Standing is what is both stored and shown of a token.
type Standing struct {
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	Revoked time.Time `json:"revoked,omitzero"`
	// Suspended is set by a restore, which cannot know whether the token was revoked later. It does nothing until it is resumed.
	Suspended bool `json:"suspended,omitzero"`
	// Outside lets it call URLs outside the network, and Works claim and deliver tasks as the operator's agent.
	Outside bool `json:"outside"`
	Works   bool `json:"work,omitzero"`
}

// record is kept after a revocation, because the name goes on owning its calls.
type record struct {
	Standing
	Hash []byte `json:"secret_sha256,omitzero"`
}

// Token is how a token stands.
type Token struct {
	Standing
	escrow.Budget
	// Secret is shown once, when it is made.
	Secret string `json:"secret,omitempty"`
}

// Limits changes those that it holds.
type Limits struct {
	PerCall *money.Amount `json:"per_call_atomic,omitzero"`
	PerDay  *money.Amount `json:"per_day_atomic,omitzero"`
	Outside *bool         `json:"outside,omitzero"`
	Works   *bool         `json:"work,omitzero"`
}

// Tokens is safe for concurrent use.
type Tokens struct {
	store    *store.Store
	operator string
}

// Open makes the Assistant's token on a first start.
func Open(db *store.Store, operatorToken string) (*Tokens, error) {
	return &Tokens{db, operatorToken}, db.Update(func(tx *store.Tx) error {
		if _, err := tx.Get(recordPrefix + Assistant); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		return errors.Join(
			tx.Save(recordPrefix+Assistant, record{Name: Assistant, Created: time.Now().UTC()}),
			escrow.SetLimits(tx, Assistant, &Default.PerCall, &Default.PerDay))
	})
}

// Borrow derives a secret for a token from the operator's, for a process that can read the node's folder.
func Borrow(operatorToken, name string) string {
	mac := hmac.New(sha256.New, []byte(operatorToken))
	mac.Write([]byte("hanse/buying-token/" + name))
	return Prefix + name + "_" + hex.EncodeToString(mac.Sum(nil))
}

func hashOf(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

// Authenticate returns the account that a secret opens.
func (t *Tokens) Authenticate(secret string) (call.Account, error) {
	name, _, _ := strings.Cut(strings.TrimPrefix(secret, Prefix), "_")
	r, err := load(t.store, name)
	borrowed := hmac.Equal([]byte(secret), []byte(Borrow(t.operator, name)))
	switch {
	case err != nil && !fault.Is(err, "not_found"):
		return "", err
	case err != nil && borrowed:
		return "", fault.New("unauthorized", "%v", err)
	case !borrowed && !hmac.Equal(hashOf(secret), r.Hash):
		return "", fault.New("unauthorized", "that is no buying token of this node")
	case !r.Revoked.IsZero():
		return "", fault.New("revoked", "the node's operator has revoked the token %s", name)
	case r.Suspended:
		return "", fault.New("token_suspended", "the node was restored from an older state, so the token %s waits for its operator to run `hanse token resume %[1]s`", name)
	}
	return call.Account(name), nil
}

// MayCallURLs refuses a token that the operator has not let buy outside the network.
func MayCallURLs(db store.Reader, account call.Account) error {
	r, err := load(db, string(account))
	if err == nil && !r.Outside {
		return fault.New("forbidden", "this token may not call a URL; the node's operator can allow that with `hanse token set %s --outside`", r.Name)
	}
	return err
}

func load(db store.Reader, name string) (r record, err error) {
	err = store.ErrNotFound
	if nameForm.MatchString(name) {
		r, err = store.Load[record](db, recordPrefix+name)
	}
	if errors.Is(err, store.ErrNotFound) {
		err = fault.New("not_found", "this node has no token named %.50q; `hanse token list` shows them", name)
	}
	return r, err
}

func (r record) token(db store.Reader) (Token, error) {
	budget, err := escrow.LoadBudget(db, r.Name)
	return Token{Standing: r.Standing, Budget: budget}, err
}

// change stores a token and its limits in one commit. edit is told if there is no such token.
func (t *Tokens) change(name string, limits Limits, edit func(r *record, missing error) error) (token Token, err error) {
	err = t.store.Update(func(tx *store.Tx) error {
		r, missing := load(tx, name)
		if missing != nil && !fault.Is(missing, "not_found") {
			return missing
		}
		if err := edit(&r, missing); err != nil {
			return err
		}
		r.Outside = *cmp.Or(limits.Outside, &r.Outside)
		r.Works = *cmp.Or(limits.Works, &r.Works)
		if err := errors.Join(tx.Save(recordPrefix+name, r), escrow.SetLimits(tx, name, limits.PerCall, limits.PerDay)); err != nil {
			return err
		}
		token, err = r.token(tx)
		return err
	})
	return token, err
}

// Create makes a token. A revoked name gets a new secret, and keeps its calls and what it has spent.
func (t *Tokens) Create(name string, limits Limits) (Token, error) {
	if !nameForm.MatchString(name) {
		return Token{}, fault.New("bad_request", "a token's name is 1 to 40 lower-case letters, digits or hyphens")
	}
	limits.PerDay = cmp.Or(limits.PerDay, &Default.PerDay)
	limits.PerCall = cmp.Or(limits.PerCall, new(min(Default.PerCall, *limits.PerDay)))
	secret := Prefix + name + "_" + strings.ToLower(rand.Text())
	token, err := t.change(name, limits, func(r *record, missing error) error {
		if missing == nil && r.Revoked.IsZero() {
			return fault.New("token_exists", "there is a token named %s; change it with `hanse token set`, or revoke it first for a new secret", name)
		}
		*r = record{Name: name, Hash: hashOf(secret), Created: time.Now().UTC()}
		return nil
	})
	token.Secret = secret
	return token, err
}

// Set changes a token's budget.
func (t *Tokens) Set(name string, limits Limits) (Token, error) {
	return t.change(name, limits, checkLive)
}

// checkLive refuses a token that is revoked or missing.
func checkLive(r *record, missing error) error {
	if !r.Revoked.IsZero() {
		return fault.New("conflict", "%s is revoked; `hanse token create %[1]s` makes it anew", r.Name)
	}
	return missing
}

// Revoke also empties the budget, which stops a request that is already under way from signing.
func (t *Tokens) Revoke(name string) (Token, error) {
	return t.change(name, Limits{PerCall: new(money.Amount), PerDay: new(money.Amount)}, func(r *record, missing error) error {
		if r.Revoked.IsZero() {
			r.Revoked, r.Suspended = time.Now().UTC(), false
		}
		return missing
	})
}

// SuspendAll is for a store that is older than what the node has done.
func SuspendAll(db *store.Store) error {
	names, err := store.Keys(db, recordPrefix)
	if err != nil {
		return err
	}
	return work.InBatches(db.Update, 1000, names, func(tx *store.Tx, name string) error {
		r, err := load(tx, name)
		r.Suspended = r.Revoked.IsZero()
		return errors.Join(err, tx.Save(recordPrefix+name, r))
	})
}

// Resume lets a suspended token work again, with the secret that it had.
func (t *Tokens) Resume(name string) (Token, error) {
	return t.change(name, Limits{}, func(r *record, missing error) error {
		r.Suspended = false
		return checkLive(r, missing)
	})
}

// List returns all tokens, by name.
func (t *Tokens) List() (all []Token, err error) {
	err = t.store.View(func(db store.Reader) error {
		records, err := store.LoadAll[record](db, recordPrefix)
		for _, r := range records {
			token, unreadable := r.token(db)
			all, err = append(all, token), errors.Join(err, unreadable)
		}
		return err
	})
	return all, err
}
