package statement

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/escrow/journal"
	"hanse/ledger/ledgertest"
	"hanse/node/call"
)

func TestASaleWhoseRecordHasExpiredNamesItsNode(t *testing.T) {
	seller := ledgertest.New(t, "seller")
	earnings := Earnings{Books: &Books{Recorder: &Recorder{Ledger: seller.Ledger}}}
	s := &Statement{Lines: []journal.Line{{Kind: journal.Sale, Account: journal.Channel, Amount: 100, ID: "req_1"}}}
	var sales []call.Sale
	require.NoError(t, earnings.visitExpired(s, nil, func(sold call.Sale) error {
		sales = append(sales, sold)
		return nil
	}))
	require.Len(t, sales, 1)
	require.Equal(t, seller.Self(), sales[0].Node)
}
