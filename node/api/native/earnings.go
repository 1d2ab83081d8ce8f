package native

import (
	"io"
	"net/http"
	"time"

	"hanse/internal/fault"
	"hanse/internal/sheet"
	"hanse/node/call"
	"hanse/node/call/sell"
)

func (s *Server) earnings(r *http.Request) (any, error) {
	params := r.URL.Query()
	var since time.Time
	limit, err := count(params, "limit", defaultPage)
	if err != nil {
		return nil, err
	}
	if params.Get("since") != "" {
		if since, err = time.Parse(time.DateOnly, params.Get("since")); err != nil {
			return nil, fault.New("bad_request", "since is a UTC date, such as 2027-01-31")
		}
	}
	if params.Get("format") != "csv" {
		return s.Seller.Earnings(since, limit)
	}
	return s.download("text/csv; charset=utf-8", func(w io.Writer) error { return WriteSales(w, s.Seller, since) }), nil
}

// WriteSales writes every sale since a time as CSV, newest first.
func WriteSales(w io.Writer, seller *sell.Seller, since time.Time) error {
	rows := sheet.NewWriter(w, "time", "request_id", "trace_id", "agent_id", "capability", "status", "error", "amount_usd",
		"fee_usd", "payment", "payer", "pay_to", "transaction", "refund", "refund_transaction")
	err := seller.Sales(since, func(sale call.Sale) error {
		var refund call.Refund
		var transaction string
		if sale.Refund != nil {
			refund = *sale.Refund
		}
		if sale.Transaction != nil {
			transaction = *sale.Transaction
		}
		return rows.Row(sale.Created.Format(time.RFC3339), sale.RequestID, sale.TraceID, sale.Payee.String(), sale.Capability,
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
