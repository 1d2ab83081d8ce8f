// Package adopt writes an agent.json from what an MCP server, an A2A agent or a model server says of itself.
package adopt

import (
	"cmp"
	"context"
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
	"hanse/node/publish/generate"
)

// Request says which service to describe, and what it does not say itself.
type Request struct {
	link.Spec
	// Name is the agent's, or empty for the service's own.
	Name string `json:"name,omitempty"`
	// Price applies to each tool or skill that Prices does not name. Without it, one that is already
	// for sale keeps its price.
	Price  *money.Amount           `json:"price_atomic,omitzero"`
	Prices map[string]money.Amount `json:"prices_atomic,omitempty"`
	// Only names the tools or skills to sell. Empty means all but those that write.
	Only []string `json:"only,omitempty"`
	// Include names tools to sell although they write. Writes sells all of those.
	Include []string `json:"include,omitempty"`
	Writes  bool     `json:"allow_writes,omitzero"`
	// IDs gives tools or skills an id of the seller's choice.
	IDs map[string]string `json:"ids,omitempty"`
	// Models is for an OpenAI-compatible server.
	Models Models `json:"models,omitzero"`
	// Fresh keeps nothing of the service as it is published now.
	Fresh bool `json:"fresh,omitzero"`
}

// UsualPrice is what a call costs where the seller does not say.
const UsualPrice = money.USD / 100

// Draft is a manifest, and why it leaves out what it does.
type Draft struct {
	Manifest string   `json:"manifest"`
	Skipped  []string `json:"skipped"`
}

// Node is what Describe needs of the node that will publish.
type Node struct {
	Servers  *link.Servers
	Operator common.Address
	// Published returns the operator's service of that name, or with no name the one at the spec's URL or
	// command. The manifest is nil if there is none.
	Published func(name string, at link.Spec) (link.Spec, *manifest.Manifest)
}

type service struct {
	name, version, description string
	offers                     []offer
}

// offer is a tool or a skill.
type offer struct {
	generate.Capability
	// writes says why a tool is taken to change something, and is empty if it is not.
	writes string
}

// Describe starts an MCP server, or reads an A2A card or a list of models.
func Describe(ctx context.Context, node Node, request Request) (draft Draft, err error) {
	if request.Name != "" {
		request.Name = manifest.ValidName(request.Name)
	}
	if request.MCP == "" && request.A2A == "" && request.OpenAI == "" {
		return draft, fault.New("bad_link", `give "mcp", "a2a" or "openai"`)
	}
	stored, m := node.Published(request.Name, request.Spec)
	if m != nil && !request.Fresh {
		if request.Spec, _, err = request.Keeping(stored, m, m); err != nil {
			return draft, fault.New("bad_link", "%v", err)
		}
	}
	if request.OpenAI != "" {
		return describeModels(ctx, node.Operator, request, m)
	}
	var s service
	if request.MCP != "" {
		s, err = fromMCP(ctx, node.Servers, request.Spec)
	} else {
		s, err = fromA2A(ctx, request.Spec)
	}
	if err != nil {
		return draft, fault.New("service_down", "the service does not answer: %v", err)
	}
	s.name = manifest.ValidName(cmp.Or(request.Name, s.name, "tools"))
	_, earlier := node.Published(s.name, request.Spec)
	if earlier == nil || request.Fresh {
		earlier = &manifest.Manifest{}
	}
	if draft, err = s.draft(node.Operator, request, earlier); err != nil {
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
		o := offer{Capability: generate.Capability{
			Tool: tool.Name, Description: generate.OneLine(1000, tool.Description, tool.Title, tool.Name),
			Input: generate.FromJSON(tool.Input, generate.Input), Output: generate.Verbatim(toolContent),
		}}
		if tool.Output != nil {
			o.Output = generate.FromJSON(tool.Output, generate.Output)
		}
		switch hints := tool.Annotations; {
		case hints != nil && hints.ReadOnlyHint:
			o.Safe = true
		case hints != nil && hints.DestructiveHint != nil && *hints.DestructiveHint:
			o.writes = "it is marked destructive"
		case hints != nil:
			o.writes = "it is not marked read-only"
		case generate.Destructive(link.Segment(tool.Name)):
			o.writes = "its name says that it deletes or overwrites"
		}
		s.offers = append(s.offers, o)
	}
	return s, nil
}

func fromA2A(ctx context.Context, spec link.Spec) (s service, err error) {
	card, err := link.ReadCard(ctx, spec)
	if err != nil {
		return s, err
	}
	s = service{name: card.Name, version: card.Version, description: card.Description}
	for _, skill := range card.Skills {
		s.offers = append(s.offers, offer{Capability: generate.Capability{
			Tool: skill.ID, Description: generate.OneLine(1000, skill.Description, skill.ID, "A skill."),
			Input: generate.Verbatim(link.A2AInput), Output: generate.Verbatim(link.A2AOutput),
		}})
	}
	return s, nil
}

func (s service) draft(operator common.Address, request Request, earlier *manifest.Manifest) (draft Draft, err error) {
	var names []string
	for _, o := range s.offers {
		names = append(names, o.Tool)
	}
	for _, name := range slices.Concat(request.Only, request.Include, slices.Collect(maps.Keys(request.Prices)), slices.Collect(maps.Keys(request.IDs))) {
		if !slices.Contains(names, name) {
			return draft, fmt.Errorf("the service has no tool or skill named %.80q, but %.80q", name, names)
		}
	}
	agent := &generate.Agent{Name: s.name, Operator: operator, Description: generate.OneLine(280, s.description, "Offers "+strings.Join(names, ", ")+".")}
	if version, err := semver.StrictNewVersion(s.version); err == nil {
		agent.Version = fmt.Sprintf("%d.%d.%d", version.Major(), version.Minor(), version.Patch())
	}
	sold := map[string]*manifest.Capability{}
	for i := range earlier.Capabilities {
		if name, err := link.Named(names, "tool", &earlier.Capabilities[i]); err == nil {
			sold[name] = &earlier.Capabilities[i]
		}
	}
	for _, o := range s.offers {
		if len(request.Only) > 0 && !request.names(o.Tool) {
			continue
		}
		if err := request.add(agent, o, sold); err != nil {
			draft.Skipped = append(draft.Skipped, fmt.Sprintf("%.80s: %v", o.Tool, err))
		}
	}
	if len(agent.Capabilities) == 0 {
		return draft, errors.New(strings.Join(append([]string{"the service has nothing that can be sold"}, draft.Skipped...), "\n  "))
	}
	draft.Manifest = string(agent.Write())
	return draft, nil
}

func (r Request) names(tool string) bool {
	return slices.Contains(r.Only, tool) || slices.Contains(r.Include, tool) || r.IDs[tool] != ""
}

// add lets a tool that is already for sale stay so, under its id and at its price.
func (r Request) add(agent *generate.Agent, o offer, sold map[string]*manifest.Capability) (err error) {
	before := sold[o.Tool]
	if o.writes != "" && !r.Writes && !r.names(o.Tool) && before == nil {
		return fmt.Errorf("%s; --include %.80s sells it, and --allow-writes all such tools", o.writes, o.Tool)
	}
	o.Price = UsualPrice
	if before != nil {
		o.ID, o.Price = before.ID, before.OwnPrice()
	}
	if price, own := r.Prices[o.Tool]; own {
		o.Price = price
	} else if r.Price != nil {
		o.Price = *r.Price
	}
	if chosen := r.IDs[o.Tool]; chosen != "" {
		if o.ID, err = generate.SharedID(chosen); err != nil {
			return err
		}
	}
	_, err = agent.Add(o.Capability, cmp.Or(strings.Trim(fmt.Sprintf("%.70s", link.Segment(o.Tool)), "-"), "tool"))
	return err
}
