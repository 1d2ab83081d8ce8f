package gateway

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json/jsontext"
	"net/http"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/call/link"
	"hanse/node/publish"
)

// openConsent is a manifest challenge. Its owner's lock guards move.
type openConsent struct {
	identity.Consent
	// move is the join that the owner has been asked to sign.
	move *identity.Join
}

// ManifestChallenge is the nonce and times that a wallet signs with a manifest's digest.
type ManifestChallenge struct {
	Nonce, Template string
	Issued, Expires time.Time
}

// ChallengeManifest starts a registration.
func (g *Gateway) ChallengeManifest(client string, owner common.Address) (ManifestChallenge, error) {
	if err := g.admit(client, "manifest challenges"); err != nil {
		return ManifestChallenge{}, err
	}
	c := identity.Consent{Owner: owner, Home: g.cfg.Ledger.Self(), Issued: time.Now().UTC().Truncate(time.Millisecond)}
	rand.Read(c.Salt[:])
	g.consents.Put(c.Nonce(g.network), &openConsent{Consent: c})
	return ManifestChallenge{c.Nonce(g.network), c.Text(g.network, owner.Hex(), "<digest>"), c.Issued, c.Issued.Add(identity.ConsentLifetime)}, nil
}

// Application asks for a new agent, or for a change to the owner's agent of that name. DexL has its first
// three members. Signatures are in hex.
type Application struct {
	Manifest  jsontext.Value `json:"manifest"`
	Signature string         `json:"signature"`
	Nonce     string         `json:"signature_nonce"`
	// Agent names an agent of another home, which MoveSignature brings here.
	Agent         identity.AgentID `json:"agent_id,omitzero"`
	MoveSignature string           `json:"move_signature,omitempty"`
	// Payout is empty for the owner's wallet.
	Payout          string `json:"payout,omitempty"`
	PayoutSignature string `json:"payout_signature,omitempty"`
	NewSecret       bool   `json:"new_service_secret,omitzero"`
}

// Registered is an agent that was taken in.
type Registered struct {
	Agent
	Secret, Token string
	Warnings      []string
}

// Register stores an application until its endpoint is proven. A refusal leaves the nonce open.
func (g *Gateway) Register(ctx context.Context, client string, owner common.Address, a Application) (Registered, error) {
	if err := g.admit(client, "registrations"); err != nil {
		return Registered{}, err
	}
	m, err := publish.Check(a.Manifest, manifest.Options{Reach: g.cfg.Guard.Check, Operator: owner, JSONOnly: true, Listed: true})
	if err != nil {
		return Registered{}, err
	}
	unlock, err := g.owners.Lock(ctx, owner)
	if err != nil {
		return Registered{}, err
	}
	defer unlock()
	open, err := g.consented(owner, m, a)
	if err != nil {
		return Registered{}, err
	}
	join, err := g.joinFor(ctx, open, m, a)
	if err != nil {
		return Registered{}, err
	}
	guest := publish.Guest{Agent: join.Agent, Manifest: m.Raw, Consent: open.Consent, Payout: a.Payout, PayoutSignature: common.FromHex(a.PayoutSignature)}
	guest.Consent.Signature, guest.Secret = common.FromHex(a.Signature), link.NewSecret()
	if m.Endpoint.URL != "" {
		guest.Token = "dexlep_" + hex.EncodeToString(g.derive("endpoint", owner, link.ProofURL(m.Endpoint.URL))[:20])
	}
	live, _, active := g.cfg.Publisher.Guest(guest.Agent)
	if active && !a.NewSecret {
		guest.Secret = live.Secret
	}
	draft, warnings, err := g.cfg.Publisher.Vet(ctx, guest, m)
	if err == nil {
		err = g.checkRoom(owner, guest.Agent)
	}
	if err == nil {
		err = g.savePending(application{Guest: guest, Name: m.Name, Join: join.Append(nil), Expires: time.Now().Add(pendingTime)})
	}
	if err != nil {
		return Registered{}, err
	}
	g.consents.Take(a.Nonce)

	result := Registered{Agent{ID: guest.Agent, Status: Pending, Draft: draft}, guest.Secret, guest.Token, warnings}
	// A websocket has no endpoint to prove, and an update at the same origin has proven it before.
	if guest.Token == "" || active && guest.Token == live.Token {
		if published, err := g.activate(ctx, guest.Agent); err != nil {
			result.Problem = g.told(err)
		} else {
			result.Status, result.Listed, result.Warnings = Active, published.Listed, append(result.Warnings, published.Warnings...)
		}
	}
	return result, nil
}

func (g *Gateway) consented(owner common.Address, m *manifest.Manifest, a Application) (*openConsent, error) {
	open, ok := g.consents.Peek(a.Nonce)
	if !ok || open.Owner != owner {
		return nil, errChallenge("manifest")
	}
	signed := open.Consent
	signed.Signature = common.FromHex(a.Signature)
	if !signed.Covers(g.network, m.Digest()) {
		refusal := fault.New("bad_signature",
			"that is not this wallet's signature for the manifest as it was sent, whose digest is %s; details.sign is the text to sign", m.Digest())
		refusal.Details = map[string]string{"sign": signed.Text(g.network, owner.Hex(), m.Digest().String())}
		return nil, refusal
	}
	return open, nil
}

// joinFor picks the agent that an application is for, and returns the join that has or would bring it here.
func (g *Gateway) joinFor(ctx context.Context, open *openConsent, m *manifest.Manifest, a Application) (identity.Join, error) {
	// A wallet and a name give one id at this gateway for good, so registering again keeps the reputation.
	first := identity.Join{Home: g.cfg.Ledger.Self(), Salt: [16]byte(g.derive("agent", open.Owner, strings.ToLower(m.Name)))}
	first.OwnedBy(open.Owner, g.network)
	id, named := a.Agent, a.Agent != identity.AgentID{}
	if !named {
		id = first.Agent
	}
	for held, name := range g.namesOf(open.Owner) {
		switch same := strings.EqualFold(name, m.Name); {
		case same && !named:
			id = held
		case named && same != (held == id):
			return first, fault.New("name_taken", "this wallet's agent %s is named %q here, and an agent keeps its name", held, name)
		}
	}
	if standing, _ := g.cfg.Ledger.Standing(id); named && (!standing.Known() || standing.Home() != first.Home) {
		g.cfg.FetchAgent(ctx, id)
	}
	line, move, err := g.cfg.Ledger.NextJoin(id)
	if err != nil || line == nil && id == first.Agent {
		return first, err
	}
	if line == nil {
		return first, errNoAgent(id.String())
	}
	switch owner, owned := line.Owner(g.network); {
	case !owned || owner != open.Owner:
		return first, fault.New("forbidden", "%s does not belong to this wallet", id)
	case line.Last().Home == first.Home:
		return *line.Last(), nil
	case len(line) == identity.MaxLine:
		return first, fault.New("conflict", "this agent has joined %d homes, which is the most", identity.MaxLine)
	}
	// The old home's chain grows, so the join that was offered is kept until it is signed.
	if open.move == nil || open.move.Replaces != move.Replaces {
		open.move = &move
	}
	move = *open.move
	if !move.MovedBy(open.Owner, g.network, common.FromHex(a.MoveSignature)) {
		refusal := fault.New("move_signature_needed",
			"%s lives at the node %s; to move it here, have its wallet sign details.sign (personal_sign), and send this again with that as move_signature", id, line.Last().Home)
		refusal.Details = map[string]string{"sign": move.MoveText(g.network)}
		return first, refusal
	}
	return move, nil
}

// told is what a stranger may hear of an error.
func (g *Gateway) told(err error) string {
	if known := fault.From(err); known.Status != http.StatusInternalServerError {
		return known.Message
	}
	g.cfg.Log.Error("cannot take in a guest", "error", err)
	return "the gateway failed; its log says why"
}
