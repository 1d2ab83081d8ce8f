package node_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/money"
	"hanse/internal/nodetest"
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
