//go:build interop

package console_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/node/api/native"
	"hanse/node/call"
)

func TestInteropACallsPagesFollowItsMoney(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 3})
	seller, buyer := net.Nodes[1], net.Nodes[2]
	// The service works until the test tells it to fail.
	fail := make(chan struct{}, 1)
	service := nodetest.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
		select {
		case <-fail:
		case <-t.Context().Done():
		}
		w.WriteHeader(http.StatusInternalServerError)
	})
	agent := seller.Publish(nodetest.Offer{Price: "0.25", Within: "10m"}, service)
	b := startBrowser(t)
	for _, n := range []*nodetest.Node{seller, buyer} {
		b.open(linkOf(n))
		b.see("Checks")
	}
	start := func(order call.Order) (page string) {
		// A seller takes its services off the list while the chain stands still.
		nodetest.Await(t, "the listing", func() bool { return seller.Status().Services[0].Listed && len(buyer.Find(nodetest.Capability)) == 1 })
		order.Target, order.Input = agent.String(), []byte(nodetest.Input)
		nodetest.Must[any](buyer, http.MethodPost, "/v1/node/calls", native.Purchase{Order: order, Detach: true})
		return originOf(buyer) + "/console/calls/" + order.ID
	}
	buyersMoney := originOf(buyer) + "/console/money"

	b.run("a refund under way", func(t *testing.T, b *browser) {
		page := start(call.Order{ID: "refunded", Pay: "exact"})
		b.visit(page, "The service is at work")
		b.see("$0.25 paid")
		b.look("call-running")
		nodetest.Await(t, "the service", func() bool { return service.Runs.Load() == 1 })
		net.Chain.Pause()
		defer net.Chain.Resume()
		fail <- struct{}{}
		b.visit(originOf(seller)+"/console/money", "The node is sending it by itself")
		nodetest.Await(t, "the refund's transfer", func() bool { return len(seller.Status().Unsettled) == 1 })
		b.visit(originOf(seller)+"/console/money", "Payments under way")
		require.NotContains(t, b.text(), "Refund $0.25")
		require.NotContains(t, b.text(), "A payment of", "the refund is listed once")
		b.look("money-refunding")
		b.press("a failed call")
		b.see("The node is sending the refund by itself")
		b.look("sale-refunding")
		b.visit(page, "paid, and a refund is owed")
		b.look("call-refunding")
		net.Chain.Resume()
		b.see("paid, and refunded")
	})

	b.run("a price in escrow, and a restart", func(t *testing.T, b *browser) {
		page := start(call.Order{ID: "escrowed", Escrow: true})
		nodetest.Await(t, "the service", func() bool { return service.Runs.Load() == 2 })
		b.visit(buyersMoney, "held in escrow")
		b.look("money-escrowed")
		b.visit(originOf(seller)+"/console/sales/"+nodetest.Must[native.History](buyer, http.MethodGet, "/v1/node/calls", nil).Calls[0].RequestID, "$0.25 in escrow")
		b.look("sale-escrowed")
		b.visit(page, "The service is at work")
		b.see("$0.25 held in escrow")
		buyer.Restart()
		b.see("You are signed out")
		b.open(linkOf(buyer))
		b.see("Checks")
		fail <- struct{}{}
		b.visit(page, "paid, and refunded")
	})

	b.run("a payment that expires", func(t *testing.T, b *browser) {
		net.Chain.SetMinimumTip(1 << 60)
		page := start(call.Order{ID: "expired", Pay: "exact"})
		nodetest.Await(t, "the payment", func() bool { return len(seller.Status().Unsettled) == 1 })
		net.Chain.Pause()
		b.visit(page, "Waiting for the payment to reach the chain")
		b.see("$0.25 being paid")
		b.look("call-paying")
		b.visit(buyersMoney, "A payment of $0.25 from this node is not on the chain yet")
		b.look("money-paying")
		b.visit(originOf(seller)+"/console/money", "A payment of $0.25 to this node is not on the chain yet")
		b.look("money-being-paid")
		require.NoError(t, net.Chain.Advance(2*time.Hour))
		net.Chain.Resume()
		b.visit(buyersMoney, "not paid")
		b.look("money-expired")
		b.visit(page, "$0.25 not paid")
		b.look("call-expired")
	})
}
