package main

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/config"
)

// textFlag is a flag of one of hanse's own types. kind and initial are for the help.
type textFlag struct {
	kind, initial string
	set           func(text string) error
}

func (f textFlag) Type() string          { return f.kind }
func (f textFlag) String() string        { return f.initial }
func (f textFlag) Set(text string) error { return f.set(text) }

// parsedFlag sets a value that has no default.
func parsedFlag[T any](kind string, value *T, parse func(string) (T, error)) textFlag {
	return textFlag{kind: kind, set: func(text string) (err error) {
		*value, err = parse(text)
		return err
	}}
}

// optionalFlag sets a pointer, which stays as it is unless the flag is given. format is needed only for a default.
func optionalFlag[T any](kind string, value **T, parse func(string) (T, error), format func(T) string) pflag.Value {
	flag := parsedFlag(kind, value, func(text string) (*T, error) {
		parsed, err := parse(text)
		return &parsed, err
	})
	if *value != nil {
		flag.initial = format(**value)
	}
	return flag
}

func dollarsFlag(amount **money.Amount) pflag.Value {
	return optionalFlag("USD", amount, parseDollars, money.Amount.Dollars)
}

func parseDollars(text string) (money.Amount, error) {
	var dollars config.Dollars
	err := dollars.UnmarshalText([]byte(text))
	return dollars.Amount, err
}

func houseFlag(house **identity.NodeKey) pflag.Value {
	return optionalFlag("PEER_ID", house, func(text string) (key identity.NodeKey, err error) {
		err = key.UnmarshalText([]byte(strings.TrimSpace(text)))
		return key, err
	}, identity.NodeKey.String)
}

// parseEach reads the values of a flag that may be repeated.
func parseEach[T any](flag string, texts []string, parse func(string) (T, error)) (values []T, err error) {
	for _, text := range texts {
		value, err := parse(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		values = append(values, value)
	}
	return values, nil
}

// byName reads values of the form VALUE, which goes under the empty name, or NAME=VALUE.
func byName[V any](flag string, texts []string, parse func(string) (V, error)) (map[string]V, error) {
	values := map[string]V{}
	for _, text := range texts {
		cut := strings.LastIndex(text, "=")
		value, err := parse(text[cut+1:])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		values[text[:max(cut, 0)]] = value
	}
	return values, nil
}

// queryOf makes a query of the flags that a route takes under the same names.
func queryOf(cmd *cobra.Command, names ...string) url.Values {
	query := url.Values{}
	for _, name := range names {
		query.Set(name, cmd.Flag(name).Value.String())
	}
	return query
}
