package link

import (
	"cmp"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strings"

	"hanse/dht/manifest"
)

// ErrNewHost refuses to send a stored key both where it went before and somewhere else.
var ErrNewHost = errors.New("this would send the stored key to a new host; name the key again to allow that, or start from nothing with --fresh")

// Keeping fills in what the spec leaves unnamed from an earlier spec of the same service. Keys stay with
// the hosts or the command that they were given for: dropped names those that a move leaves behind.
// The manifests may be nil where the specs name the service.
func (s Spec) Keeping(earlier Spec, m, earlierManifest *manifest.Manifest) (_ Spec, dropped []string, err error) {
	headers, query, env := unnamed(earlier.Headers, s.Headers), unnamed(earlier.Query, s.Query), unnamed(earlier.Env, s.Env)
	before, now := earlier.places(earlierManifest), s.places(m)
	if !slices.ContainsFunc(now, func(place string) bool { return slices.Contains(before, place) }) {
		for _, key := range slices.Concat(headers, query, env) {
			dropped = append(dropped, key.Name)
		}
		return s, dropped, nil
	}
	known := slices.Concat(before, origins(earlier.urls()))
	widens := slices.ContainsFunc(slices.Concat(now, origins(s.urls())), func(place string) bool { return !slices.Contains(known, place) })
	if widens && len(headers)+len(query) > 0 {
		return s, nil, ErrNewHost
	}
	s.Headers, s.Query, s.Env = append(headers, s.Headers...), append(query, s.Query...), append(env, s.Env...)
	s.Health, s.QuoteTo = cmp.Or(s.Health, earlier.Health), cmp.Or(s.QuoteTo, earlier.QuoteTo)
	if s.hasURL() && s.To == "" {
		s.Backends = earlier.Backends
	}
	if s.hasURL() && (s.To == "" || s.To == earlier.To) {
		s.To, s.ToEach = earlier.To, s.eachURL(earlier, m)
	}
	return s, nil, nil
}

// eachURL keeps the URLs of the capabilities that are still there.
func (s Spec) eachURL(earlier Spec, m *manifest.Manifest) map[string]string {
	each := map[string]string{}
	for _, some := range []map[string]string{earlier.ToEach, s.ToEach} {
		for name, target := range some {
			if capability, ok := m.Capability(name); ok {
				each[capability.ID] = target
			} else if s.ToEach[name] != "" {
				each[name] = target // It is refused by name.
			}
		}
	}
	return each
}

// places lists the origins, or the command, that do the service's work.
func (s Spec) places(m *manifest.Manifest) []string {
	switch {
	case s.UsesEndpoint() && m.Endpoint.URL == "":
		return []string{"websocket"}
	case s.UsesEndpoint():
		return origins([]string{m.Endpoint.URL})
	case s.Exec != "":
		return []string{"exec"}
	case s.MCP != "" && !isURL(s.MCP):
		return []string{"mcp " + s.MCP}
	}
	return origins(slices.AppendSeq(append([]string{s.To, s.MCP, s.A2A, s.OpenAI}, s.Backends...), maps.Values(s.ToEach)))
}

func origins(urls []string) (all []string) {
	for _, text := range urls {
		if target, err := url.Parse(text); err == nil && target.Host != "" {
			all = append(all, originOf(target))
		}
	}
	return all
}

// unnamed returns those of the stored values that are not given again.
func unnamed(stored, given []Header) []Header {
	return slices.DeleteFunc(slices.Clone(stored), func(old Header) bool {
		return slices.ContainsFunc(given, func(h Header) bool { return strings.EqualFold(h.Name, old.Name) })
	})
}
