package link

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Header is sent to a service, and is often its API key. No error or log line holds the value.
type Header struct {
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
	// Env names a variable of the node's environment, whose text follows Value.
	Env string `json:"env,omitempty"`
}

// ParseHeader reads "Name: value". A last word of the form env:KEY stands for that variable: this
// process's if it is set here, else the node's.
func ParseHeader(text string) (h Header, err error) {
	name, value, ok := strings.Cut(text, ":")
	if !ok {
		return h, errors.New("a header is written 'Name: value' or 'Name: env:VARIABLE'")
	}
	h = Header{Name: strings.TrimSpace(name), Value: strings.TrimSpace(value)}
	start := strings.LastIndex(h.Value, " ") + 1
	if variable, ok := strings.CutPrefix(h.Value[start:], "env:"); ok {
		if h.Value = h.Value[:start]; os.Getenv(variable) == "" {
			h.Env = variable
		}
		h.Value += strings.TrimSpace(os.Getenv(variable))
	}
	return h, nil
}

func (h Header) resolve() (string, error) {
	value := h.Value + strings.TrimSpace(os.Getenv(h.Env))
	switch {
	case !httpguts.ValidHeaderFieldName(h.Name):
		return "", errors.New("a header's name has a character that HTTP does not allow")
	case h.Env != "" && os.Getenv(h.Env) == "":
		return "", fmt.Errorf("the header %s needs the variable %s, which is not set for this command or for the node", h.Name, h.Env)
	case !httpguts.ValidHeaderFieldValue(value):
		return "", fmt.Errorf("the header %s has a line break or another control character", h.Name)
	}
	return value, nil
}
