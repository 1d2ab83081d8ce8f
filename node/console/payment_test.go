package console

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/node/call"
)

func show(t *testing.T, part string, data any) string {
	var html bytes.Buffer
	require.NoError(t, templates()["money"].ExecuteTemplate(&html, part, data))
	return html.String()
}

func TestAPaymentThatExpiredIsNotShownAsPaid(t *testing.T) {
	expired := paymentOf(10_000, escrow.Expired, "")
	require.Contains(t, show(t, "amount", expired), "<s>$0.01</s>")
	require.Contains(t, show(t, "payment", expired), "not paid")
}

func TestARefundUnderWayIsNotOfferedAgain(t *testing.T) {
	html := show(t, "stuck", stuckMoney{Refunds: []call.Receipt{{Amount: 10_000, Refund: &call.Refund{Status: call.RefundOwed, From: "0x1"}}}})
	require.Contains(t, html, "A refund of $0.01 is owed")
	require.Contains(t, html, "The node is sending it")
	require.NotContains(t, html, "<button")
}
