package people

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"net/mail"
	"strings"
	"time"

	"github.com/go-webauthn/webauthn/webauthn"

	"hanse/internal/fault"
	"hanse/internal/lazy"
	"hanse/internal/store"
	"hanse/ledger/identity"
)

const (
	accountPrefix = "people/account/"
	emailPrefix   = "people/email/"
	accountsKey   = "people/accounts"
)

// Account is one person, as only this node knows them.
type Account struct {
	ID      string    `json:"id"`
	Email   string    `json:"email"`
	Created time.Time `json:"created"`
	// Epoch rises at a recovery, which ends every earlier session.
	Epoch       int          `json:"epoch"`
	Passkeys    []Passkey    `json:"passkeys"`
	Delegations []Delegation `json:"delegations"`
	// Recovery is the hash of the recovery code, or zero.
	Recovery       identity.Hash `json:"recovery,omitzero"`
	RecoveryIssued time.Time     `json:"recovery_issued,omitzero"`
	// Actions and LastAction are the head of the account's log.
	Actions    int64         `json:"actions"`
	LastAction identity.Hash `json:"last_action"`
}

// Passkey is a credential that can sign for an account.
type Passkey struct {
	Credential webauthn.Credential `json:"credential"`
	Added      time.Time           `json:"added"`
	Used       time.Time           `json:"used,omitzero"`
}

// ID names the passkey, as a browser does.
func (k Passkey) ID() string { return base64.RawURLEncoding.EncodeToString(k.Credential.ID) }

// WebAuthnID and the next three are an account as the WebAuthn library sees it.
func (a *Account) WebAuthnID() []byte          { return []byte(a.ID) }
func (a *Account) WebAuthnName() string        { return a.Email }
func (a *Account) WebAuthnDisplayName() string { return a.Email }

func (a *Account) WebAuthnCredentials() (credentials []webauthn.Credential) {
	for _, key := range a.Passkeys {
		credentials = append(credentials, key.Credential)
	}
	return credentials
}

var printable = lazy.Regexp(`^[[:graph:]]{3,254}$`)

// cleanEmail takes an address as people type or paste it.
func cleanEmail(typed string) (string, error) {
	address, err := mail.ParseAddress(strings.TrimPrefix(strings.TrimSpace(typed), "mailto:"))
	if err != nil || !printable.MatchString(address.Address) ||
		strings.ContainsAny(address.Address, `<>"(),;:\`) {
		return "", fault.New("bad_request", "write an e-mail address in ASCII, such as name@example.org")
	}
	return strings.ToLower(address.Address), nil
}

func loadAccount(r store.Reader, id string) (*Account, error) {
	return store.Load[*Account](r, accountPrefix+id)
}

// loadCurrent fails for an account that was recovered or deleted after the epoch.
func loadCurrent(r store.Reader, id string, epoch int) (*Account, error) {
	a, err := loadAccount(r, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && a.Epoch != epoch {
		return nil, ErrSignedOut
	}
	return a, err
}

func accountOf(r store.Reader, email string) (*Account, error) {
	id, err := r.Get(emailPrefix + email)
	if err != nil {
		return nil, err
	}
	return loadAccount(r, string(id))
}

// create returns the address's account if it has one by now.
func (p *People) create(tx *store.Tx, email string) (*Account, error) {
	if known, err := accountOf(tx, email); !errors.Is(err, store.ErrNotFound) {
		return known, err
	}
	if n, err := tally(tx, accountsKey); err != nil {
		return nil, err
	} else if n >= p.MaxAccounts {
		return nil, fault.New("forbidden", "this node takes no new accounts; its operator can raise console.max_accounts")
	}
	a := &Account{ID: "ow_" + strings.ToLower(rand.Text()), Email: email, Created: time.Now().UTC()}
	tx.Set(emailPrefix+email, []byte(a.ID))
	return a, errors.Join(addTo(tx, accountsKey, 1), tx.Save(accountPrefix+a.ID, a))
}

// change updates an account, unless it has been recovered since seen was read.
func (p *People) change(seen *Account, apply func(*store.Tx, *Account) error) error {
	return p.Store.Update(func(tx *store.Tx) error {
		a, err := loadCurrent(tx, seen.ID, seen.Epoch)
		if err != nil {
			return err
		}
		if err := apply(tx, a); err != nil {
			return err
		}
		return tx.Save(accountPrefix+a.ID, a)
	})
}

// Accounts counts the node's accounts.
func (p *People) Accounts() (int, error) { return tally(p.Store, accountsKey) }
