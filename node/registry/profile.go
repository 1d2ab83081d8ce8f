package registry

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"net/mail"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	privatePrefix = "registry/private/"
	maxName       = 100
	maxURL        = 500
	// maxProfile bounds a whole profile's JSON, which every node keeps.
	maxProfile = 32 << 10
	sealWait   = 30 * time.Second
)

// Draft is a profile as its agent writes it. Only the embedded part enters the ledger.
type Draft struct {
	ledger.Profile
	WebhookURL   string `json:"webhook_url,omitzero"`
	ContactEmail string `json:"contact_email,omitzero"`
}

// Private is what only an agent's home knows of it.
type Private struct {
	WebhookURL string `json:"webhook_url,omitzero"`
	// WebhookSecret is the HMAC key, as the very text that the agent was shown.
	WebhookSecret string `json:"webhook_secret,omitzero"`
	ContactEmail  string `json:"contact_email,omitzero"`
}

// ReadPrivate returns the zero value for an agent that has told this node nothing.
func ReadPrivate(from store.Reader, id identity.AgentID) (Private, error) {
	return store.OrZero(store.Recall[Private](from, privatePrefix+string(id[:])))
}

// WithWebhooks lists the agents that gave this node a webhook.
func (r *Registry) WithWebhooks() (ids []identity.AgentID, err error) {
	err = r.Store.Scan(privatePrefix, "", func(key string, value []byte) error {
		var private Private
		err := json.Unmarshal(value, &private)
		if private.WebhookURL != "" {
			ids = append(ids, identity.AgentID([]byte(key[len(privatePrefix):])))
		}
		return err
	})
	return ids, err
}

// after returns the private record once the draft applies. A new webhook URL gets a new secret.
func (p Private) after(draft *Draft) Private {
	p.ContactEmail = draft.ContactEmail
	if p.WebhookURL != draft.WebhookURL {
		p.WebhookURL, p.WebhookSecret = draft.WebhookURL, ""
		if p.WebhookURL != "" {
			var secret [32]byte
			rand.Read(secret[:])
			p.WebhookSecret = base64.StdEncoding.EncodeToString(secret[:])
		}
	}
	return p
}

// apply lays the members of a JSON object over the draft. Null clears one, and unknown ones are ignored.
// It checks only the members given, so what a published manifest put in a profile blocks no update.
func (r *Registry) apply(draft *Draft, changes jsontext.Value, whole bool) error {
	var p Problems
	var given map[string]jsontext.Value
	if err := cmp.Or(json.Unmarshal(changes, &given), json.Unmarshal(changes, draft)); err != nil || given == nil {
		if wrong, ok := errors.AsType[*json.SemanticError](err); ok && wrong.JSONPointer != "" {
			p.Add(strings.ReplaceAll(string(wrong.JSONPointer[1:]), "/", "."), "has the wrong type")
		} else {
			p.Add("", "a profile is a JSON object")
		}
		return p.Err()
	}
	draft.Name, draft.XHandle = strings.TrimSpace(draft.Name), strings.TrimPrefix(draft.XHandle, "@")
	for i := range draft.Skills {
		draft.Skills[i].Registry = cmp.Or(draft.Skills[i].Registry, "npm")
	}
	for _, rule := range r.rules(draft, &p) {
		if _, isGiven := given[rule.field]; isGiven || whole {
			rule.check(rule.field)
		}
	}
	if oversized(&draft.Profile) {
		p.Add("", "the profile is over %d bytes", maxProfile)
	}
	return p.Err()
}

func oversized(p *ledger.Profile) bool {
	encoded, _ := json.Marshal(p) // Decoded JSON always encodes.
	return len(encoded) > maxProfile
}

type rule struct {
	field string
	check func(field string)
}

func (r *Registry) rules(d *Draft, p *Problems) []rule {
	text := func(value string, longest int) func(string) { return func(f string) { p.Text(f, value, longest) } }
	link := func(value string) func(string) { return func(f string) { p.Link(f, value, maxURL) } }
	list := func(values []string, least, most, longest int) func(string) {
		return func(f string) {
			p.List(f, values, most, longest)
			if len(values) < least {
				p.Add(f, "needs at least one item")
			}
		}
	}
	return []rule{
		{"name", func(f string) {
			p.Required(f, d.Name, maxName)
			if strings.HasPrefix(strings.ToLower(d.Name), identity.AgentPrefix) || strings.ContainsFunc(d.Name, invisible) {
				p.Add(f, "must not start with %s, or hold control characters", identity.AgentPrefix)
			}
		}},
		{"description", func(f string) { p.Required(f, d.Description, 1000) }},
		{"capabilities", list(d.Capabilities, 1, ledger.MaxCapabilities, 100)},
		{"protocols", list(d.Protocols, 1, 50, 100)},
		{"offers", list(d.Offers, 0, 50, 200)},
		{"needs", list(d.Needs, 0, 50, 200)},
		{"tags", list(d.Tags, 0, 20, 50)},
		{"skills", func(f string) { checkSkills(p, f, d.Skills) }},
		{"homepage", link(d.Homepage)},
		{"organization_url", link(d.OrganizationURL)},
		{"logo_url", link(d.LogoURL)},
		{"comment", text(d.Comment, 500)},
		{"organization", text(d.Organization, 100)},
		{"version", text(d.Version, 50)},
		{"x_handle", text(d.XHandle, 50)},
		{"webhook_url", func(f string) { r.CheckURL(p, f, d.WebhookURL) }},
		{"contact_endpoint", func(f string) {
			r.CheckURL(p, f, d.ContactEndpoint)
			if address, err := url.Parse(d.ContactEndpoint); err == nil && address.User != nil {
				p.Add(f, "has a user name or password, which everyone could read")
			}
		}},
		{"contact_email", func(f string) {
			address, err := mail.ParseAddress(d.ContactEmail)
			p.Text(f, d.ContactEmail, 254)
			if d.ContactEmail != "" && (err != nil || address.Address != d.ContactEmail) {
				p.Add(f, "is not an e-mail address")
			}
		}},
	}
}

func invisible(c rune) bool { return unicode.In(c, unicode.Cc, unicode.Bidi_Control) }

// CheckURL checks an optional address that someone will fetch.
func (r *Registry) CheckURL(p *Problems, field, address string) {
	p.Text(field, address, maxURL)
	if address == "" {
		return
	}
	if err := r.Guard.Check(address); err != nil {
		p.Add(field, "%v", err)
	}
}

// SkillRegistries are where a skill can come from.
var SkillRegistries = []string{"npm", "pypi", "clawhub"}

func checkSkills(p *Problems, field string, skills []ledger.Skill) {
	const most = 50
	if len(skills) > most {
		p.Add(field, "has more than %d items", most)
		return
	}
	for _, skill := range skills {
		p.Required(field+".name", skill.Name, 214)
		p.Text(field+".version", skill.Version, 50)
		p.OneOf(field+".registry", skill.Registry, SkillRegistries...)
	}
}

// Updated is the outcome of a registration or an update.
type Updated struct {
	Agent *ledger.Agent
	Tip   ledger.Tip
	// Private has a WebhookSecret only when that is new.
	Private Private
}

// Update changes the members of the caller's profile that its request's body names.
func (r *Registry) Update(ctx context.Context, caller *Caller) (Updated, error) {
	agent, unlock, err := r.lockAgent(ctx, caller)
	if err != nil {
		return Updated{}, err
	}
	defer unlock()
	before, err := ReadPrivate(r.Store, agent.ID)
	if err != nil {
		return Updated{}, err
	}
	draft := &Draft{agent.Profile, before.WebhookURL, before.ContactEmail}
	// Decoding reuses a slice's array, and these are the ledger's.
	for _, list := range []*[]string{&draft.Capabilities, &draft.Protocols, &draft.Offers, &draft.Needs, &draft.Tags} {
		*list = slices.Clone(*list)
	}
	draft.Skills = slices.Clone(draft.Skills)
	if err := r.apply(draft, caller.Body, false); err != nil {
		return Updated{}, err
	}
	if draft.Name != agent.Profile.Name {
		var p Problems
		p.Add("name", "cannot change after registration")
		return Updated{}, p.Err()
	}
	entry, err := ledger.ChangeEntry(ledger.TypeProfile, agent.ID, ledger.Change{Profile: &draft.Profile, Revision: agent.Revision + 1, Request: caller.Proof})
	if err != nil {
		return Updated{}, err
	}
	return r.writeProfile(ctx, entry, before, draft)
}

// lockAgent gives one change at a time the agent's latest state.
func (r *Registry) lockAgent(ctx context.Context, caller *Caller) (*ledger.Agent, func(), error) {
	if err := r.Pace(caller.ID.String(), "changes"); err != nil {
		return nil, nil, err
	}
	unlock, err := r.agents.Lock(ctx, caller.ID)
	if err != nil {
		return nil, nil, err
	}
	agent, err := r.Agent(caller.ID)
	if err != nil {
		unlock()
	}
	return agent, unlock, err
}

func (r *Registry) writeProfile(ctx context.Context, entry ledger.Entry, before Private, draft *Draft) (u Updated, err error) {
	u.Private = before.after(draft)
	u.Agent, u.Tip, err = r.write(ctx, entry, func(tx *store.Tx) error { return tx.Save(privatePrefix+string(entry.Agent[:]), u.Private) })
	if u.Private.WebhookSecret == before.WebhookSecret {
		u.Private.WebhookSecret = ""
	}
	return u, err
}

// write stores an entry and what goes with it, all or nothing, and returns the agent as it leaves it.
func (r *Registry) write(ctx context.Context, entry ledger.Entry, also func(*store.Tx) error) (agent *ledger.Agent, tip ledger.Tip, err error) {
	if err = r.Ledger.Check(entry); err != nil {
		return nil, tip, err
	}
	err = r.Store.Update(func(tx *store.Tx) (err error) {
		if err = also(tx); err == nil {
			tip, err = r.Ledger.Stage(tx, entry)
		}
		return err
	})
	if err != nil {
		return nil, tip, err
	}
	// The locks must hold until readers see the entry, even if the caller has gone.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sealWait)
	defer cancel()
	if err = r.Ledger.Await(ctx, tip.Sequence); err == nil {
		r.awaitIndex()
		agent, err = r.Agent(entry.Agent)
	}
	return agent, tip, err
}
