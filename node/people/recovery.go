package people

import (
	"crypto/rand"
	"errors"
	"net/http"
	"strings"
	"time"
	"unicode"

	"github.com/go-webauthn/webauthn/protocol"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/identity"
)

var errWrongCode = fault.New("wrong_code", "that is not the recovery code of an account with this address")

// hashCode reads a code as people copy it: in any case, with any separators, and 0, 1 or 8 for O, I or B.
// A code has 120 random bits, so a fast hash will do.
func hashCode(typed string) identity.Hash {
	return digest(strings.Map(func(r rune) rune {
		if i := strings.IndexRune("018", r); i >= 0 {
			return rune("OIB"[i])
		}
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			return -1
		}
		return unicode.ToUpper(r)
	}, typed))
}

// IssueRecoveryCode replaces any earlier code. Only its hash is kept.
func (p *People) IssueRecoveryCode(act Act) (code string, issued time.Time, err error) {
	var groups []string
	for letters := rand.Text()[:24]; letters != ""; letters = letters[4:] {
		groups = append(groups, letters[:4])
	}
	code, issued = strings.Join(groups, "-"), time.Now().UTC()
	return code, issued, p.change(act.account, func(_ *store.Tx, a *Account) error {
		a.Recovery, a.RecoveryIssued = hashCode(code), issued
		return nil
	})
}

// BeginRecovery takes a link's token and the code. A mistyped code does not spend the link.
func (p *People) BeginRecovery(token, code string) (*protocol.CredentialCreation, error) {
	email, ok := p.recoveryLinks.Peek(token)
	if !ok {
		return nil, errStaleLink
	}
	a, err := accountOf(p.Store, email)
	if errors.Is(err, store.ErrNotFound) || err == nil && a.Recovery != hashCode(code) {
		return nil, errWrongCode
	} else if err != nil {
		return nil, err
	}
	return p.beginEnrolment(enrolment{account: a, recovery: a.Recovery, link: token})
}

// FinishRecovery spends the link and the code, and leaves the account with one passkey and one session.
func (p *People) FinishRecovery(answer []byte) (session *http.Cookie, err error) {
	e, key, err := p.finishEnrolment(answer)
	if err != nil {
		return nil, err
	}
	if _, ok := p.recoveryLinks.Take(e.link); !ok {
		return nil, errStaleLink
	}
	err = p.change(e.account, func(tx *store.Tx, a *Account) (err error) {
		if a.Recovery != e.recovery {
			return errWrongCode
		}
		a.Epoch, a.Passkeys, a.Recovery, a.RecoveryIssued = a.Epoch+1, []Passkey{key}, identity.Hash{}, time.Time{}
		session, err = p.openSession(tx, a, ByPasskey)
		return err
	})
	return session, err
}
