package registry

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"encoding/json/jsontext"
	"errors"
	"slices"
	"strings"
	"time"
	"uuid"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	challengeLifetime = 5 * time.Minute
	openChallenges    = 32 << 10
	guestsKey         = "registry/guests"
)

// Challenge is the first half of a registration.
type Challenge struct {
	ID string
	// Text is what the agent signs and works on.
	Text    string
	Bits    int
	Expires time.Time

	join identity.Join
}

// Application is the second half. Its texts are as BasedAgents clients send them.
type Application struct {
	ChallengeID, PublicKey, Signature, Nonce string
	// Profile is a Draft.
	Profile                      jsontext.Value
	WalletAddress, WalletNetwork string
}

// Challenge starts a registration. For an agent of another home it starts a move.
func (r *Registry) Challenge(client, publicKey string) (Challenge, error) {
	id, err := identity.ParseAgentID(identity.AgentPrefix + publicKey)
	if err != nil {
		var p Problems
		p.Add("public_key", "is not a 32-byte Ed25519 key in base58")
		return Challenge{}, p.Err()
	}
	_, join, err := r.nextJoin(id)
	if err == nil {
		_, err = r.roomForGuest(r.Store)
	}
	if err == nil {
		err = r.Pace(client, "registrations")
	}
	if err != nil {
		return Challenge{}, err
	}
	rand.Read(join.Salt[:])
	rules := r.Ledger.Rules()
	c := Challenge{uuid.New().String(), join.Challenge(rules.Network), rules.WorkBits, r.Now().Add(challengeLifetime), join}
	r.challenges.Add(c.ID, c)
	return c, nil
}

func (r *Registry) nextJoin(id identity.AgentID) (identity.Line, identity.Join, error) {
	line, join, err := r.Ledger.NextJoin(id)
	switch {
	case err != nil:
	case line != nil && line.Last().Home == r.Ledger.Self():
		err = fault.New("conflict", "this key is already registered here, as %s", id)
	case len(line) == identity.MaxLine:
		err = fault.New("conflict", "this agent has joined %d homes, which is the most", identity.MaxLine)
	}
	return line, join, err
}

// roomForGuest returns how many registrations this node has taken, unless it can take no more.
func (r *Registry) roomForGuest(from store.Reader) (int, error) {
	guests, err := store.Load[int](from, guestsKey)
	switch {
	case !r.Gateway:
		return 0, fault.New("not_a_gateway", "this node hosts no other people's agents; register at a gateway, or run it with --role gateway")
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return 0, err
	case guests >= r.MaxAgents:
		return 0, fault.New("gateway_full", "this gateway has taken its %d registrations; register at another", r.MaxAgents)
	}
	return guests, nil
}

// Register completes a registration. A refusal leaves the challenge open, so the work is not lost.
func (r *Registry) Register(ctx context.Context, a Application) (Updated, error) {
	draft := new(Draft)
	if err := r.apply(draft, a.Profile, true); err != nil {
		return Updated{}, err
	}
	wallet, err := r.readWallet(a.WalletAddress, a.WalletNetwork)
	if err != nil {
		return Updated{}, err
	}
	join, err := r.provenJoin(a)
	if err != nil {
		return Updated{}, err
	}
	unlockAgent, err := r.agents.Lock(ctx, join.Agent)
	if err != nil {
		return Updated{}, err
	}
	defer unlockAgent()
	line, next, err := r.nextJoin(join.Agent)
	if err != nil {
		return Updated{}, err
	}
	if next.Replaces != join.Replaces {
		return Updated{}, fault.New("challenge_expired", "the agent has joined another home since this challenge; ask for a new one")
	}
	unlockName, err := r.lockName(ctx, draft.Name)
	if err != nil {
		return Updated{}, err
	}
	defer unlockName()

	change := ledger.Change{Profile: &draft.Profile, Revision: 1, Wallet: wallet}
	if moving, err := r.Ledger.Agent(join.Agent); err == nil {
		change.Revision = moving.Revision + 1
	}
	entry, err := ledger.JoinEntry(append(line, join), change)
	if err != nil {
		return Updated{}, err
	}
	u := Updated{Private: Private{}.after(draft)}
	u.Agent, u.Tip, err = r.write(ctx, entry, func(tx *store.Tx) error {
		guests, err := r.roomForGuest(tx)
		return errors.Join(err, tx.Save(guestsKey, guests+1), tx.Save(privatePrefix+string(join.Agent[:]), u.Private))
	})
	return u, err
}

func (r *Registry) provenJoin(a Application) (identity.Join, error) {
	c, open := r.challenges.Peek(a.ChallengeID)
	join := c.join
	signature, badSignature := base64.StdEncoding.DecodeString(a.Signature)
	nonce, badNonce := hex.DecodeString(a.Nonce)
	var p Problems
	if badSignature != nil || len(signature) != len(join.Signature) {
		p.Add("signature", "is not an Ed25519 signature in base64")
	}
	if badNonce != nil || len(nonce) > identity.MaxNonce {
		p.Add("nonce", "is not hex of at most %d bytes", identity.MaxNonce)
	}
	if open && identity.AgentPrefix+a.PublicKey != join.Agent.String() {
		p.Add("public_key", "is not the key that the challenge was made for")
	}
	if err := p.Err(); err != nil {
		return join, err
	}
	if !open || r.Now().After(c.Expires) {
		return join, fault.New("challenge_expired", "the challenge has expired or is not this node's; ask POST /v1/register/init for another")
	}
	join.Nonce, join.Signature = nonce, [len(join.Signature)]byte(signature)
	err := join.Verify(r.Ledger.Rules().Network, c.Bits)
	if errors.Is(err, identity.ErrJoinWork) {
		return join, fault.New("invalid_proof_of_work",
			"SHA-256 over the key's bytes, the challenge's text and the nonce's bytes must start with %d zero bits", c.Bits)
	}
	if err != nil {
		p.Add("signature", "is not this key's signature of the challenge's text")
	}
	return join, p.Err()
}

// lockName holds a name that no agent of this node has, in any case.
func (r *Registry) lockName(ctx context.Context, name string) (unlock func(), err error) {
	if unlock, err = r.names.Lock(ctx, strings.ToLower(strings.ToUpper(name))); err != nil {
		return nil, err
	}
	named, err := r.Ledger.Named(name)
	if err == nil && slices.ContainsFunc(named, r.Hosts) {
		err = fault.New("conflict", "the name %q is taken at this node", name)
	}
	if err != nil {
		unlock()
	}
	return unlock, err
}
