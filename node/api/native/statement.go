package native

import (
	"cmp"
	"math"
	"net/http"
	"net/url"
	"time"

	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/node/statement"
)

func (s *Server) statement(r *http.Request) (any, error) {
	params := r.URL.Query()
	limit, badLimit := count(params, "limit", math.MaxInt32)
	period, badPeriod := periodOf(params)
	if err := cmp.Or(badLimit, badPeriod); err != nil {
		return nil, err
	}
	if s.Books == nil {
		return nil, wallet.ErrNoChain
	}
	result, err := s.Books.Statement(r.Context(), period)
	if err != nil {
		return nil, err
	}
	result.Lines = result.Lines[max(0, len(result.Lines)-limit):]
	if params.Get("format") != "csv" {
		return s.download("application/json", result.WriteJSON), nil
	}
	// A spreadsheet has nowhere to say that it is incomplete.
	if result.Problem != "" {
		return nil, fault.New("chain_unreachable", "the statement would lack the newest transfers: %s", result.Problem)
	}
	return s.download("text/csv; charset=utf-8", result.WriteCSV), nil
}

// periodOf reads two UTC dates, and includes both days.
func periodOf(params url.Values) (period statement.Period, err error) {
	since, badSince := dateOf(params, "since")
	until, badUntil := dateOf(params, "until")
	switch err := cmp.Or(badSince, badUntil); {
	case err != nil:
		return period, err
	case until.IsZero():
		return statement.Period{Since: since}, nil
	case until.Before(since):
		return period, fault.New("bad_request", "until is before since")
	}
	return statement.Period{Since: since, Until: until.AddDate(0, 0, 1)}, nil
}

func dateOf(params url.Values, name string) (time.Time, error) {
	if params.Get(name) == "" {
		return time.Time{}, nil
	}
	date, err := time.Parse(time.DateOnly, params.Get(name))
	if err != nil {
		return date, fault.New("bad_request", "%s is a UTC date, such as 2027-01-31", name)
	}
	return date, nil
}
