package native

import (
	"context"
	"io"
	"math"
	"net/http"
	"time"

	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/ptr"
	"hanse/internal/sheet"
	"hanse/node/api"
	"hanse/node/call"
	"hanse/node/statement"
)

func (s *Server) statement(r *http.Request) (any, error) {
	p := paramsOf(r)
	limit := p.count("limit", math.MaxInt32)
	since, until := p.date("since"), p.date("until")
	period := statement.Period{Since: since}
	switch {
	case p.err != nil:
		return nil, p.err
	case until.IsZero():
	case until.Before(since):
		return nil, fault.New("bad_request", "until is before since")
	default:
		// Both days are included.
		period.Until = until.AddDate(0, 0, 1)
	}
	if s.Books == nil {
		return nil, wallet.ErrNoChain
	}
	result, err := s.Books.Statement(r.Context(), period)
	if err != nil {
		return nil, err
	}
	result.Lines = result.Lines[max(0, len(result.Lines)-limit):]
	if p.Get("format") != "csv" {
		return s.download("application/json", result.WriteJSON), nil
	}
	// A spreadsheet has nowhere to say that it is incomplete.
	if result.Problem != "" {
		return nil, fault.New("chain_unreachable", "the statement would lack the newest transfers: %s", result.Problem)
	}
	return s.download("text/csv; charset=utf-8", result.WriteCSV), nil
}

func (s *Server) earnings(r *http.Request) (any, error) {
	p := paramsOf(r)
	limit, since := p.count("limit", defaultPage), p.date("since")
	if p.err != nil {
		return nil, p.err
	}
	earnings := statement.Earnings{Seller: s.Seller, Books: s.Books}
	if p.Get("format") != "csv" {
		return earnings.Sum(r.Context(), since, limit)
	}
	return s.download("text/csv; charset=utf-8", func(w io.Writer) error { return writeSales(r.Context(), w, earnings, since) }), nil
}

// writeSales writes every sale since a time as CSV, newest first.
func writeSales(ctx context.Context, w io.Writer, earnings statement.Earnings, since time.Time) error {
	rows := sheet.NewWriter(w, "time", "request_id", "trace_id", "agent_id", "capability", "status", "error", "amount_usd",
		"fee_usd", "payment", "payer", "pay_to", "transaction", "refund", "refund_transaction")
	err := earnings.Sales(ctx, since, func(sale call.Sale) error {
		refund, transaction := ptr.OrZero(sale.Refund), *ptr.OrZero(sale.Transaction)
		return rows.Row(sale.Created.Format(time.RFC3339), sale.RequestID, sale.TraceID, api.AgentText(sale.Payee), sale.Capability,
			string(sale.Status), sale.ErrorCode, string(sale.AmountUSD), string(sale.FeeUSD), sale.Settlement, sale.Payer, sale.PayTo,
			transaction, string(refund.Status), refund.Transaction)
	})
	if err != nil {
		return err
	}
	return rows.Finish()
}
