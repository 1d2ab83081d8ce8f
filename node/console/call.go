package console

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"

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
		return "", badRequest("say how much the call may cost at most")
	}
	order := call.Order{
		ID: fmt.Sprintf("console-%s-%.6x", f["nonce"], sha256.Sum256(input)), Target: f["agent"], Capability: f["capability"], Input: input, MaxPrice: ceiling,
	}
	return root + "calls/" + url.PathEscape(order.ID), c.send(r.Context(), http.MethodPost, "/v1/node/calls", native.Purchase{Order: order, Detach: true})
}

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
	return page{Template: "call", Title: "Call", Section: "money", Data: p, Live: true}, err
}

func (c *Console) answerFile(r *http.Request, start func(string) io.Writer) error {
	return c.API().Copy(r.Context(), start("answer.json"), http.MethodGet, callPath(r), nil)
}

func (c *Console) boughtFile(r *http.Request, start func(string) io.Writer) error {
	result, err := get[call.Result](r.Context(), c, callPath(r))
	if err != nil {
		return err
	}
	file, _ := result.File() // The next request refuses a result that is no file.
	return c.API().Copy(r.Context(), start("result"+file.Extension()), http.MethodGet, call.BoughtPath+url.PathEscape(r.PathValue("id")), nil)
}
