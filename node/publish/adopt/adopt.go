// Package adopt writes an agent.json from what an MCP server or an A2A agent says of itself.
package adopt

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/ethereum/go-ethereum/common"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/node/call/link"
)

// Request says which service to describe, and what it does not say itself.
type Request struct {
	link.Spec
	// Name is the agent's, or empty for the service's own.
	Name string `json:"name,omitempty"`
	// Price applies to each tool or skill that Prices does not name.
	Price  money.Amount            `json:"price_atomic"`
	Prices map[string]money.Amount `json:"prices_atomic,omitempty"`
	// Only names the tools or skills to sell. Empty means all but those marked destructive.
	Only []string `json:"only,omitempty"`
}

// Draft is a manifest, and why it leaves out what it does.
type Draft struct {
	Manifest string   `json:"manifest"`
	Skipped  []string `json:"skipped"`
}

type service struct {
	name, version, description string
	offers                     []offer
}

// offer is a tool or a skill.
type offer struct {
	name, description string
	input, output     any
	destructive       bool
}

type object = map[string]any

// Describe starts an MCP server or reads an A2A card.
func Describe(ctx context.Context, servers *link.Servers, operator common.Address, request Request) (draft Draft, err error) {
	var s service
	switch {
	case request.MCP != "":
		s, err = fromMCP(ctx, servers, request.Spec)
	case request.A2A != "":
		s, err = fromA2A(ctx, request.Spec)
	default:
		return draft, fault.New("bad_link", `give "mcp" or "a2a"`)
	}
	if err != nil {
		return draft, fault.New("service_down", "the service does not answer: %v", err)
	}
	if draft, err = s.draft(operator, request); err != nil {
		return draft, fault.New("invalid_manifest", "%v", err)
	}
	return draft, nil
}

// toolContent is the result of a tool that declares no output schema.
const toolContent = `{"type": "object", "required": ["content"], "properties": {"content": {"type": "array"}}}`

func fromMCP(ctx context.Context, servers *link.Servers, spec link.Spec) (s service, err error) {
	about, tools, err := servers.Tools(ctx, spec)
	if err != nil {
		return s, err
	}
	if info := about.ServerInfo; info != nil {
		s = service{name: info.Name, version: info.Version, description: cmp.Or(info.Description, info.Title)}
	}
	for _, tool := range tools {
		o := offer{name: tool.Name, description: cmp.Or(tool.Description, tool.Title), input: withoutDialect(tool.InputSchema), output: jsontext.Value(toolContent)}
		if tool.OutputSchema != nil {
			o.output = withoutDialect(tool.OutputSchema)
		}
		if hints := tool.Annotations; hints != nil && !hints.ReadOnlyHint && hints.DestructiveHint != nil {
			o.destructive = *hints.DestructiveHint
		}
		s.offers = append(s.offers, o)
	}
	return s, nil
}

// withoutDialect lets a schema of draft 7, which most servers write, be read as 2020-12. The manifest's
// check refuses the keywords in which they differ.
func withoutDialect(schema any) any {
	members, ok := schema.(object)
	if !ok {
		return object{"type": "object"}
	}
	members = maps.Clone(members)
	delete(members, "$schema")
	return members
}

func fromA2A(ctx context.Context, spec link.Spec) (s service, err error) {
	card, err := link.Card(ctx, spec)
	if err != nil {
		return s, err
	}
	s = service{name: card.Name, version: card.Version, description: card.Description}
	for _, skill := range link.Skills(card) {
		s.offers = append(s.offers, offer{name: skill.ID, description: cmp.Or(skill.Description, skill.Name), input: jsontext.Value(link.A2AInput), output: jsontext.Value(link.A2AOutput)})
	}
	return s, nil
}

type agent struct {
	Name         string       `json:"name"`
	Version      string       `json:"version"`
	Description  string       `json:"description"`
	Operator     string       `json:"operator"`
	Capabilities []capability `json:"capabilities"`
	Endpoint     object       `json:"endpoint"`
}

type capability struct {
	ID          string `json:"id"`
	Description string `json:"description"`
	Input       any    `json:"input"`
	Output      any    `json:"output"`
	Pricing     object `json:"pricing"`
	SLA         object `json:"sla"`
}

func (s service) draft(operator common.Address, request Request) (draft Draft, err error) {
	var names []string
	for _, o := range s.offers {
		names = append(names, o.name)
	}
	for _, name := range slices.Concat(request.Only, slices.Collect(maps.Keys(request.Prices))) {
		if !slices.Contains(names, name) {
			return draft, fmt.Errorf("the service has no tool or skill named %.80q, but %.80q", name, names)
		}
	}
	a := agent{Name: manifest.ValidName(cmp.Or(request.Name, s.name, "tools")), Version: "0.1.0", Operator: operator.Hex(), Endpoint: object{"transport": "websocket"}}
	a.Description = oneLine(280, s.description, "Offers "+strings.Join(names, ", ")+".")
	if version, err := semver.StrictNewVersion(s.version); err == nil {
		a.Version = fmt.Sprintf("%d.%d.%d", version.Major(), version.Minor(), version.Patch())
	}
	for _, o := range s.offers {
		if len(request.Only) > 0 && !slices.Contains(request.Only, o.name) {
			continue
		}
		grown, text, err := a.with(o, request, names)
		if err != nil {
			draft.Skipped = append(draft.Skipped, fmt.Sprintf("%.80s: %v", o.name, err))
			continue
		}
		a, draft.Manifest = grown, string(text)
	}
	if draft.Manifest == "" {
		return draft, errors.New(strings.Join(append([]string{"the service has nothing that can be sold"}, draft.Skipped...), "\n  "))
	}
	return draft, nil
}

// with adds an offer, if the manifest still passes with it.
func (a agent) with(o offer, request Request, names []string) (_ agent, text []byte, err error) {
	segment := link.Segment(o.name)
	switch alike := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return link.Segment(name) != segment }); {
	case o.destructive && len(request.Only) == 0:
		return a, nil, errors.New("it is marked destructive; --only sells it all the same")
	case len(alike) > 1:
		return a, nil, fmt.Errorf("%.80q would share one id", alike)
	case len(a.Capabilities) == manifest.MaxCapabilities:
		return a, nil, fmt.Errorf("a manifest holds %d capabilities; choose with --only", manifest.MaxCapabilities)
	}
	price, own := request.Prices[o.name]
	if !own {
		price = request.Price
	}
	a.Capabilities = append(slices.Clip(a.Capabilities), capability{
		ID: "compute." + a.Name + "." + segment + "@1", Description: oneLine(1000, o.description, o.name), Input: o.input, Output: o.output,
		Pricing: object{"model": "fixed", "price": price.Dollars()}, SLA: object{"deliverWithin": "10m", "maxConcurrent": 8},
	})
	if text, err = json.Marshal(a, jsontext.WithIndent(" "), json.Deterministic(true)); err == nil {
		_, err = manifest.Check(text, manifest.Options{})
	}
	return a, append(text, '\n'), err
}

func oneLine(limit int, text, otherwise string) string {
	return strings.TrimSpace(fmt.Sprintf("%.*s", limit, cmp.Or(strings.Join(strings.Fields(text), " "), otherwise)))
}
