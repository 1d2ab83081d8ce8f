package native

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"time"

	"hanse/internal/sheet"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/statement"
)

func (s *Server) earnings(r *http.Request) (any, error) {
	params := r.URL.Query()
	limit, badLimit := count(params, "limit", defaultPage)
	since, badSince := dateOf(params, "since")
	if err := cmp.Or(badLimit, badSince); err != nil {
		return nil, err
	}
	earnings := statement.Earnings{Seller: s.Seller, Books: s.Books}
	if params.Get("format") != "csv" {
		return earnings.Sum(r.Context(), since, limit)
	}
	return s.download("text/csv; charset=utf-8", func(w io.Writer) error { return writeSales(r.Context(), w, earnings, since) }), nil
}

// writeSales writes every sale since a time as CSV, newest first.
func writeSales(ctx context.Context, w io.Writer, earnings statement.Earnings, since time.Time) error {
	rows := sheet.NewWriter(w, "time", "request_id", "trace_id", "agent_id", "capability", "status", "error", "amount_usd",
		"fee_usd", "payment", "payer", "pay_to", "transaction", "refund", "refund_transaction")
	err := earnings.Sales(ctx, since, func(sale call.Sale) error {
		var refund call.Refund
		var agent, transaction string
		if sale.Payee != (identity.AgentID{}) {
			agent = sale.Payee.String()
		}
		if sale.Refund != nil {
			refund = *sale.Refund
		}
		if sale.Transaction != nil {
			transaction = *sale.Transaction
		}
		return rows.Row(sale.Created.Format(time.RFC3339), sale.RequestID, sale.TraceID, agent, sale.Capability,
			string(sale.Status), sale.ErrorCode, string(sale.AmountUSD), string(sale.FeeUSD), sale.Settlement, sale.Payer, sale.PayTo,
			transaction, string(refund.Status), refund.Transaction)
	})
	if err != nil {
		return err
	}
	return rows.Finish()
}

func (s *Server) refund(r *http.Request) (any, error) {
	return s.Seller.Refund(r.Context(), r.PathValue("id"))
}
