package console

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"hanse/escrow/wallet"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/market/task"
)

// mostStuck is how many refunds, and how many unsettled payments, a page lists.
const mostStuck = 20

func receiptPath(id string) string { return "/v1/network/receipts/" + url.PathEscape(id) }

func (c *Console) sale(r *http.Request) (page, error) {
	// An escrowed sale's id is that of its task, whose house knows where the money is.
	if _, err := task.ParseID(r.PathValue("id")); err == nil {
		shown, err := c.operatorTask(r)
		shown.Section = "money"
		return shown, err
	}
	receipt, err := get[call.Receipt](r.Context(), c, receiptPath(r.PathValue("id")))
	if err == nil && receipt.Node != c.Node {
		err = errNoPage
	}
	return page{Template: "sale", Title: "Sale", Section: "money", Data: receipt, Live: true}, err
}

func (c *Console) receiptFile(r *http.Request, start func(string) io.Writer) error {
	return c.API.Copy(r.Context(), start("receipt.json"), http.MethodGet, receiptPath(r.PathValue("id")), nil)
}

func (c *Console) refund(r *http.Request, f form) (string, error) {
	return "", c.send(r.Context(), http.MethodPost, "/v1/node/earnings/"+url.PathEscape(f["request"])+"/refund", nil)
}

// stuckMoney is what waits for the operator or for the chain.
type stuckMoney struct {
	Refunds   []call.Receipt
	Unsettled []native.Unsettled
	More      bool
}

// NeedsOperator is false while the node is doing all of it by itself, in the usual time.
func (s stuckMoney) NeedsOperator() bool {
	return s.More ||
		slices.ContainsFunc(s.Refunds, func(failed call.Receipt) bool { return failed.Refund.NeedsOperator() }) ||
		slices.ContainsFunc(s.Unsettled, func(u native.Unsettled) bool { return isPast(u.Expires) })
}

func (c *Console) stuckMoney(ctx context.Context, status native.Status) (stuckMoney, error) {
	// A refund is listed with its sale, and would look like a second payment here.
	unsettled := slices.DeleteFunc(slices.Clone(status.Unsettled), func(u native.Unsettled) bool { return strings.HasPrefix(u.Request, wallet.RefundPrefix) })
	stuck := stuckMoney{
		Unsettled: unsettled[:min(len(unsettled), mostStuck)],
		More:      max(len(unsettled), len(status.Unrefunded)) > mostStuck,
	}
	for _, id := range status.Unrefunded[:min(len(status.Unrefunded), mostStuck)] {
		receipt, err := get[call.Receipt](ctx, c, receiptPath(id))
		if err != nil {
			return stuck, err
		}
		stuck.Refunds = append(stuck.Refunds, receipt)
	}
	return stuck, nil
}
