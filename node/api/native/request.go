package native

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"hanse/internal/fault"
	"hanse/node/api"
	"hanse/node/call"
)

func withBody[T any](handle func(*http.Request, T) (any, error), options ...json.Options) Handler {
	return api.WithBody(call.MaxRequestBytes, handle, options...)
}

// passBody serves a function that needs nothing of a request but its body.
func passBody[In, Out any](act func(context.Context, In) (Out, error), options ...json.Options) Handler {
	return withBody(func(r *http.Request, body In) (any, error) { return act(r.Context(), body) }, options...)
}

// strictly is for a body in which a member that nothing reads may have been meant to limit what is paid.
var strictly = json.RejectUnknownMembers(true)

// params reads a request's query. err is the first thing that was wrong with it.
type params struct {
	url.Values
	err error
}

func paramsOf(r *http.Request) *params { return &params{Values: r.URL.Query()} }

func (p *params) check(err error, format string, args ...any) {
	if err != nil && p.err == nil {
		p.err = fault.New("bad_request", format, args...)
	}
}

func (p *params) count(name string, absent int) int {
	n, err := strconv.ParseUint(cmp.Or(p.Get(name), strconv.Itoa(absent)), 10, 31)
	p.check(err, "%s must be a whole number", name)
	return int(n)
}

func (p *params) date(name string) time.Time {
	date, err := time.Parse(time.DateOnly, cmp.Or(p.Get(name), time.Time{}.Format(time.DateOnly)))
	p.check(err, "%s is a UTC date, such as 2027-01-31", name)
	return date
}

// withLimit gives a handler the number of items that the query asks for.
func withLimit(handle func(*http.Request, int) (any, error)) Handler {
	return func(r *http.Request) (any, error) {
		p := paramsOf(r)
		limit := p.count("limit", defaultPage)
		if p.err != nil {
			return nil, p.err
		}
		return handle(r, limit)
	}
}
