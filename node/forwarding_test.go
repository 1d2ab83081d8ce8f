package node_test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/ledger/network"
	"hanse/node/api/native"
	"hanse/node/call/link"
)

func TestForwardedRepliesShareBoundedMemory(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true})
	n, unfinished := net.Nodes[0], make([]byte, link.MaxResultBytes)
	rogue := rogueHome(t, net, func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(unfinished)
		<-r.Context().Done()
	})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	require.Contains(t, atOnce(17, func(int) int {
		defer cancel()
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, n.ExecuteURL(rogue), strings.NewReader(nodetest.Envelope))
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return 0
		}
		defer response.Body.Close()
		return response.StatusCode
	}), http.StatusServiceUnavailable)
}

func TestAPaidRequestGetsItsAnswerAgainAfterTheAgentHasMoved(t *testing.T) {
	t.Parallel()
	net, service := nodetest.Start(t, nodetest.Options{Nodes: 2}), newOrigin(t)
	old, next, payer := net.Nodes[0], net.Nodes[1], nodetest.NewPayer(t, net.Chain.Terms(), money.USD)
	g, manifest := newGuest(t, old), pricedDexL(service.URL)
	agent := g.join(manifest, service)
	url := next.ExecuteURL(agent)
	offer := payer.Ask(url)
	transfer := payer.Authorize(offer)
	first := payer.Pay(url, nodetest.Envelope, offer, transfer)
	require.Equal(t, http.StatusOK, first.Status, first.Body)

	g = g.signIn(next)
	application := g.application(manifest)
	application.Agent = agent
	_, err := g.submit(application)
	requireRefusal(t, "move_signature_needed", err)
	application.MoveSignature = g.sign(toSign(err))
	g.finish(application, service)
	require.Equal(t, next.Status().Peer, nodetest.Must[native.Agent](next, http.MethodGet, "/v1/network/agents/"+agent.String(), nil).Node)
	require.Equal(t, first.Body, payer.Pay(url, nodetest.Envelope, offer, transfer).Body)
}

func TestABusyHomeDecidesNothingOfAPaymentThatMayHaveReachedIt(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true})
	var tries atomic.Int32
	rogue := rogueHome(t, net, func(w http.ResponseWriter, _ *http.Request) {
		switch tries.Add(1) {
		case 1:
			w.Header().Set("Content-Length", "1") // The reply breaks off.
		case 2:
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	payment := x402.PaymentHeader(network.Chain{Network: "eip155:1"}, escrow.Offer{}, escrow.Transfer{Signature: []byte{1}})
	require.Equal(t, http.StatusOK, nodetest.Fetch(http.MethodPost, net.Nodes[0].ExecuteURL(rogue), nodetest.Envelope, escrow.PaymentHeader, payment).Status)
}
