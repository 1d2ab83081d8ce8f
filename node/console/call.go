package console

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/node/api/native"
	"hanse/node/call"
)

func (c *Console) buy(r *http.Request, f form) (string, error) {
	input, err := inputOf(f)
	if err != nil {
		return "", err
	}
	ceiling, err := dollars("the most to pay", f["max_price"])
	if err != nil {
		return "", err
	}
	if ceiling == nil {
		return "", fault.New("bad_request", "say how much the call may cost at most")
	}
	formID := "console-" + f["nonce"] + "-"
	if f["unanswered"] == "true" {
		earlier, err := c.callFrom(r.Context(), formID)
		if earlier != "" || err != nil {
			return callPagePath(earlier), err
		}
	}
	order := call.Order{
		ID: fmt.Sprintf("%s%.6x", formID, sha256.Sum256(input)), Target: f["agent"], Capability: f["capability"], Input: input, MaxPrice: ceiling,
	}
	return callPagePath(order.ID), c.send(r.Context(), http.MethodPost, "/v1/node/calls", native.Purchase{Order: order, Detach: true})
}

// callFrom finds the call that a form made though its reply was lost. Its input may have been edited since.
func (c *Console) callFrom(ctx context.Context, formID string) (id string, err error) {
	history, err := get[native.History](ctx, c, "/v1/node/calls?limit=1000")
	for _, made := range history.Calls {
		if strings.HasPrefix(made.ID, formID) && !refusedUnpaid(made) {
			return made.ID, nil
		}
	}
	return "", err
}

func refusedUnpaid(s call.Summary) bool {
	return s.Amount == 0 && (s.Status == call.Failed || s.Status == call.Rejected)
}

func callPagePath(id string) string { return root + "calls/" + url.PathEscape(id) }

type callPage struct {
	call.Result
	Seller  string
	Receipt call.Receipt
	Payment payment
	// Output is the result, or the description of a file.
	Output string
	IsFile bool
	// Again is true after a form that was sent more than once.
	Again bool
}

func callPath(r *http.Request) string {
	return "/v1/node/calls/" + url.PathEscape(r.PathValue("id")) + "?wait=1"
}

func (c *Console) call(r *http.Request) (page, error) {
	result, err := get[call.Result](r.Context(), c, callPath(r))
	p := callPage{
		Result: result, Seller: c.Name(result.Agent), Receipt: result.Signed(), Output: string(result.Result), IsFile: result.FileURL != "",
		Again: r.URL.Query().Has("again"),
	}
	p.Payment = paymentFor(result)
	if err == nil && p.Receipt.RequestID == "" {
		p.Payment, err = c.paymentWithoutReceipt(result.ID)
	}
	return page{Template: "call", Title: "Call", Section: "money", Data: p, Live: true}, err
}

// paymentWithoutReceipt is by this node's own record, since money can move before a seller answers, or though it never does.
func (c *Console) paymentWithoutReceipt(id string) (payment, error) {
	purchase, err := c.Buyer.Purchase(id)
	if errors.Is(err, store.ErrNotFound) {
		return paymentOf(0, "", ""), nil
	}
	return paymentListed(purchase), err
}

func (c *Console) answerFile(r *http.Request, start func(string) io.Writer) error {
	return c.API.Copy(r.Context(), start("answer.json"), http.MethodGet, callPath(r), nil)
}

func (c *Console) boughtFile(r *http.Request, start func(string) io.Writer) error {
	result, err := get[call.Result](r.Context(), c, callPath(r))
	if err != nil {
		return err
	}
	file, _ := result.File() // The next request refuses a result that is no file.
	return c.API.Copy(r.Context(), start("result"+file.Extension()), http.MethodGet, call.BoughtPath+url.PathEscape(r.PathValue("id")), nil)
}
