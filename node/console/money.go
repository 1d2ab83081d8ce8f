package console

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"golang.org/x/sync/errgroup"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/sheet"
	"hanse/internal/store"
	"hanse/node/api"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/config"
	"hanse/node/role/verifier"
)

const (
	latestReceipts = 10
	// mostCallsRead bounds the search for the latest purchases.
	mostCallsRead = 10_000
	// refundWatch is how long a failed call's refund is waited for before the charts take it as spent.
	refundWatch = 2 * day
)

const defaultPeriod = 30

var periods = []int{7, defaultPeriod, longestPeriod}

type moneyPage struct {
	Days    int
	Periods []int
	Charts  [2]chart
	// Wallet has no address if the chain did not answer in time.
	Wallet    native.Wallet
	Budget    native.Budget
	Tokens    native.TokenList
	Stuck     stuckMoney
	Sales     []call.Sale
	Purchases []call.Summary
	// LeftOut is true if some calls were no purchases.
	LeftOut bool
}

// Committed is what counts against today's budget.
func (p moneyPage) Committed() money.Amount { return p.Budget.Spent + p.Budget.Reserved }

func (c *Console) money(r *http.Request) (page, error) {
	p, now := moneyPage{Days: defaultPeriod, Periods: periods}, time.Now()
	if days, _ := strconv.Atoi(r.URL.Query().Get("days")); slices.Contains(periods, days) {
		p.Days = days
	}
	reads, ctx := errgroup.WithContext(r.Context())
	for i, t := range []*tally{&c.earned, &c.spent} {
		reads.Go(func() error {
			sums, err := t.days(ctx, now)
			p.Charts[i] = newChart([]string{"Earned", "Spent on calls"}[i], sums, now, p.Days)
			return err
		})
	}
	reads.Go(func() error {
		ctx, cancel := context.WithTimeout(ctx, chainTimeout)
		defer cancel()
		p.Wallet, _ = get[native.Wallet](ctx, c, "/v1/node/wallet") // The page says that it is missing.
		return nil
	})
	reads.Go(into(ctx, c, &p.Budget, "/v1/node/budget"))
	reads.Go(into(ctx, c, &p.Tokens, "/v1/node/tokens"))
	reads.Go(func() error {
		status, err := get[native.Status](ctx, c, "/v1/node/status")
		if err == nil {
			p.Stuck, err = c.stuckMoney(ctx, status)
		}
		return err
	})
	reads.Go(func() (err error) {
		p.Purchases, p.LeftOut, err = c.latestPurchases()
		return err
	})
	reads.Go(func() error {
		return c.Seller.Sales(time.Time{}, func(sale call.Sale) error {
			if p.Sales = append(p.Sales, sale); len(p.Sales) == latestReceipts {
				return store.Stop
			}
			return nil
		})
	})
	err := reads.Wait()
	return page{Template: "money", Live: true, Title: "Money", Section: "money", Data: p}, err
}

func into[T any](ctx context.Context, c *Console, value *T, path string) func() error {
	return func() (err error) {
		*value, err = get[T](ctx, c, path)
		return err
	}
}

func (c *Console) readSales(ctx context.Context, since time.Time) (movements []movement, err error) {
	err = c.Seller.Sales(since, func(sale call.Sale) error {
		var one call.Earnings
		one.Add(sale)
		movements = append(movements, movement{
			At: sale.Created, Amount: one.Net, Taken: one.Taken, Refunded: one.Refunded, Owed: one.Owed,
			Open: sale.Status == call.Pending || sale.Settlement == string(escrow.Pending) || one.Owed > 0,
		})
		return ctx.Err()
	})
	return movements, err
}

func (c *Console) readPurchases(ctx context.Context, since time.Time) (movements []movement, err error) {
	err = c.Buyer.Purchases(since, func(p call.Summary) error {
		m := movement{At: p.Created, Open: p.Status == call.Pending || p.Settlement == escrow.Pending}
		switch {
		case p.Settlement != escrow.Settled:
		case p.Refund == call.Refunded:
			m.Taken, m.Refunded = p.Amount, p.Amount
		default:
			m.Taken, m.Amount = p.Amount, p.Amount
			m.Open = m.Open || p.Amount > 0 && p.Status != call.Completed && time.Since(p.Created) < refundWatch
		}
		movements = append(movements, m)
		return ctx.Err()
	})
	return movements, err
}

// latestPurchases leaves out the verifier's probes, and calls that failed with no payment.
func (c *Console) latestPurchases() (purchases []call.Summary, leftOut bool, err error) {
	read := 0
	err = c.Buyer.Purchases(time.Time{}, func(p call.Summary) error {
		read++
		if !strings.HasPrefix(p.ID, verifier.CallPrefix) && !refusedUnpaid(p) {
			purchases = append(purchases, p)
		}
		if len(purchases) == latestReceipts || read == mostCallsRead {
			return store.Stop
		}
		return nil
	})
	return purchases, read > len(purchases), err
}

func (c *Console) salesSheet(r *http.Request, start func(string) io.Writer) error {
	return c.API.Copy(r.Context(), start("sales.csv"), http.MethodGet, "/v1/node/earnings?format=csv", nil)
}

func (c *Console) purchasesSheet(_ *http.Request, start func(string) io.Writer) error {
	rows := sheet.NewWriter(start("purchases.csv"), "time", "id", "request_id", "agent_id", "agent_name", "capability", "status", "amount_usd", "payment", "transaction", "refund")
	err := c.Buyer.Purchases(time.Time{}, func(p call.Summary) error {
		var transaction string
		if p.Settlement == escrow.Settled && p.Transaction != (common.Hash{}) {
			transaction = p.Transaction.Hex()
		}
		return rows.Row(p.Created.Format(time.RFC3339), p.ID, p.RequestID, api.AgentText(p.Agent), c.Name(p.Agent), p.Capability,
			string(p.Status), p.Amount.Dollars(), string(p.Settlement), transaction, string(p.Refund))
	})
	if err != nil {
		return err
	}
	return rows.Finish()
}

// dollars reads an amount as people type it. It is nil for none.
func dollars(what, typed string) (*money.Amount, error) {
	if typed = strings.TrimSpace(typed); typed == "" {
		return nil, nil
	}
	var amount config.Dollars
	if err := amount.UnmarshalText([]byte(strings.TrimPrefix(typed, "$"))); err != nil {
		return nil, fault.New("bad_request", "%s: %.200s", what, err)
	}
	return &amount.Amount, nil
}

func (c *Console) setBudget(r *http.Request, f form) (_ string, err error) {
	var limits native.NewLimits
	if limits.PerCall, err = dollars("the limit for a call", f["per_call"]); err != nil {
		return "", err
	}
	if limits.PerDay, err = dollars("the limit for a day", f["per_day"]); err != nil {
		return "", err
	}
	return "", c.send(r.Context(), http.MethodPatch, "/v1/node/budget", limits)
}
