package manifest

import (
	"encoding/json/jsontext"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/lazy"
	"hanse/internal/money"
)

var (
	agentJSONMembers = []string{"name", "version", "description", "operator", "capabilities", "endpoint", "links"}
	namespaces       = []string{"compute", "data", "research", "content", "ops"}

	nameForm = lazy.Regexp(`^[a-z0-9-]{3,32}$`)
	idForm   = regexp.MustCompile(`^[a-z0-9-]+(\.[a-z0-9-]+)+@`)
	xHandle  = lazy.Regexp(`^@?\w{1,50}$`)
)

func (r *reader) agentJSON(root *node, m *Manifest) {
	top := r.object(root, agentJSONMembers...)
	top.foreign(dexlMembers, "it belongs to a DexL manifest and this is an agent.json, so remove it")
	m.ServiceType = "agent"
	m.Name = r.agentName(top.required("name", `"my-agent"`))
	m.Version = r.version(top.required("version", `"0.1.0"`))
	m.Description = r.prose(top.required("description", `"What the agent does."`), 1, 280)
	m.Operator = r.operator(top.required("operator", `"0x…", the address that "hanse wallet" shows`))
	for _, n := range r.capabilityList(top.required("capabilities", `[{"id": "data.price-feed@1", …}]`)) {
		m.Capabilities = append(m.Capabilities, r.capability(n, m))
	}
	m.Endpoint = r.agentEndpoint(top.required("endpoint", `{"transport": "websocket"}`))
	m.Links = r.links(top.optional("links"))
	m.head = head{
		Name: rawOf(root.child("name")), Version: rawOf(root.child("version")), Description: rawOf(root.child("description")),
		Operator: rawOf(root.child("operator")), Endpoint: rawOf(root.child("endpoint")), Links: rawOf(root.child("links")),
	}
	m.Index = r.partHash(top.added("indexHash", '"'))
	if m.Partial() {
		for _, n := range r.items(top.added("alsoListed", '[')) {
			m.also = append(m.also, r.capabilityID(n, m))
		}
	}
}

func (r *reader) agentName(n *node) string {
	name, ok := r.string(n)
	if ok && !nameForm.MatchString(name) {
		r.fault(n, "%q is not a name; write 3 to 32 lower-case letters, digits or hyphens, such as %q", clip(name), ValidName(name))
	}
	return name
}

func (r *reader) operator(n *node) common.Address {
	text, ok := r.string(n)
	address := common.HexToAddress(text)
	digits, prefixed := strings.CutPrefix(text, "0x")
	switch {
	case !ok:
	case !prefixed || !common.IsHexAddress(text) || address == common.Address{}:
		r.fault(n, `%q is not a wallet's address; write 0x and all 40 hex digits, as "hanse wallet" shows them`, clip(text))
	case digits != strings.ToLower(digits) && digits != strings.ToUpper(digits) && text != address.Hex():
		r.fault(n, "the address fails its checksum, so a character is mistyped; copy it again")
	case r.Operator != common.Address{} && address != r.Operator:
		r.fault(n, "is not the wallet that is registering the agent; write %s", r.Operator)
	}
	return address
}

func (r *reader) capability(n *node, m *Manifest) (c Capability) {
	o := r.object(n, "id", "description", "input", "output", "pricing", "sla", "http", "probe", "tool", "model")
	c.ID = r.capabilityID(o.required("id", `"data.price-feed@1"`), m)
	c.Description = r.prose(o.required("description", `"What the buyer gets."`), 1, 1000)
	c.Input = r.schema(o.required("input", `{"type": "object"}`))
	output := o.required("output", `{"type": "object"}`)
	c.Output = r.schema(output)
	c.Route = r.route(o.optional("http"))
	r.probe(o.added("probe", 0), &c)
	c.Tool, _ = r.string(o.added("tool", '"'))
	c.Detail, c.raw = r.partHash(o.added("detailHash", '"')), n.raw
	pricing := r.object(o.required("pricing", `{"model": "fixed", "price": "0.40"}`), "model", "price", "maxPrice", "unitPrice")
	c.PriceModel, c.Price = r.agentPricing(pricing)
	c.UnitPrice = r.unitPrice(pricing.added("unitPrice", '"'), c.Price)
	r.model(o.added("model", '{'), &c)
	if c.Model != nil {
		m.Limits.MaxInputBytes = MaxInputBytes // A prompt can hold pictures.
	}
	sla := r.object(o.required("sla", `{"deliverWithin": "30s", "maxConcurrent": 8}`), "deliverWithin", "maxConcurrent", "maxOutputBytes", "maxUploadBytes")
	c.MaxUploadBytes = r.integer(sla.added("maxUploadBytes", '0'), 1, MaxUploadBytes, MaxUploadBytes)
	c.Files = r.files(output, sla.optional("maxOutputBytes"))
	c.Timeout = r.duration(sla.required("deliverWithin", `"30s"`))
	c.MaxConcurrent = int(r.integer(sla.required("maxConcurrent", "8"), 1, maxConcurrent, 0))
	return c
}

// CheckID says why an agent.json could not have a capability with this id.
func CheckID(id string) error {
	quoted, _ := jsontext.AppendQuote(nil, id) // What is not UTF-8 is refused next.
	r := reader{raw: quoted}
	r.capabilityID(r.document(), &Manifest{})
	if r.faults != nil {
		return errors.New(r.faults[0].Message)
	}
	return nil
}

func (r *reader) capabilityID(n *node, m *Manifest) string {
	id, ok := r.string(n)
	namespace, _, _ := strings.Cut(id, ".")
	switch {
	case !ok:
	case !ValidKey(id) || !idForm.MatchString(id):
		r.fault(n, `%q is not a capability id; write namespace.name@major, such as "data.price-feed@1", `+
			"in at most %d lower-case letters, digits, hyphens and dots", clip(id), maxKeyBytes)
	case namespace != "audit" && !slices.Contains(namespaces, namespace):
		r.fault(n, "%q is not a namespace; start the id with one of %s", namespace, strings.Join(namespaces, ", "))
	default:
		r.claim(n, id, m)
	}
	return id
}

func (r *reader) agentPricing(o object) (string, money.Amount) {
	model := r.choice(o.required("model", `"fixed"`), "fixed", "quote")
	if model == "" {
		return "", max(r.dollars(o.optional("price")), r.dollars(o.optional("maxPrice")))
	}
	wanted, unwanted := "price", "maxPrice"
	if model == "quote" {
		wanted, unwanted = unwanted, wanted
	}
	if stray := o.node.child(unwanted); stray != nil && stray.kind != 'n' {
		r.fault(stray, "does not go with the model %q; give %q alone", model, wanted)
		return model, r.dollars(o.node.child(wanted))
	}
	return model, r.dollars(o.required(wanted, `"0.40"`))
}

func (r *reader) dollars(n *node) money.Amount {
	text, ok := r.string(n)
	if !ok {
		return 0
	}
	amount, err := money.ParseUSD(clip(text))
	if err != nil {
		r.fault(n, "%v", err)
	}
	return amount
}

func (r *reader) duration(n *node) time.Duration {
	const advice = `write a number and a unit (ms, s, m or h), such as "30s", of at most 720h`
	if n != nil && n.kind == '0' {
		r.fault(n, "has no unit; %s", advice)
		return 0
	}
	text, ok := r.string(n)
	span, err := time.ParseDuration(text)
	if ok && (err != nil || span < time.Millisecond || span > maxTimeout) {
		r.fault(n, "%q is not a time to deliver in; %s", clip(text), advice)
	}
	return span
}

func (r *reader) agentEndpoint(n *node) (e Endpoint) {
	o := r.object(n, "transport", "url")
	e.Transport = Transport(r.choice(o.required("transport", `"websocket"`), string(WebSocket), string(Webhook)))
	if e.Transport == Webhook {
		e.URL = r.endpointURL(o.required("url", `"https://example.com/events"`))
	}
	return e
}

func (r *reader) links(n *node) map[string]string {
	o := r.object(n, "website", "source", "x")
	links := map[string]string{}
	for _, name := range o.known {
		member := o.optional(name)
		link, _ := r.string(member)
		switch {
		case link == "":
		case webURL(link) != nil, name == "x" && xHandle.MatchString(link):
			links[name] = link
		default:
			r.fault(member, `%q is not a web address; write one such as "https://example.com"`, clip(link))
		}
	}
	return links
}
