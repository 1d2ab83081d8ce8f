package nodetest

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/ethereum/go-ethereum/common"

	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/publish"
)

// Service is an ordinary HTTP service that counts its calls.
type Service struct {
	*httptest.Server
	Runs atomic.Int64
	// Down makes it answer as a proxy does whose backend has stopped.
	Down atomic.Bool
}

// Echo answers with its input.
func Echo(w http.ResponseWriter, r *http.Request) {
	input, _ := io.ReadAll(r.Body)
	_, _ = w.Write(input)
}

// Serve runs handle for each POST until the test ends.
func Serve(t testing.TB, handle http.HandlerFunc) *Service {
	s := &Service{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case s.Down.Load():
			w.WriteHeader(http.StatusBadGateway)
		case r.Method != http.MethodPost:
			w.WriteHeader(http.StatusMethodNotAllowed)
		default:
			s.Runs.Add(1)
			handle(w, r)
		}
	}))
	t.Cleanup(s.Close)
	return s
}

// Offer describes an agent.json with one capability. Zero members take defaults.
type Offer struct {
	Name, Capability, Price string
	// UnitPrice makes Price a ceiling.
	UnitPrice string
	// Input and Output are schemas; by default, an object with a string "text".
	Input, Output              string
	Within                     string
	Concurrent, MaxOutputBytes int
	// Payout is by default the node's wallet.
	Payout string
	// Probe is the JSON that says what a verifier may run: false unless given.
	Probe string
}

// Capability is what an Offer sells by default.
const Capability = "data.echo@1"

// Manifest writes the offer for an operator.
func (o Offer) Manifest(operator common.Address) string {
	const text = `{"type": "object", "required": ["text"], "properties": {"text": {"type": "string"}}}`
	probe := ""
	if o.Probe != "" {
		probe = ` "probe": ` + o.Probe + ","
	}
	unitPrice := ""
	if o.UnitPrice != "" {
		unitPrice = fmt.Sprintf(`, "unitPrice": %q`, o.UnitPrice)
	}
	return fmt.Sprintf(`{"name": %q, "version": "1.0.0", "description": "Repeats its input.", "operator": %q,
		"endpoint": {"transport": "websocket"},
		"capabilities": [{"id": %q, "description": "Repeats its input.", "input": %s, "output": %s,%s
			"pricing": {"model": "fixed", "price": %q%s}, "sla": {"deliverWithin": %q, "maxConcurrent": %d, "maxOutputBytes": %d}}]}`,
		cmp.Or(o.Name, "echo"), operator.Hex(), cmp.Or(o.Capability, Capability), cmp.Or(o.Input, text), cmp.Or(o.Output, text), probe,
		cmp.Or(o.Price, "0"), unitPrice, cmp.Or(o.Within, "60s"), cmp.Or(o.Concurrent, 1000), cmp.Or(o.MaxOutputBytes, 200e6))
}

// Publish lists a service at this node.
func (n *Node) Publish(offer Offer, service *Service) identity.AgentID {
	n.t.Helper()
	request := publish.Request{Manifest: offer.Manifest(n.Keys.WalletAddress()), Spec: link.Spec{To: service.URL}, Payout: offer.Payout, Generated: true}
	return Must[publish.Published](n, http.MethodPost, "/v1/node/services", request).Agent
}

// Find returns the names of the agents that this node finds, best first.
func (n *Node) Find(capability string) (names []string) {
	n.t.Helper()
	for _, hit := range Must[native.Page](n, http.MethodGet, "/v1/network/discover?capability="+url.QueryEscape(capability), nil).Agents {
		names = append(names, hit.Name)
	}
	return names
}

// Input fits an Offer's default schema.
const Input = `{"text":"hello"}`

// Call buys through this node. An order's empty target and input take the defaults.
func (n *Node) Call(order call.Order) (call.Result, error) {
	order.Target = cmp.Or(order.Target, Capability)
	if order.Input == nil {
		order.Input = jsontext.Value(Input)
	}
	return Ask[call.Result](n, http.MethodPost, "/v1/node/calls", order)
}

// ExecuteURL is where a stranger calls an agent through this node.
func (n *Node) ExecuteURL(agent identity.AgentID) string {
	return n.URL + "/v1/network/agents/" + agent.String() + "/execute"
}
