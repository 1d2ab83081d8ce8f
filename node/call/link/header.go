package link

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"uuid"

	"golang.org/x/net/http/httpguts"
)

// Header is sent to a service, and is often its API key. No error or log line holds the value.
type Header struct {
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
	// Env names a variable of the node's environment, whose text follows Value.
	Env string `json:"env,omitempty"`
}

// ParseHeader reads "Name: value". An ending of the form env:KEY stands for that variable: this
// process's if it is set here, else the node's.
func ParseHeader(text string) (Header, error) {
	name, value, ok := strings.Cut(text, ":")
	if !ok {
		return Header{}, errors.New("a header is written 'Name: value' or 'Name: env:VARIABLE'")
	}
	return withVariable(name, value), nil
}

// ParseQuery is ParseHeader for "name=value".
func ParseQuery(text string) (Header, error) {
	name, value, ok := strings.Cut(text, "=")
	if !ok {
		return Header{}, errors.New("a parameter is written 'name=value' or 'name=env:VARIABLE'")
	}
	return withVariable(name, value), nil
}

func withVariable(name, value string) Header {
	h := Header{Name: strings.TrimSpace(name), Value: strings.TrimSpace(value)}
	start := strings.LastIndexAny(h.Value, " =") + 1
	if variable, ok := strings.CutPrefix(h.Value[start:], "env:"); ok {
		h.Value = h.Value[:start]
		if os.Getenv(variable) == "" {
			h.Env = variable
		}
		h.Value += strings.TrimSpace(os.Getenv(variable))
	}
	return h
}

func (h Header) value() (string, error) {
	if h.Env != "" && os.Getenv(h.Env) == "" {
		return "", fmt.Errorf("%s needs the variable %s, which is not set for this command or for the node", h.Name, h.Env)
	}
	return h.Value + strings.TrimSpace(os.Getenv(h.Env)), nil
}

func (h Header) resolve() (string, error) {
	value, err := h.value()
	switch {
	case !httpguts.ValidHeaderFieldName(h.Name):
		return "", errors.New("a header's name has a character that HTTP does not allow")
	case err != nil:
		return "", fmt.Errorf("the header %w", err)
	case !httpguts.ValidHeaderFieldValue(value):
		return "", fmt.Errorf("the header %s has a line break or another control character", h.Name)
	}
	return value, nil
}

var uniqueName = regexp.MustCompile(`(?i)idempoten|dedup|(request|correlation)[-_]?(id|key|token)$|client[-_]?token$`)

// UniqueHeader reports whether a header tells one request from another, and so must differ for each call.
func UniqueHeader(name string) bool { return uniqueName.MatchString(name) }

// uniqueValue has the form of a random UUID, which every service takes.
func uniqueValue(requestID string) string {
	sum := sha256.Sum256([]byte(requestID))
	sum[6], sum[8] = sum[6]&0x0f|0x40, sum[8]&0x3f|0x80
	return uuid.UUID(sum[:16]).String()
}
