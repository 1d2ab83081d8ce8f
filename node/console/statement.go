package console

import (
	"cmp"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"hanse/escrow/journal"
	"hanse/node/statement"
)

const (
	linesShown = 50
	sumsShown  = 10
)

// kindWords names each kind of line.
var kindWords = map[journal.Kind]string{
	journal.Sale: "Sale", journal.Purchase: "Purchase", journal.RefundPaid: "Refund to a buyer", journal.RefundReceived: "Refund to you",
	journal.BountyPaid: "Bounty paid", journal.BountyRefund: "Bounty returned", journal.BountyWon: "Bounty won",
	journal.Fee: "Gateway fee", journal.HostedSale: "Taken for a hosted agent", journal.HostedShare: "Passed on to a hosted agent",
	journal.Transfer: "Sent by you", journal.Outside: "Transfer made outside hanse", journal.Difference: "Unexplained difference",
	journal.ChannelTransfer: "Between wallet and channel", journal.ChannelUnreceipted: "Channel change with no receipt",
}

type statementPage struct {
	statement.Statement
	// From and To are the period's first and last days, as the form has them.
	From, To string
}

func kindName(kind journal.Kind) string { return cmp.Or(kindWords[kind], string(kind)) }

func statementQuery(r *http.Request) url.Values {
	asked := r.URL.Query()
	if !asked.Has("since") {
		asked.Set("since", firstDay(time.Now(), defaultPeriod).Format(time.DateOnly))
	}
	return url.Values{"since": {asked.Get("since")}, "until": {asked.Get("until")}}
}

func (c *Console) statement(r *http.Request) (page, error) {
	query := statementQuery(r)
	query.Set("limit", strconv.Itoa(linesShown))
	s, err := get[statement.Statement](r.Context(), c, "/v1/node/statement?"+query.Encode())
	slices.Reverse(s.Lines)
	for i, sum := range s.ByKind {
		s.ByKind[i].Name = kindName(journal.Kind(sum.Name))
	}
	s.ByService, s.ByParty = statement.Largest(s.ByService, sumsShown), statement.Largest(s.ByParty, sumsShown)
	p := statementPage{s, query.Get("since"), query.Get("until")}
	return page{Template: "statement", Title: "Statement", Section: "money", Data: p, Live: true}, err
}

func (c *Console) statementSheet(r *http.Request, start func(string) io.Writer) error {
	return c.API.Copy(r.Context(), start("statement.csv"), http.MethodGet, "/v1/node/statement?format=csv&"+statementQuery(r).Encode(), nil)
}

// signedDollars has a sign either way, since a statement has money going both.
func signedDollars(a journal.Amount) string {
	if a < 0 {
		return "−$" + (-a).Dollars()
	}
	return "+$" + a.Dollars()
}
