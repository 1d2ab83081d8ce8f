package openapi

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"hanse/dht/manifest"
	"hanse/internal/lazy"
)

// Key is a secret of the seller's that the service wants.
type Key struct {
	// In is "header", "query" or "cookie".
	In, Name string
	// Prefix comes before the secret, as "Bearer " does.
	Prefix string
	// Optional means that the document does not insist on it.
	Optional bool
}

// Variable is the environment variable that the printed command reads the secret from.
func (k Key) Variable() string {
	return strings.ToUpper(strings.Trim(notInName.ReplaceAllString(strings.ToLower(k.Name), "_"), "_"))
}

// Flag is how publish takes the key.
func (k Key) Flag() (name, value string) {
	switch k.In {
	case manifest.InQuery:
		return "--query", k.Name + "=env:" + k.Variable()
	case manifest.InCookie:
		return "--header", "Cookie: " + k.Name + "=env:" + k.Variable()
	}
	return "--header", k.Name + ": " + k.Prefix + "env:" + k.Variable()
}

func (k Key) fills(in, name string) bool { return k.In == in && strings.EqualFold(k.Name, name) }

func (s scheme) key() (Key, error) {
	authorization := Key{In: manifest.InHeader, Name: "Authorization", Prefix: "Bearer "}
	switch kind := strings.ToLower(cmp.Or(s.scheme, s.kind)); {
	case s.kind == "apiKey" && s.name != "":
		return Key{In: cmp.Or(s.in, manifest.InHeader), Name: s.name}, nil
	case kind == "basic":
		authorization.Prefix = "Basic "
	case kind == "digest" || kind == "mutualtls" || kind == "negotiate" || kind == "dpop":
		return Key{}, fmt.Errorf("it needs %s authentication, and the node sends only fixed keys", kind)
	case s.kind == "":
		return Key{}, fmt.Errorf("it needs the security scheme %.80q, which the document does not define", s.label)
	case s.kind == "http" && kind != "bearer":
		authorization.Prefix = s.scheme + " "
	}
	return authorization, nil
}

// keysFor picks the way to authenticate that adds least to the keys that other routes have asked for.
func (o *operation) keysFor(have []Key) (best []Key, err error) {
	open := slices.ContainsFunc(o.security, func(choice []scheme) bool { return len(choice) == 0 })
	fewest := -1
	for _, choice := range o.security {
		keys, added, unfit := keysOf(choice, have)
		err = cmp.Or(err, unfit)
		if unfit == nil && len(choice) > 0 && (fewest < 0 || added < fewest) {
			best, fewest = keys, added
		}
	}
	if fewest < 0 && !open && err != nil {
		return nil, err
	}
	for i := range best {
		best[i].Optional = open
	}
	return best, nil
}

func keysOf(choice []scheme, have []Key) (keys []Key, added int, err error) {
	for _, s := range choice {
		key, err := s.key()
		if err != nil {
			return nil, 0, err
		}
		i := slices.IndexFunc(have, func(other Key) bool { return other.fills(key.In, key.Name) })
		switch {
		case i < 0:
			added++
		case have[i].Prefix != key.Prefix && have[i].Prefix != "" && key.Prefix != "":
			return nil, 0, errors.New("it needs another kind of Authorization than the routes before it; sell it as an agent of its own, with --path")
		}
		keys = append(keys, key)
	}
	return keys, added, nil
}

// Many documents describe a key as a plain parameter.
var (
	keyName   = lazy.Regexp(`(?i)(^|[-_])(api[-_]?(key|token|secret)|(access|auth|private|bearer)[-_]?token|client[-_]?secret|(subscription|rapidapi|access|secret|app)[-_]?key)$`)
	keyHeader = lazy.Regexp(`(?i)^(authorization|(x[-_])?(key|token|secret|auth|auth[-_]key))$`)
)

func (p parameter) isKey() bool {
	return p.In != manifest.InPath && keyName.MatchString(p.Name) || p.In == manifest.InHeader && keyHeader.MatchString(p.Name)
}

// addKey keeps one key for each place, optional only if it is so everywhere.
func addKey(keys []Key, key Key) []Key {
	i := slices.IndexFunc(keys, func(other Key) bool { return other.fills(key.In, key.Name) })
	if i < 0 {
		return append(keys, key)
	}
	keys[i].Optional, keys[i].Prefix = keys[i].Optional && key.Optional, cmp.Or(keys[i].Prefix, key.Prefix)
	return keys
}
