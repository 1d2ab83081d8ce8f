package console_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/node/call"
	"hanse/node/role/verifier"
)

func TestMoneyPagesSayWhatBecameOfEachPayment(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 3})
	seller, buyer := net.Nodes[1], net.Nodes[2]
	shop, shopper := signInAsOperator(t, seller), signInAsOperator(t, buyer)
	failing := nodetest.Serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	broken := seller.Publish(nodetest.Offer{Name: "broken", Capability: "data.broken@1", Price: "0.10"}, failing).String()

	_, _ = buyer.Call(call.Order{ID: "failed", Target: broken})
	nodetest.Await(t, "the refund", func() bool { return strings.Contains(shop.page("/console/money"), "refunded $0.10") })
	require.NotContains(t, shop.page("/console/money"), "in this period. <code>hanse publish", "a failed sale is a sale")

	_, _ = nodetest.Ask[any](buyer, http.MethodPost, "/v1/node/calls", object{"id": "escrowed", "target": broken, "input": object{"text": "x"}, "escrow": true})
	nodetest.Await(t, "the escrow's refund", func() bool { return strings.Contains(shopper.page("/console/calls/escrowed"), "refunded") })
	require.NotContains(t, shopper.page("/console/calls/escrowed"), "Paid to")
	shop.page("/console/sales/" + nodetest.Must[call.Result](buyer, http.MethodGet, "/v1/node/calls/escrowed", nil).RequestID)

	printer := seller.Publish(nodetest.Offer{Name: "printer", Capability: "data.print@1", Output: "true"}, nodetest.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/pdf")
		_, _ = w.Write([]byte("%PDF-1.7"))
	})).String()
	_, err := buyer.Call(call.Order{ID: "print", Target: printer})
	require.NoError(t, err)
	require.Contains(t, shopper.fetch(http.MethodGet, "/console/files/print", "").Header.Get("Content-Disposition"), "result.pdf")
	noFile := shopper.fetch(http.MethodGet, "/console/files/escrowed", "")
	require.Equal(t, http.StatusNotFound, noFile.Status)
	require.Empty(t, noFile.Header.Get("Content-Disposition"), "a refusal is a page, and not a file to save")

	refusing := nodetest.Serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnprocessableEntity) })
	picky := seller.Publish(nodetest.Offer{Name: "picky", Capability: "data.picky@1", Price: "0.01"}, refusing).String()
	for i := range 12 {
		_, _ = buyer.Call(call.Order{ID: fmt.Sprint(verifier.CallPrefix, i), Target: printer})
		refused, err := buyer.Call(call.Order{Target: picky, Pay: "channel"})
		require.NoError(t, err)
		require.Equal(t, call.Rejected, refused.Status)
	}
	page := shopper.page("/console/money")
	require.Contains(t, page, "/console/calls/failed")
	require.Equal(t, 3, strings.Count(page, "/console/calls/"))
}
