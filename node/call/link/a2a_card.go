package link

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"hanse/internal/fault"
)

// Card is what the node needs of an A2A agent's card. Published cards depart from the specification in
// many ways, so nothing else in one is read.
type Card struct {
	Name, Description, Version string
	// Skills has one for the whole agent if the card lists none.
	Skills []Skill

	streams bool
	// interfaces are the ways to reach the agent, the likeliest first.
	interfaces []a2a.AgentInterface
}

// Skill is one thing that an A2A agent says it can do.
type Skill struct{ ID, Description string }

func (c *Card) skillIDs() []string {
	ids := make([]string, len(c.Skills))
	for i, skill := range c.Skills {
		ids[i] = skill.ID
	}
	return ids
}

// ReadCard fetches the card of the spec's A2A agent.
func ReadCard(ctx context.Context, spec Spec) (*Card, error) {
	c, err := newCaller(spec)
	if err != nil {
		return nil, err
	}
	l, err := newA2A(c, spec, nil)
	if err != nil {
		return nil, err
	}
	return l.card(ctx)
}

// card takes the URL as the agent's base, then as the card's own, and then as an endpoint whose card is at the root.
func (l *a2aLink) card(ctx context.Context) (*Card, error) {
	const older = "/.well-known/agent.json"
	root := *l.url
	root.Path, root.RawPath = "/", ""
	places := []string{
		l.url.JoinPath(a2asrv.WellKnownAgentCardPath).String(), l.url.JoinPath(older).String(), l.url.String(),
		root.JoinPath(a2asrv.WellKnownAgentCardPath).String(), root.JoinPath(older).String(),
	}
	if strings.HasSuffix(l.url.Path, ".json") {
		places = places[2:3]
	}
	first := errors.New("it is not a card")
	for i, place := range places {
		status, text, err := l.fetch(ctx, place)
		if err != nil {
			return nil, err
		}
		card := parseCard(text)
		// A card at the root may be another agent's.
		if status == http.StatusOK && card != nil && (i < 3 || card.names(l.url.Path)) {
			return card, nil
		}
		if i == 0 && status != http.StatusOK {
			first = fmt.Errorf("it answered HTTP %d", status)
		}
	}
	return nil, fmt.Errorf("there is no A2A card at that URL: %w", first)
}

func (c *Card) names(path string) bool {
	return slices.ContainsFunc(c.interfaces, func(i a2a.AgentInterface) bool {
		return strings.HasSuffix(strings.TrimSuffix(i.URL, "/"), strings.TrimSuffix(path, "/"))
	})
}

func (l *a2aLink) fetch(ctx context.Context, place string) (status int, text []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, place, nil)
	if err != nil {
		return 0, nil, fault.WithoutURL(err)
	}
	request.Header.Set("Accept", jsonType)
	response, err := l.forLibrary(l.url).Do(request)
	if err != nil {
		return 0, nil, fault.WithoutURL(err)
	}
	defer response.Body.Close()
	if response.Header.Get("Content-Type") == jsonType {
		text, err = io.ReadAll(response.Body)
	}
	return response.StatusCode, text, err
}

// loose is a JSON object in which a member of an unexpected kind reads as absent.
type loose map[string]any

// text returns the first of these members that is a string with something in it.
func (o loose) text(names ...string) string {
	for _, name := range names {
		if text, _ := o[name].(string); text != "" {
			return text
		}
	}
	return ""
}

// objects takes a string in the list for an object with that name.
func (o loose) objects(name string) (all []loose) {
	items, _ := o[name].([]any)
	for _, item := range items {
		if members, ok := item.(map[string]any); ok {
			all = append(all, members)
		} else {
			all = append(all, loose{"name": item})
		}
	}
	return all
}

// parseCard returns nil for what is no card.
func parseCard(text []byte) *Card {
	var o loose
	if json.Unmarshal(text, &o) != nil || o.text("name") == "" || o["skills"] == nil && o["capabilities"] == nil && o["url"] == nil && o["supportedInterfaces"] == nil {
		return nil
	}
	abilities, _ := o["capabilities"].(map[string]any)
	card := &Card{Name: o.text("name"), Description: o.text("description"), Version: o.text("version"), streams: abilities["streaming"] == true}
	for _, skill := range o.objects("skills") {
		if id := skill.text("id", "name"); id != "" && !slices.Contains(card.skillIDs(), id) {
			card.Skills = append(card.Skills, Skill{id, skill.text("description", "name")})
		}
	}
	if card.Skills == nil {
		card.Skills = []Skill{{"message", card.Description}}
	}
	for _, way := range slices.Concat(o.objects("supportedInterfaces"), o.objects("supported_interfaces")) {
		card.addInterface(way, cmp.Or(way.text("protocolVersion", "protocol_version"), o.text("protocolVersion"), string(a2a.Version)))
	}
	// A card with a url of its own has the form of 0.3, whatever version it claims.
	if o.text("url") != "" || card.interfaces == nil {
		card.addInterface(o, string(a2av0.Version))
	}
	for _, way := range o.objects("additionalInterfaces") {
		card.addInterface(way, string(a2av0.Version))
	}
	return card
}

// addInterface adds the version that the card gives, and then the other: agents are often behind their cards, or ahead.
func (c *Card) addInterface(way loose, version string) {
	binding := a2a.TransportProtocolJSONRPC
	switch named := strings.ToUpper(way.text("protocolBinding", "protocol_binding", "preferredTransport", "preferred_transport", "transport")); named {
	case "GRPC":
		binding = a2a.TransportProtocolGRPC
	case "HTTP+JSON", "REST", "HTTP_JSON":
		binding = a2a.TransportProtocolHTTPJSON
	}
	versions := []a2a.ProtocolVersion{a2a.Version, a2av0.Version}
	if strings.HasPrefix(strings.TrimPrefix(version, "v"), "0") {
		slices.Reverse(versions)
	}
	for _, version := range versions {
		endpoint := a2a.AgentInterface{URL: way.text("url"), ProtocolBinding: binding, ProtocolVersion: version, Tenant: way.text("tenant")}
		const most = 16
		if !slices.Contains(c.interfaces, endpoint) && len(c.interfaces) < most {
			c.interfaces = append(c.interfaces, endpoint)
		}
	}
}
