package manifest

import (
	"bytes"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"hanse/ledger/identity"
)

// A manifest that is too large for a listing is listed in outline. Each outline names by hash a part
// that holds the whole capability, and the listing names an index of all outlines. Every part is itself
// an agent.json, so nodes that know nothing of parts can still call the capabilities that are listed.
const (
	// MaxListedBytes bounds the manifest in a listing.
	MaxListedBytes = 64 << 10
	// MaxPartBytes bounds an index, and one capability with its schemas.
	MaxPartBytes = 2 << 20

	maxListedCapabilities = 32
	maxListedSubschemas   = 2000
	outlineCharacters     = 280
)

// ParseListed is Parse within the limits of a listing.
func ParseListed(raw []byte) (*Manifest, error) {
	r := reader{Options: Options{AllowLocalEndpoints: true, AllowAudit: true, Listed: true}}
	return r.read(raw)
}

// Outlined reports whether the capability's schemas are in a part, which has to be fetched.
func (c *Capability) Outlined() bool { return c.Detail != identity.Hash{} }

// Partial reports whether the agent has capabilities that only its index shows.
func (m *Manifest) Partial() bool { return m.Index != identity.Hash{} }

// OwnerName returns NAME for an id of the form namespace.NAME.rest. Such a capability needs no key of
// its own: it is found under the name of its agent.
func OwnerName(id string) string {
	const segments = 3
	parts := strings.SplitN(id, ".", segments)
	if len(parts) < segments || parts[0] == "audit" {
		return ""
	}
	return parts[1]
}

// Split is a manifest as the network sees it.
type Split struct {
	// Listed is the manifest itself, if that fits a listing.
	Listed *Manifest
	whole  *Manifest
	index  []byte
	parts  map[identity.Hash]*Capability
}

// Part returns the bytes that have this hash, or nil.
func (s *Split) Part(hash identity.Hash) []byte {
	if s.Listed.Partial() && hash == s.Listed.Index {
		return s.index
	}
	if capability := s.parts[hash]; capability != nil {
		return s.whole.with(capability.raw)
	}
	return nil
}

// Outlined reports whether the listing holds outlines, in place of the manifest as written.
func (s *Split) Outlined() bool { return s.Listed != s.whole }

// Narrow is the part under which one capability of an outlined manifest is bought.
func (s *Split) Narrow(c *Capability) []byte { return s.whole.with(c.raw) }

// Split works out the listing and its parts.
func (m *Manifest) Split() (*Split, error) {
	s := &Split{Listed: m, whole: m}
	if m.fitsListing() {
		return s, nil
	}
	s.parts = map[identity.Hash]*Capability{}
	var outlines []outline
	for i := range m.Capabilities {
		c := &m.Capabilities[i]
		part := m.with(c.raw)
		if len(part) > MaxPartBytes {
			return nil, fmt.Errorf("%s is over the limit of %d bytes for one capability; shorten its schemas", c.ID, MaxPartBytes)
		}
		hash := identity.Hash(sha256.Sum256(part))
		s.parts[hash], outlines = c, append(outlines, c.outline(hash))
	}
	listed := m.head
	if len(outlines) > maxListedCapabilities {
		s.index = m.head.write(outlines)
		listed.Index = sha256.Sum256(s.index)
		outlines, listed.Also = m.chooseListed(outlines)
	}
	for i := range outlines {
		outlines[i].Description = strings.TrimSpace(fmt.Sprintf("%.*s", outlineCharacters, strings.TrimSpace(outlines[i].Description)))
	}
	raw := listed.write(outlines)
	if len(raw) > MaxListedBytes || len(s.index) > MaxPartBytes {
		return nil, fmt.Errorf(`the capabilities' ids and descriptions are too long together; shorten them, or write the ids as "compute.%s.…"`, m.Name)
	}
	var err error
	s.Listed, err = ParseListed(raw)
	return s, err
}

// chooseListed gives the listing's places to shared ids first, and names those that get none.
func (m *Manifest) chooseListed(outlines []outline) (listed []outline, also []string) {
	// A name without a major means the highest, so that one must not be the one that is left out.
	outlines = slices.Clone(outlines)
	slices.SortStableFunc(outlines, func(a, b outline) int { return majorOf(b.ID) - majorOf(a.ID) })
	var shared, own []outline
	for _, o := range outlines {
		if OwnerName(o.ID) == m.Name {
			own = append(own, o)
		} else {
			shared = append(shared, o)
		}
	}
	for _, o := range shared[min(len(shared), maxListedCapabilities):] {
		also = append(also, o.ID)
	}
	return slices.Concat(shared, own)[:maxListedCapabilities], also
}

func majorOf(id string) int {
	_, digits, _ := strings.Cut(id, "@")
	major, _ := strconv.Atoi(digits) // Parsing has checked it.
	return major
}

func (m *Manifest) fitsListing() bool {
	return m.Dialect != AgentJSON || len(m.Raw) <= MaxListedBytes && len(m.Capabilities) <= maxListedCapabilities &&
		!slices.ContainsFunc(m.Capabilities, func(c Capability) bool {
			return !c.Route.readByAllNodes() || max(subschemas(c.Input), subschemas(c.Output)) > maxListedSubschemas
		})
}

// subschemas counts objects and booleans, as compiling does.
func subschemas(s *Schema) (count int) {
	d := jsontext.NewDecoder(bytes.NewBuffer(s.Raw()))
	for {
		token, err := d.ReadToken()
		if err != nil {
			return count
		}
		if kind := token.Kind(); kind == '{' || kind == 't' || kind == 'f' {
			count++
		}
	}
}

// head is what every part repeats of an agent.json.
type head struct {
	Name         jsontext.Value `json:"name"`
	Version      jsontext.Value `json:"version"`
	Description  jsontext.Value `json:"description"`
	Operator     jsontext.Value `json:"operator"`
	Endpoint     jsontext.Value `json:"endpoint"`
	Links        jsontext.Value `json:"links,omitzero"`
	Capabilities any            `json:"capabilities"`
	Index        identity.Hash  `json:"indexHash,omitzero"`
	Also         []string       `json:"alsoListed,omitempty"`
}

func (h head) write(capabilities any) []byte {
	h.Capabilities = capabilities
	text, _ := json.Marshal(h, json.Deterministic(true)) // All of it was read from valid JSON.
	return text
}

func (m *Manifest) with(capability jsontext.Value) []byte {
	return m.head.write([]jsontext.Value{capability})
}

// outline is a capability without its schemas and route.
type outline struct {
	ID          string            `json:"id"`
	Description string            `json:"description"`
	Input       struct{}          `json:"input"`
	Output      map[string]string `json:"output"`
	Pricing     jsontext.Value    `json:"pricing"`
	SLA         jsontext.Value    `json:"sla"`
	Probe       bool              `json:"probe,omitzero"`
	Detail      identity.Hash     `json:"detailHash"`
}

func (c *Capability) outline(detail identity.Hash) (o outline) {
	var terms struct {
		Pricing jsontext.Value `json:"pricing"`
		SLA     jsontext.Value `json:"sla"`
	}
	_ = json.Unmarshal(c.raw, &terms) // Parsing has read both.
	o = outline{ID: c.ID, Description: c.Description, Pricing: terms.Pricing, SLA: terms.SLA, Probe: c.Safe, Detail: detail}
	if c.Files.Declared {
		o.Output = map[string]string{"contentMediaType": c.Files.Type}
	}
	return o
}

// partHash reads a member that only Split writes.
func (r *reader) partHash(n *node) (hash identity.Hash) {
	text, ok := r.string(n)
	if ok && r.thorough {
		r.fault(n, "is written by the node; publish the manifest that this outline was made from")
	}
	if hash.UnmarshalText([]byte(text)) != nil {
		return identity.Hash{}
	}
	return hash
}

var errOtherPart = errors.New("the part does not agree with the listing")

// WithIndex is a partial manifest with the outlines of all its capabilities. index has the hash m.Index.
func (m *Manifest) WithIndex(index *Manifest) (*Manifest, error) {
	keys := m.Keys()
	for _, c := range index.Capabilities {
		// Holders have checked who may list these.
		if strings.HasPrefix(c.ID, "audit.") && !slices.Contains(keys, c.ID) {
			return nil, errOtherPart
		}
	}
	whole := *m
	whole.Capabilities, whole.Index = index.Capabilities, identity.Hash{}
	return &whole, nil
}

// WithDetail is the manifest under which an outlined capability is bought. part has the hash c.Detail.
func (m *Manifest) WithDetail(c *Capability, part *Manifest) (*Manifest, error) {
	if len(part.Capabilities) != 1 || part.Dialect != AgentJSON || part.Name != m.Name || part.Operator != m.Operator {
		return nil, errOtherPart
	}
	whole := &part.Capabilities[0]
	if whole.ID != c.ID || whole.Price != c.Price || whole.PriceModel != c.PriceModel || whole.Charge(1) != c.Charge(1) || whole.Outlined() {
		return nil, errOtherPart
	}
	return part, nil
}
