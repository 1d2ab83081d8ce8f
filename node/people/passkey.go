package people

import (
	"bytes"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/go-webauthn/webauthn/protocol"
	"github.com/go-webauthn/webauthn/webauthn"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/identity"
)

const (
	maxPasskeys = 10
	// maxAnswer bounds a new credential or an assertion. A longer one is cut, and so fails to parse.
	maxAnswer = 8 << 10
)

// enrolment is a passkey on its way into an account.
type enrolment struct {
	account  *Account
	ceremony webauthn.SessionData
	// signed is false for a first passkey, which a session alone may add.
	signed bool
	// link and recovery, the hash of a code, let this passkey replace the others.
	link     string
	recovery identity.Hash
}

func refused(why string) error {
	return fault.New("assertion_refused", "the passkey's answer was refused: %s", why)
}

var (
	errUnarmed  = refused("it was used before, or its time ran out")
	errUnsigned = fault.New("assertion_required", "a session can only read; this change needs a passkey's signature")
)

// BeginFirstPasskey is the one change that a session can make alone.
func (p *People) BeginFirstPasskey(s *Session) (*protocol.CredentialCreation, error) {
	if len(s.Passkeys) > 0 {
		return nil, errUnsigned
	}
	return p.beginEnrolment(enrolment{account: s.Account})
}

// BeginPasskey adds a passkey on the word of another.
func (p *People) BeginPasskey(act Act) (*protocol.CredentialCreation, error) {
	held := webauthn.Credentials(act.account.WebAuthnCredentials())
	return p.beginEnrolment(enrolment{account: act.account, signed: true}, webauthn.WithExclusions(held.CredentialDescriptors()))
}

func (p *People) beginEnrolment(e enrolment, options ...webauthn.RegistrationOption) (*protocol.CredentialCreation, error) {
	if p.noPasskeys != nil {
		return nil, p.noPasskeys
	}
	if err := p.pace(e.account.ID, actionsPerHour, "changes for each account"); err != nil {
		return nil, err
	}
	creation, ceremony, err := p.relyingParty.BeginRegistration(e.account, options...)
	if err == nil {
		e.ceremony = *ceremony
		p.enrolments.Put(ceremony.Challenge, e)
	}
	return creation, err
}

// finishEnrolment checks a browser's new credential against the ceremony that it answers.
func (p *People) finishEnrolment(answer []byte) (e enrolment, key Passkey, err error) {
	parsed, err := protocol.ParseCredentialCreationResponseBytes(answer[:min(len(answer), maxAnswer)])
	if err != nil {
		return e, key, fault.New("bad_request", "the body is not a new WebAuthn credential")
	}
	e, ok := p.enrolments.Take(parsed.Response.CollectedClientData.Challenge)
	if !ok {
		return e, key, errUnarmed
	}
	credential, err := p.relyingParty.CreateCredential(e.account, e.ceremony, parsed)
	if err != nil {
		return e, key, refused(err.Error())
	}
	// No attestation is asked for, and its size is the sender's choice.
	credential.Attestation = webauthn.CredentialAttestation{}
	return e, Passkey{Credential: *credential, Added: time.Now().UTC()}, nil
}

// AddPasskey ends BeginFirstPasskey or BeginPasskey.
func (p *People) AddPasskey(s *Session, answer []byte) error {
	e, key, err := p.finishEnrolment(answer)
	if err != nil {
		return err
	}
	if e.account.ID != s.ID || e.link != "" {
		return errUnarmed
	}
	return p.change(e.account, func(_ *store.Tx, a *Account) error {
		switch {
		case !e.signed && len(a.Passkeys) > 0:
			return errUnsigned
		case a.passkey(key.Credential.ID) != nil:
			return fault.New("conflict", "the account has this passkey already")
		case len(a.Passkeys) >= maxPasskeys:
			return fault.New("conflict", "an account has at most %d passkeys; remove one first", maxPasskeys)
		}
		a.Passkeys = append(a.Passkeys, key)
		return nil
	})
}

// RemovePasskey keeps the last one, without which any session could add its own.
func (p *People) RemovePasskey(act Act, id string) error {
	return p.change(act.account, func(_ *store.Tx, a *Account) error {
		before := len(a.Passkeys)
		switch a.Passkeys = slices.DeleteFunc(a.Passkeys, func(k Passkey) bool { return k.ID() == id }); len(a.Passkeys) {
		case before:
			return notFound("passkey")
		case 0:
			return fault.New("conflict", "this is the account's only passkey; add another first")
		}
		return nil
	})
}

func (a *Account) passkey(id []byte) *Passkey {
	if i := slices.IndexFunc(a.Passkeys, func(k Passkey) bool { return bytes.Equal(k.Credential.ID, id) }); i >= 0 {
		return &a.Passkeys[i]
	}
	return nil
}

// signedWith takes the outcome of checking an assertion, and notes the passkey's use.
func (a *Account) signedWith(credential *webauthn.Credential, invalid error) error {
	switch {
	case invalid != nil:
		return refused(invalid.Error())
	case credential.Authenticator.CloneWarning:
		return refused("its counter has not risen, so the passkey may have been copied")
	}
	key := a.passkey(credential.ID)
	key.Credential, key.Used = *credential, time.Now().UTC()
	return nil
}

// BeginLogin asks for any passkey of this node.
func (p *People) BeginLogin() (*protocol.CredentialAssertion, error) {
	if p.noPasskeys != nil {
		return nil, p.noPasskeys
	}
	request, ceremony, err := p.relyingParty.BeginDiscoverableLogin()
	if err == nil {
		p.logins.Put(ceremony.Challenge, *ceremony)
	}
	return request, err
}

// FinishLogin opens a session for the account whose passkey answered.
func (p *People) FinishLogin(answer []byte) (session *http.Cookie, err error) {
	parsed, err := readAssertion(answer)
	if err != nil {
		return nil, err
	}
	ceremony, ok := p.logins.Take(parsed.Response.CollectedClientData.Challenge)
	if !ok {
		return nil, errUnarmed
	}
	seen, err := loadAccount(p.Store, string(parsed.Response.UserHandle[:min(len(parsed.Response.UserHandle), 64)]))
	if errors.Is(err, store.ErrNotFound) {
		return nil, refused("it belongs to no account on this node")
	} else if err != nil {
		return nil, err
	}
	err = p.change(seen, func(tx *store.Tx, a *Account) error {
		err := a.signedWith(p.relyingParty.ValidateDiscoverableLogin(func(_, _ []byte) (webauthn.User, error) { return a, nil }, ceremony, parsed))
		if err == nil {
			err = p.pace(a.ID, actionsPerHour, "sign-ins for each account")
		}
		if err == nil {
			session, err = p.openSession(tx, a, ByPasskey)
		}
		return err
	})
	return session, err
}

func readAssertion(answer []byte) (*protocol.ParsedCredentialAssertionData, error) {
	parsed, err := protocol.ParseCredentialRequestResponseBytes(answer[:min(len(answer), maxAnswer)])
	if err != nil {
		return nil, refused("it is not a WebAuthn assertion")
	}
	return parsed, nil
}
