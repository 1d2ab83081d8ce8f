// Package fault is the one error that users see, on the command line and over HTTP.
package fault

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
)

// Error says what went wrong, whether it cost money and whether to try again.
type Error struct {
	// Status is the HTTP status that carries the error.
	Status  int    `json:"-"`
	Code    string `json:"code"`
	Message string `json:"message"`
	// Charged is true when money moved, or may still move.
	Charged   bool `json:"charged"`
	Retryable bool `json:"retryable"`
	// RequestID names the call, where there is one to look up.
	RequestID string `json:"request_id,omitempty"`
	Details   any    `json:"details,omitzero"`
}

// New makes an error that cost nothing. The table of kinds gives its status, and says whether a retry helps.
func New(code, format string, args ...any) *Error {
	known := kind{status: http.StatusInternalServerError}
	at := slices.IndexFunc(kinds, func(k kind) bool { return k.code == code })
	if at >= 0 {
		known = kinds[at]
	}
	return &Error{Status: known.status, Code: code, Message: fmt.Sprintf(format, args...), Retryable: known.retryable}
}

// WithStatus makes an error whose status is not ours to choose: another party sent it, or a protocol fixes it.
func WithStatus(status int, code, format string, args ...any) *Error {
	return &Error{
		Status:    status,
		Code:      code,
		Message:   fmt.Sprintf(format, args...),
		Retryable: status == http.StatusTooManyRequests || status >= http.StatusBadGateway,
	}
}

// With gives a new error its details, and returns it.
func (e *Error) With(details map[string]any) *Error {
	e.Details = details
	return e
}

func (e *Error) Error() string { return e.Message }

// From finds the Error in err, or wraps err as an internal one.
func From(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	return New("error", "%v", err)
}

// Is reports whether err carries the code.
func Is(err error, code string) bool { return err != nil && From(err).Code == code }

// WithoutURL drops the address from an HTTP client's failure, since it may hold a secret.
func WithoutURL(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}
