package ethrpc

import (
	"errors"
	"net/http"
	"regexp"
)

// ErrNoBlock means that the server lags behind a block, or has pruned it.
var ErrNoBlock = errors.New("lacks block")

// kind sorts failures by what can be done about them.
type kind int

const (
	none kind = iota
	// down is a request that got no answer.
	down
	// limited is a refusal of the rate.
	limited
	// lagging is a server that does not have the block yet.
	lagging
	// reverted is the contract's own refusal, as opposed to a failure to ask it.
	reverted
	// refused is any other error that a server answered with.
	refused
)

// failure is a query's error.
type failure struct {
	error
	kind kind
}

func (f *failure) Unwrap() error { return f.error }

func kindOf(err error) kind {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.kind
	}
	return none
}

// Reverted reports whether a contract refused the call.
func Reverted(err error) bool { return kindOf(err) == reverted }

// Refused reports whether the server answered, and will not serve the call however slowly it is asked.
func Refused(err error) bool { return kindOf(err) == refused }

// Revert is the error of a transaction that was mined and failed.
func Revert(text string) error { return &failure{errors.New(text), reverted} }

// serverError is JSON-RPC's error object.
type serverError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

const (
	revertCode = 3
	// overRateCode is what Base's public endpoints answer.
	overRateCode = -32016
	// overLimitCode (EIP-1474) is used for rates, and also for log queries that are too large.
	overLimitCode = -32005
)

// Providers agree on no codes, so their words count too.
var (
	revertWords = regexp.MustCompile(`(?i)revert|out ?of ?gas`)
	rateWords   = regexp.MustCompile(`(?i)\brate\b|too many requests|per second|/second`)
	// poolWords are a refusal of a transaction, which any other server would repeat.
	poolWords = regexp.MustCompile(`(?i)already|nonce too|underpriced|insufficient funds`)
	lagWords  = regexp.MustCompile(`(?i)(header|block)( for hash)? not found|unknown block|beyond (the )?current head|indexing is in progress`)
)

func (e *serverError) kind(method string) kind {
	runsCode := method == "eth_call" || method == "eth_estimateGas"
	switch {
	case runsCode && (e.Code == revertCode || revertWords.MatchString(e.Message)):
		return reverted
	case e.Code == overRateCode, e.Code == http.StatusTooManyRequests, rateWords.MatchString(e.Message):
		return limited
	case e.Code == overLimitCode && method != "eth_getLogs":
		return limited
	case lagWords.MatchString(e.Message):
		return lagging
	}
	return refused
}
