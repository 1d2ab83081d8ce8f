package ledger

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"golang.org/x/crypto/cryptobyte"

	"hanse/ledger/identity"
)

// The entry types that say who is who. Numbers below 16 are kept for this package.
const (
	// TypeJoin holds an agent's line of joins and a Change, on its new home's chain.
	TypeJoin Type = 1
	// TypeProfile and TypeWallet hold a Change.
	TypeProfile Type = 2
	TypeWallet  Type = 3
	// TypeWitness holds a line of joins on any chain, so that it does not depend on its home's.
	TypeWitness Type = 4
	// TypeEpochs lists how far a node's other epochs had got.
	TypeEpochs Type = 5
)

var (
	_ = Define(TypeJoin, "registration", checkChange)
	_ = Define(TypeProfile, "capability_update", checkChange)
	_ = Define(TypeWallet, "wallet_update", checkChange)
	_ = Define(TypeWitness, "join_witness", checkChange)
	_ = Define(TypeEpochs, "epochs", func(_ Rules, _ identity.NodeKey, e Entry) error {
		_, err := parseEpochs(e.Body)
		return err
	})
)

// MaxCapabilities is the most that one profile may declare, and the length of its other lists. An empty
// item takes 3 bytes on a chain, and up to 56 in memory.
const MaxCapabilities = 256

var errChangeForm = errors.New("the entry's body is malformed")

// Profile is what an agent says of itself in public. Its members are BasedAgents', less the private ones.
type Profile struct {
	Name            string   `json:"name"`
	Description     string   `json:"description"`
	Capabilities    []string `json:"capabilities"`
	Protocols       []string `json:"protocols"`
	Offers          []string `json:"offers,omitzero"`
	Needs           []string `json:"needs,omitzero"`
	Tags            []string `json:"tags,omitzero"`
	Skills          []Skill  `json:"skills,omitzero"`
	Homepage        string   `json:"homepage,omitzero"`
	ContactEndpoint string   `json:"contact_endpoint,omitzero"`
	Comment         string   `json:"comment,omitzero"`
	Organization    string   `json:"organization,omitzero"`
	OrganizationURL string   `json:"organization_url,omitzero"`
	LogoURL         string   `json:"logo_url,omitzero"`
	Version         string   `json:"version,omitzero"`
	XHandle         string   `json:"x_handle,omitzero"`
	// Keywords is hanse's own: the words in a seller's capabilities, for searches.
	Keywords string `json:"keywords,omitzero"`
}

// Skill is a package that an agent says it uses.
type Skill struct {
	Name     string `json:"name"`
	Registry string `json:"registry"`
	Version  string `json:"version,omitzero"`
	Private  bool   `json:"private"`
}

// Declares reports whether the profile lists the capability. One asked for without a version,
// "data.feed", is also met by "data.feed@1".
func (p *Profile) Declares(capability string) bool {
	for _, declared := range p.Capabilities {
		if declared == capability || unversioned(declared) == capability {
			return true
		}
	}
	return false
}

func (p *Profile) longestList() int {
	return max(len(p.Capabilities), len(p.Protocols), len(p.Offers), len(p.Needs), len(p.Tags), len(p.Skills))
}

func unversioned(capability string) string {
	name, _, _ := strings.Cut(capability, "@")
	return name
}

// Wallet is where an agent is paid. Without a proof it is only the home's word.
type Wallet struct {
	Address common.Address `json:"address"`
	Network string         `json:"network"`
	Proof   *WalletProof   `json:"proof,omitzero"`
}

// PlainKey is the Signer of a wallet proof that any peer can check.
const PlainKey = "eoa"

// WalletProof is a signed identity.Bind message.
type WalletProof struct {
	Message   string        `json:"message"`
	Signature hexutil.Bytes `json:"signature"`
	// Signer is PlainKey, or a kind of contract wallet, whose signature only the home has checked.
	Signer string `json:"signer_kind"`
}

// Change is what a join, profile or wallet entry sets. A join sets both profile and wallet.
type Change struct {
	Profile *Profile `json:"profile,omitzero"`
	// Revision counts the agent's profiles, from 1.
	Revision uint32  `json:"revision,omitzero"`
	Wallet   *Wallet `json:"wallet,omitzero"`
	// Request is the agent's signed request for the change, where it made one.
	Request *identity.Request `json:"request,omitzero"`
}

// JoinEntry makes the entry by which the line's last home takes the agent in.
func JoinEntry(line identity.Line, change Change) (Entry, error) {
	entry, err := ChangeEntry(TypeJoin, line.Last().Agent, change)
	entry.Nonce, entry.Body = line.Last().Nonce, append(appendLine(nil, line), entry.Body...)
	return entry, err
}

// ChangeEntry makes a TypeProfile or TypeWallet entry.
func ChangeEntry(t Type, agent identity.AgentID, change Change) (Entry, error) {
	body, err := json.Marshal(change)
	entry := Entry{Type: t, Agent: agent, Body: body}
	if err != nil || change.Profile == nil {
		return entry, err
	}
	var profile jsontext.Value
	if profile, err = json.Marshal(change.Profile); err == nil {
		err = profile.Canonicalize()
	}
	entry.Subject = sha256.Sum256(profile)
	return entry, err
}

func appendLine(b []byte, line identity.Line) []byte {
	joins := line.Bytes()
	return append(binary.BigEndian.AppendUint16(b, uint16(len(joins))), joins...)
}

// ReadChange decodes the body of a join, witness, profile or wallet entry. Only the first two have a line.
func ReadChange(e Entry) (line identity.Line, change Change, err error) {
	body := cryptobyte.String(e.Body)
	if e.Type == TypeJoin || e.Type == TypeWitness {
		var joins cryptobyte.String
		if !body.ReadUint16LengthPrefixed(&joins) {
			return nil, change, errChangeForm
		}
		if line, err = identity.ParseLine(joins); err != nil || e.Type == TypeWitness {
			return line, change, err
		}
	}
	err = json.Unmarshal(body, &change)
	return line, change, err
}

func checkChange(rules Rules, node identity.NodeKey, e Entry) error {
	line, change, err := ReadChange(e)
	switch {
	case err != nil:
		return err
	case line != nil && line.Last().Agent != e.Agent,
		e.Type == TypeJoin && line.Last().Home != node,
		(e.Type == TypeJoin || e.Type == TypeProfile) != (change.Profile != nil),
		change.Profile != nil && change.Profile.longestList() > MaxCapabilities:
		return errChangeForm
	case change.Request != nil && !change.Request.SignedBy(e.Agent):
		return identity.ErrRequestSignature
	}
	if line != nil {
		err = line.Verify(rules.Network, rules.WorkBits)
	}
	return errors.Join(err, change.Wallet.check(e.Agent))
}

func (w *Wallet) check(agent identity.AgentID) error {
	if w == nil || w.Proof == nil {
		return nil
	}
	if _, err := identity.ReadBind(w.Proof.Message, agent, w.Address, w.Network); err != nil {
		return err
	}
	if w.Proof.Signer == PlainKey && !identity.SignedText(w.Address, w.Proof.Message, w.Proof.Signature) {
		return identity.ErrBindSignature
	}
	return nil
}

func parseEpochs(s cryptobyte.String) (heads []Position, err error) {
	for !s.Empty() {
		var head uint64
		if len(heads) == MaxEpochs || !s.ReadUint64(&head) {
			return nil, errChangeForm
		}
		heads = append(heads, Position(head))
	}
	return heads, nil
}
