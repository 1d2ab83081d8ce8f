package link

import (
	"cmp"
	"encoding/base64"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
)

const (
	// Rejected is the Code of a Failure that says "your request was wrong". Its Message is the service's
	// own reason: untrusted text of at most MaxReason characters, without the seller's secrets.
	Rejected = "rejected"
	// MaxReason bounds a reason, in characters.
	MaxReason = 1000
)

// IsRejection reports whether the service refused the request itself, which is nobody's failure.
func IsRejection(err error) bool {
	failure, ok := errors.AsType[*Failure](err)
	return ok && failure != nil && failure.Code == Rejected
}

// rejectingStatuses put the fault in the request. The other 4xx are about the seller's key, quota or set-up.
var rejectingStatuses = []int{
	http.StatusBadRequest, http.StatusNotFound, http.StatusConflict, http.StatusGone, http.StatusPreconditionFailed,
	http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong, http.StatusUnsupportedMediaType,
	http.StatusRequestedRangeNotSatisfiable, http.StatusUnprocessableEntity, http.StatusPreconditionRequired,
}

func rejects(status int) bool { return slices.Contains(rejectingStatuses, status) }

// secrets are the texts of a Spec that a service's words must not pass on, longest first.
type secrets []string

// reject passes a service's reason on to the buyer.
func (s secrets) reject(reason string) *Failure {
	return &Failure{Code: Rejected, Message: cmp.Or(s.hide(reason, MaxReason), "the service gave no reason")}
}

// refusal turns an HTTP error into a rejection, or into a failure whose page stays with the seller.
func (s secrets) refusal(response *http.Response, page []byte) *Failure {
	status := fmt.Sprintf("the service answered HTTP %d", response.StatusCode)
	if !rejects(response.StatusCode) {
		return &Failure{Code: "service_failed", Message: status, Detail: s.excerpt(page)}
	}
	// A page for browsers is a framework's, and can hold a stack trace.
	if len(page) == 0 || strings.Contains(response.Header.Get("Content-Type"), "html") {
		return s.reject(status)
	}
	// Formatting undoes the escapes that would disguise a secret.
	reason := jsontext.Value(page).Clone()
	_ = reason.Format() // Other text stays as it is.
	return s.reject(status + ": " + string(reason))
}

// excerpt keeps the start of a service's own words.
func (s secrets) excerpt(text []byte) string {
	return s.hide(string(text[:min(len(text), errorBodyBytes)]), 300)
}

// hide removes the secrets before it cuts the text, so that no half of one is left.
func (s secrets) hide(text string, limit int) string {
	for _, secret := range s {
		text = strings.ReplaceAll(text, secret, "…")
	}
	return strings.TrimSpace(strings.ToValidUTF8(fmt.Sprintf("%.*s", limit, text), "\uFFFD"))
}

const (
	// Shorter values, such as a version, would blank out ordinary words.
	shortestSecret = 4
	// A word of a path or a command is taken for a key from this length.
	shortestToken = 16
)

func secretsOf(spec Spec) secrets {
	values := []string{spec.Secret}
	for _, h := range slices.Concat(spec.Headers, spec.Query, spec.Env) {
		values = append(values, valueParts(h.Value+strings.TrimSpace(os.Getenv(h.Env)))...)
	}
	for _, target := range spec.urls() {
		values = append(values, urlParts(target)...)
	}
	values = append(values, tokens(spec.Exec+" "+spec.MCP, ` ='"`)...)
	var all secrets
	for _, value := range values {
		if len(value) >= shortestSecret {
			quoted, _ := jsontext.AppendQuote(nil, value) // Invalid UTF-8 is replaced, as a service would.
			inJSON := string(quoted[1 : len(quoted)-1])
			all = append(all, value, url.QueryEscape(value), url.PathEscape(value), inJSON, strings.ReplaceAll(inJSON, "/", `\/`))
		}
	}
	slices.SortFunc(all, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	return slices.Compact(all)
}

// valueParts lists a value with the pieces that a service may repeat alone: a token, a cookie, a password.
func valueParts(value string) []string {
	parts := []string{value}
	for _, word := range strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(` ;,="`, r) }) {
		if !strings.EqualFold(word, "bearer") && !strings.EqualFold(word, "basic") && !strings.EqualFold(word, "token") {
			parts = append(parts, word)
		}
	}
	if encoded, basic := strings.CutPrefix(value, "Basic "); basic {
		login, _ := base64.StdEncoding.DecodeString(encoded) // What is not base64 has no parts.
		parts = append(parts, strings.SplitN(string(login), ":", 2)...)
	}
	return append(parts, urlParts(value)...)
}

// urlParts lists a URL's host, which may be private, and whatever in it may be a key.
func urlParts(text string) []string {
	target, err := url.Parse(text)
	if err != nil || target.Host == "" {
		return nil
	}
	parts := append(tokens(target.Path, "/"), target.Host)
	if target.User != nil {
		password, _ := target.User.Password()
		parts = append(parts, target.User.Username(), password, base64.StdEncoding.EncodeToString([]byte(target.User.Username()+":"+password)))
	}
	for _, values := range target.Query() {
		parts = append(parts, values...)
	}
	return parts
}

func tokens(text, separators string) []string {
	words := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(separators, r) })
	return slices.DeleteFunc(words, func(word string) bool { return len(word) < shortestToken })
}
