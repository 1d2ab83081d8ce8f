package people

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"slices"
	"time"

	"github.com/go-webauthn/webauthn/protocol"
	"github.com/go-webauthn/webauthn/webauthn"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/market"
)

const (
	actionPrefix   = "people/action/"
	actionsPerHour = 120
	maxPath        = 1500
)

// Request is all of an HTTP request that can change what it does.
type Request struct {
	Method string        `json:"method"`
	Path   string        `json:"path"`
	Body   identity.Hash `json:"body_sha256"`
	// Payment is the hash of the payment header, or of nothing.
	Payment identity.Hash `json:"payment_sha256"`
}

// Action is what a passkey signs. The challenge is the SHA-256 of its canonical JSON.
type Action struct {
	Request
	Version int              `json:"version"`
	Node    identity.NodeKey `json:"node"`
	Owner   string           `json:"owner"`
	Nonce   string           `json:"nonce"`
}

type armed struct {
	action    Action
	challenge identity.Hash
	ceremony  webauthn.SessionData
}

// Act is leave to do one request for an account. Only Authorize makes one.
type Act struct {
	account *Account
	entry   Logged
}

// Poster is the account in the task market.
func (a Act) Poster() market.Actor { return market.Human(a.account.ID) }

// Logged is one entry of an account's hash chain of signed actions.
type Logged struct {
	Sequence int64     `json:"sequence"`
	Time     time.Time `json:"time"`
	Action   Action    `json:"action"`
	// These four are the assertion.
	Credential        []byte `json:"credential_id"`
	AuthenticatorData []byte `json:"authenticator_data"`
	ClientData        []byte `json:"client_data_json"`
	Signature         []byte `json:"signature"`
	// Hash is the SHA-256 of Previous, the action's challenge and Signature.
	Previous identity.Hash `json:"previous_hash"`
	Hash     identity.Hash `json:"hash"`

	// Outcome is added once the change has been tried, and is not under the hash.
	Outcome Outcome `json:"outcome,omitzero"`
}

// Outcome is what came of a signed action.
type Outcome struct {
	// Status is done, refused, or unknown where the task's host may yet do it.
	Status string `json:"status"`
	Error  string `json:"error,omitzero"`
	Task   string `json:"task_id,omitzero"`
}

func actionKey(account string, sequence int64) string {
	return actionPrefix + account + "/" + store.Descending(sequence)
}

// Arm makes a challenge that one assertion can answer, for one request. It also returns the action as hashed.
func (p *People) Arm(s *Session, request Request) (*protocol.CredentialAssertion, string, error) {
	switch {
	case p.noPasskeys != nil:
		return nil, "", p.noPasskeys
	case len(s.Passkeys) == 0:
		return nil, "", fault.New("conflict", "the account has no passkey yet; register one first")
	case len(request.Method)+len(request.Path) > maxPath:
		return nil, "", fault.New("bad_request", "the path is too long")
	}
	if err := p.pace(s.ID, actionsPerHour, "changes for each account"); err != nil {
		return nil, "", err
	}
	action := Action{Request: request, Version: 1, Node: p.Node, Owner: s.ID, Nonce: rand.Text()}
	text, err := json.Marshal(action)
	if err != nil {
		return nil, "", fault.New("bad_request", "the action is not UTF-8")
	}
	if err := (*jsontext.Value)(&text).Canonicalize(); err != nil {
		return nil, "", err
	}
	challenge := sha256.Sum256(text)
	options, ceremony, err := p.relyingParty.BeginLogin(s.Account, webauthn.WithChallenge(challenge[:]))
	if err == nil {
		p.actions.Put(ceremony.Challenge, armed{action, challenge, *ceremony})
	}
	return options, string(text), err
}

// Authorize spends an assertion on the request that it came with, and logs the action before it is done.
func (p *People) Authorize(s *Session, request Request, assertion []byte) (act Act, err error) {
	if len(assertion) == 0 {
		return act, errUnsigned
	}
	parsed, err := readAssertion(assertion)
	if err != nil {
		return act, err
	}
	asked, ok := p.actions.Take(parsed.Response.CollectedClientData.Challenge)
	switch {
	case !ok:
		return act, errUnarmed
	case asked.action.Owner != s.ID || asked.action.Request != request:
		return act, refused("it signs another action")
	}
	err = p.change(s.Account, func(tx *store.Tx, a *Account) error {
		if err := a.signedWith(p.relyingParty.ValidateLogin(a, asked.ceremony, parsed)); err != nil {
			return err
		}
		raw := parsed.Raw.AssertionResponse
		entry := Logged{
			Sequence: a.Actions + 1, Time: time.Now().UTC(), Action: asked.action, Previous: a.LastAction,
			Credential: parsed.RawID, AuthenticatorData: raw.AuthenticatorData, ClientData: raw.ClientDataJSON, Signature: raw.Signature,
			Hash: sha256.Sum256(slices.Concat(a.LastAction[:], asked.challenge[:], []byte(raw.Signature))),
		}
		a.Actions, a.LastAction = entry.Sequence, entry.Hash
		act = Act{a, entry}
		return tx.Save(actionKey(a.ID, entry.Sequence), entry)
	})
	if err != nil {
		return Act{}, err
	}
	return act, nil
}

// Conclude notes in the log what came of an act, and which task it was about, if any.
func (p *People) Conclude(act Act, task string, failure error) {
	entry := act.entry
	entry.Outcome = Outcome{Status: "done", Task: task}
	if failure != nil {
		refusal := fault.From(failure)
		entry.Outcome.Status, entry.Outcome.Error = "refused", refusal.Code
		if refusal.Charged || refusal.Code == "host_unreachable" {
			entry.Outcome.Status = "unknown"
		}
	}
	err := p.change(act.account, func(tx *store.Tx, a *Account) error { return tx.Save(actionKey(a.ID, entry.Sequence), entry) })
	if err != nil && !errors.Is(err, ErrSignedOut) {
		p.Log.Warn("cannot note the outcome of a signed action", "error", err)
	}
}

// Actions lists an account's signed actions, newest first. If before is not zero, they are those below it.
func (p *People) Actions(s *Session, before int64, limit int) ([]Logged, error) {
	prefix, from := actionPrefix+s.ID+"/", ""
	if before > 0 {
		from = actionKey(s.ID, before-1)
	}
	return loadPage[Logged](p.Store, prefix, from, limit)
}

func loadPage[T any](r store.Reader, prefix, from string, limit int) (page []T, err error) {
	err = r.Scan(prefix, from, func(_ string, value []byte) error {
		if len(page) == limit {
			return store.Stop
		}
		page = append(page, *new(T))
		return json.Unmarshal(value, &page[len(page)-1])
	})
	return page, err
}
