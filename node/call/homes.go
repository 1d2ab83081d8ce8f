package call

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/multiformats/go-multiaddr"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/internal/p2p"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/call/link"
)

// ResourceHeader tells a home which URL the caller used at the forwarding node.
const ResourceHeader = "Hanse-Resource"

const maxReplyBytes = link.MaxResultBytes + 64<<10

// ErrNotSent marks the error of a request that surely never reached the home.
var ErrNotSent = errors.New("no connection was made")

// Home is a node and where it says it can be dialled.
type Home struct {
	Node  identity.NodeKey      `json:"node"`
	Addrs []multiaddr.Multiaddr `json:"addrs"`
}

// Homes sends requests to agents' home nodes.
type Homes struct {
	Web     *p2p.Web
	Schemes escrow.Schemes
	// forwarding is set for the requests of a caller at another node.
	forwarding bool
}

// Execute posts a request envelope to an agent's home.
func (h Homes) Execute(ctx context.Context, home Home, agent identity.AgentID, body []byte, payment, resource string) (Reply, error) {
	// An Idempotency-Key with no value lets net/http resend on a new stream if a kept one has died.
	header := http.Header{"Idempotency-Key": nil, escrow.PaymentHeader: {payment}, ResourceHeader: {resource}}
	return h.send(ctx, home, http.MethodPost, "/v1/network/agents/"+agent.String()+"/execute", header, body)
}

// Forward is Execute for a caller at another node. Once a payment may have reached the home, losing
// the connection is no failure: the request is sent again, and then reported as undecided.
func (h Homes) Forward(ctx context.Context, home Home, agent identity.AgentID, body []byte, payment, resource string) (Reply, error) {
	const retryFor = 15 * time.Second
	h.forwarding = true
	reply, err := h.Execute(ctx, home, agent, body, payment, resource)
	if err == nil {
		return reply, nil
	}
	_, proof, malformed := h.Schemes.Read(payment)
	if malformed != nil {
		return reply, err
	}
	for giveUp := time.Now().Add(retryFor); time.Now().Before(giveUp) && work.Sleep(ctx, time.Second) == nil; {
		// A home that is too busy to look says nothing of the first try.
		reply, err = h.Execute(ctx, home, agent, body, payment, resource)
		if err == nil && reply.Status != http.StatusTooManyRequests && reply.Status != http.StatusServiceUnavailable {
			return reply, nil
		}
	}
	id := RequestID(home.Node, proof.Name, proof.Extra[SecretMember])
	return PendingReply(id, id)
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
	reply.Close()
	if reply.Status != http.StatusOK {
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
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	request, err := http.NewRequestWithContext(ctx, method, h.Web.URL(home.Node.Peer(), home.Addrs, path), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := h.Web.RoundTrip(request)
	if err != nil && !connected.Load() {
		err = fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	if err != nil {
		return nil, Unreachable(home, err)
	}
	return response, nil
}

func (h Homes) readReply(ctx context.Context, home Home, response *http.Response) (reply Reply, err error) {
	reply = Reply{
		Status:    response.StatusCode,
		Challenge: response.Header.Get(escrow.ChallengeHeader),
		Settled:   response.Header.Get(escrow.ResponseHeader),
	}
	if reply.Status == http.StatusOK && IsEventStream(response.Header.Get("Content-Type")) {
		reply.Stream = response.Body
		return reply, nil
	}
	defer response.Body.Close()
	stage := memory.Replies
	if h.forwarding {
		stage = memory.Forwarded
	}
	reply.Body, err = stage.ReadAll(ctx, http.MaxBytesReader(nil, response.Body, maxReplyBytes))
	if err != nil {
		return Reply{}, Unreachable(home, err)
	}
	if reply.Status < http.StatusOK || reply.Status > 599 {
		return Reply{}, Unreachable(home, errors.New("it sent no final status"))
	}
	return reply, nil
}

// Unreachable is the error of a home that gave no whole answer. Users see the fault alone, and the log its cause too.
func Unreachable(home Home, cause error) error {
	return fmt.Errorf("%w: %w", fault.New("home_unreachable", "the node %s cannot be reached", home.Node), cause)
}

// PartsPath is where an agent's home serves a part of its manifest. The part's hash follows.
func PartsPath(agent string) string { return "/v1/network/agents/" + agent + "/parts/" }

// Part is a catalog.FetchPart.
func (h Homes) Part(ctx context.Context, listing *dht.Listing, hash identity.Hash) ([]byte, error) {
	home := h.Reach(ctx, listing.Servers())
	response, err := h.File(ctx, home, PartsPath(listing.Agent.String())+hash.String(), "")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	part, err := io.ReadAll(io.LimitReader(response.Body, manifest.MaxPartBytes))
	if err != nil {
		return nil, Unreachable(home, err)
	}
	return part, nil
}

// ChannelPath is where a seller's node takes its buyers' messages about their channels.
const ChannelPath = "/v1/network/channel"

// ChannelSellers carries a channel scheme's messages, which it does not read.
type ChannelSellers[Message, Standing any] struct{ Web *p2p.Web }

// Ask sends a message to a seller's node.
func (s ChannelSellers[Message, Standing]) Ask(ctx context.Context, home identity.NodeKey, m Message) (standing Standing, err error) {
	body, err := json.Marshal(m)
	if err != nil {
		return standing, err
	}
	reply, err := Homes{Web: s.Web}.send(ctx, Home{Node: home}, http.MethodPost, ChannelPath, http.Header{"Idempotency-Key": nil}, body)
	if err != nil {
		return standing, err
	}
	reply.Close()
	if reply.Status != http.StatusOK {
		return standing, reply.Refusal()
	}
	if json.Unmarshal(reply.Body, &standing) != nil {
		return standing, fault.New("bad_answer", "the seller's account of the channel is malformed")
	}
	return standing, nil
}

const (
	// nextAfter is how long one server has to answer before the next is asked too.
	nextAfter      = 500 * time.Millisecond
	readyTimeout   = 10 * time.Second
	longestRefusal = 4 << 10
)

// ReadyPath is where a node says whether it would take a call to the agent now.
func ReadyPath(agent string) string { return "/v1/network/agents/" + agent + "/ready" }

// ServerOf is the node that a listing is served by.
func ServerOf(l *dht.Listing) Home { return Home{Node: l.Node(), Addrs: l.Addrs} }

// FirstReady asks an agent's servers in turn, and returns the index of the first to say that it is ready.
func (h Homes) FirstReady(ctx context.Context, servers []*dht.Listing) (index int, err error) {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	type answer struct {
		index int
		err   error
	}
	answers := make(chan answer, len(servers))
	for asked, refused := 0, 0; refused < len(servers); {
		var askNext <-chan time.Time
		if asked < len(servers) {
			go func(i int, l *dht.Listing) { answers <- answer{i, h.askReady(ctx, l)} }(asked, servers[asked])
			asked++
			askNext = time.After(nextAfter)
		}
		select {
		case <-askNext:
		case a := <-answers:
			if a.err == nil {
				return a.index, nil
			}
			err = a.err
			refused++
		}
	}
	return 0, err
}

func (h Homes) askReady(ctx context.Context, l *dht.Listing) error {
	response, err := h.open(ctx, ServerOf(l), http.MethodGet, ReadyPath(l.Agent.String()), http.Header{}, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNoContent {
		return nil
	}
	// This may outlive its call, so it takes none of the call's memory.
	body, err := io.ReadAll(io.LimitReader(response.Body, longestRefusal))
	if err != nil {
		return Unreachable(ServerOf(l), err)
	}
	return Reply{Status: response.StatusCode, Body: body}.Refusal()
}

// Reach picks a server that is ready, or else the first. It keeps to the order given, so that a stock client
// keeps to one channel.
func (h Homes) Reach(ctx context.Context, servers []*dht.Listing) Home {
	index := 0
	if len(servers) > 1 {
		index, _ = h.FirstReady(ctx, servers) // The request itself then gets the refusal.
	}
	return ServerOf(servers[index])
}
