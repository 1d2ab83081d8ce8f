// Package fault is the one error that users see, on the command line and over HTTP.
package fault

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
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

// New makes an error that cost nothing. It is retryable where its status says so.
func New(status int, code, format string, args ...any) *Error {
	return &Error{
		Status:    status,
		Code:      code,
		Message:   fmt.Sprintf(format, args...),
		Retryable: status == http.StatusTooManyRequests || status >= http.StatusBadGateway,
	}
}

func (e *Error) Error() string { return e.Message }

// From finds the Error in err, or wraps err as an internal one.
func From(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	return New(http.StatusInternalServerError, "error", "%v", err)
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
