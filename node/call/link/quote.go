package link

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/url"

	"hanse/internal/memory"
	"hanse/internal/money"
)

// Quoter is a Link whose service can price a job without doing it.
type Quoter interface {
	// Quote gives the service the job's input, with the most that it may ask as PriceUSD.
	Quote(ctx context.Context, job Job) (money.Amount, error)
}

// QuoterOf returns nil for a link that cannot ask for a price.
func QuoterOf(l Link) Quoter {
	if checked, ok := l.(withHealth); ok {
		l = checked.Link
	}
	quoter, _ := l.(Quoter)
	return quoter
}

func parsePrice(text string) (money.Amount, error) {
	price, err := money.ParseUSD(fmt.Sprintf("%.40s", text))
	if err != nil {
		return 0, &Failure{Code: "bad_quote", Message: `the service's price is not a decimal string such as "0.40"`, Detail: err.Error()}
	}
	return price, nil
}

// withQuotes asks a URL of its own for prices.
type withQuotes struct {
	Link
	caller
	url *url.URL
}

func (q withQuotes) Quote(ctx context.Context, job Job) (money.Amount, error) {
	body, _, err := q.post(ctx, q.url.String(), job, job.Input)
	if err != nil {
		return 0, err
	}
	var quoted struct {
		Price string `json:"price"`
	}
	_ = json.Unmarshal(body, &quoted) // A reply of another shape has no price, which is the error.
	return parsePrice(quoted.Price)
}

// post sends JSON, and reads JSON with the units that the reply's header reports.
func (c caller) post(ctx context.Context, target string, job Job, body []byte) (answer []byte, units string, err error) {
	reply, err := c.call(ctx, http.MethodPost, target, http.Header{"Accept": {jsonType}}, job, bytesPayload(jsonType, body))
	if err != nil {
		return nil, "", err
	}
	defer reply.Body.Close()
	answer, err = readUpTo(memory.Results.Reader(ctx, reply.Body), c.maxResult)
	answer, _ = Tidy(answer)
	return answer, reply.units(), err
}
