package call

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/multiformats/go-multiaddr"

	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/internal/p2p"
	"hanse/ledger/identity"
	"hanse/node/call/link"
)

// ResourceHeader tells a home which URL the caller used at the forwarding node.
const ResourceHeader = "Hanse-Resource"

const maxReplyBytes = link.MaxResultBytes + 64<<10

// Home is a node and where it says it can be dialled.
type Home struct {
	Node  identity.NodeKey      `json:"node"`
	Addrs []multiaddr.Multiaddr `json:"addrs"`
}

// PaidHome returns the node whose 402 a payment header answers.
func PaidHome(payment string) (home Home, ok bool) {
	_, extra, err := x402.ReadPayment(payment)
	ok = err == nil && home.Node.UnmarshalText([]byte(extra[homeMember])) == nil
	return home, ok
}

// Homes sends requests to agents' home nodes.
type Homes struct {
	Web *p2p.Web
}

// Execute posts a request envelope to an agent's home.
func (h Homes) Execute(ctx context.Context, home Home, agent identity.AgentID, body []byte, payment, resource string) (Reply, error) {
	// An Idempotency-Key with no value lets net/http resend on a new stream if a kept one has died.
	header := http.Header{"Idempotency-Key": nil, x402.PaymentHeaderName: {payment}, ResourceHeader: {resource}}
	return h.send(ctx, home, http.MethodPost, "/v1/network/agents/"+agent.String()+"/execute", header, body)
}

// Forward is Execute for a caller at another node. Once a payment may have reached the home, losing
// the connection is no failure: the request is sent again, and then reported as undecided.
func (h Homes) Forward(ctx context.Context, home Home, agent identity.AgentID, body []byte, payment, resource string) (Reply, error) {
	const patience = 15 * time.Second
	reply, err := h.Execute(ctx, home, agent, body, payment, resource)
	if err == nil {
		return reply, nil
	}
	transfer, extra, malformed := x402.ReadPayment(payment)
	if malformed != nil {
		return reply, err
	}
	for giveUp := time.Now().Add(patience); time.Now().Before(giveUp) && pause(ctx, time.Second) == nil; {
		// A home that is too busy to look says nothing of the first try.
		reply, err = h.Execute(ctx, home, agent, body, payment, resource)
		if err == nil && reply.Status != http.StatusTooManyRequests && reply.Status != http.StatusServiceUnavailable {
			return reply, nil
		}
	}
	id := requestID(home.Node, string(transfer.Name()), extra[secretMember])
	return pendingReply(id, id)
}

// Receipt fetches and checks a receipt from the node that made it.
func (h Homes) Receipt(ctx context.Context, network identity.NetworkID, id string) (jsontext.Value, error) {
	node, err := HomeOf(id)
	if err != nil {
		return nil, err
	}
	reply, err := h.send(ctx, Home{Node: node}, http.MethodGet, "/v1/network/receipts/"+id, http.Header{}, nil)
	if err != nil {
		return nil, err
	}
	if reply.Close(); reply.Status != http.StatusOK {
		return nil, reply.Refusal()
	}
	if receipt, err := VerifyReceipt(reply.Body, network); err != nil || receipt.RequestID != id {
		return nil, fault.New("bad_answer", "the node %s sent a receipt that does not verify", node)
	}
	return reply.Body, nil
}

// File fetches a sold file, or the byte range of it that is not empty. The caller closes the body.
func (h Homes) File(ctx context.Context, home Home, path, byteRange string) (*http.Response, error) {
	response, err := h.open(ctx, home, http.MethodGet, path, http.Header{"Range": {byteRange}}, nil)
	if err != nil || response.StatusCode == http.StatusOK || response.StatusCode == http.StatusPartialContent {
		return response, err
	}
	reply, err := h.readReply(ctx, home, response)
	if err != nil {
		return nil, err
	}
	return nil, reply.Refusal()
}

func (h Homes) send(ctx context.Context, home Home, method, path string, header http.Header, body []byte) (Reply, error) {
	response, err := h.open(ctx, home, method, path, header, body)
	if err != nil {
		return Reply{}, err
	}
	return h.readReply(ctx, home, response)
}

func (h Homes) open(ctx context.Context, home Home, method, path string, header http.Header, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, h.Web.URL(home.Node.Peer(), home.Addrs, path), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := h.Web.RoundTrip(request)
	if err != nil {
		return nil, unreachable(home, err)
	}
	return response, nil
}

func (h Homes) readReply(ctx context.Context, home Home, response *http.Response) (reply Reply, err error) {
	reply = Reply{
		Status:    response.StatusCode,
		Challenge: response.Header.Get(x402.ChallengeHeaderName),
		Settled:   response.Header.Get(x402.SettledHeaderName),
	}
	if reply.Status == http.StatusOK && isEventStream(response.Header.Get("Content-Type")) {
		reply.Stream = response.Body
		return reply, nil
	}
	defer response.Body.Close()
	reply.Body, err = memory.Replies.ReadAll(ctx, http.MaxBytesReader(nil, response.Body, maxReplyBytes))
	if err != nil {
		return Reply{}, unreachable(home, err)
	}
	if reply.Status < http.StatusOK || reply.Status > 599 {
		return Reply{}, unreachable(home, errors.New("it sent no final status"))
	}
	return reply, nil
}

func unreachable(home Home, cause error) error {
	return causedBy{fault.New("home_unreachable", "the node %s cannot be reached", home.Node), cause}
}

// causedBy shows users the fault alone, and keeps the cause for the log.
type causedBy struct {
	fault *fault.Error
	cause error
}

func (c causedBy) Error() string   { return c.fault.Message + ": " + c.cause.Error() }
func (c causedBy) Unwrap() []error { return []error{c.fault, c.cause} }

// SetHeaders writes the reply's x402 headers.
func (r Reply) SetHeaders(header http.Header) {
	if r.Challenge != "" {
		header.Set(x402.ChallengeHeaderName, r.Challenge)
	}
	if r.Settled != "" {
		header.Set(x402.SettledHeaderName, r.Settled)
	}
}

// Refusal reads a home's error. Whether money moved is never taken from it.
func (r Reply) Refusal() *fault.Error {
	var body struct {
		Error jsontext.Value `json:"error"`
	}
	_ = json.Unmarshal(r.Body, &body) // What cannot be read is reported by its status.
	var said fault.Error
	status := max(r.Status, http.StatusBadRequest)
	switch {
	case r.Status == http.StatusPaymentRequired:
		return fault.New("payment_refused", "the seller refused the payment: %.200s", string(body.Error))
	case json.Unmarshal(body.Error, &said) != nil || said.Code == "":
		return fault.New("bad_answer", "the seller's node answered HTTP %d with no reason", r.Status)
	}
	return sellerSaid(status, said)
}

// sellerSaid keeps a bounded code and message of a seller's error. An empty code would pass for a success.
func sellerSaid(status int, said fault.Error) *fault.Error {
	return fault.WithStatus(status, fmt.Sprintf("%.64s", cmp.Or(said.Code, "service_failed")), "%.500s", said.Message)
}
