package link

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"hanse/dht/manifest"
)

// bare calls a service that knows nothing of hanse.
type bare struct {
	caller
	manifest *manifest.Manifest
	urls     map[string]*url.URL
	// servers holds one URL of each host.
	servers map[string]*url.URL
}

func newBare(c caller, spec Spec, m *manifest.Manifest) (b bare, err error) {
	b = bare{c, m, map[string]*url.URL{}, map[string]*url.URL{}}
	own := map[string]string{}
	for name, target := range spec.ToEach {
		capability, ok := m.Capability(name)
		if !ok {
			return b, fmt.Errorf("--to names the capability %.80q, which the manifest lacks", name)
		}
		own[capability.ID] = target
	}
	for _, capability := range m.Capabilities {
		text := cmp.Or(own[capability.ID], spec.To)
		if text == "" {
			return b, fmt.Errorf("%s has no URL; add --to %[1]s=URL, or --to URL for all the rest", capability.ID)
		}
		target, err := parseURL("--to", text)
		if err != nil {
			return b, err
		}
		b.urls[capability.ID], b.servers[target.Host] = target, target
	}
	return b, nil
}

// Run posts the input as it is, unless the capability maps it onto a route.
func (b bare) Run(ctx context.Context, job Job) (Reply, error) {
	capability, _ := b.manifest.Capability(job.Capability)
	target, accept := *b.urls[capability.ID], cmp.Or(capability.Files.Type, jsonType)
	if capability.Route == nil {
		return b.call(ctx, http.MethodPost, target.String(), accept, job, job.Input)
	}
	bound, err := capability.Route.Bind(job.Input)
	if err != nil {
		return Reply{}, err
	}
	// The operator's own parameters win, so that an input cannot replace a key.
	for name, values := range target.Query() {
		bound.Query[name] = values
	}
	target.RawQuery, target.Fragment = "", ""
	address := strings.TrimSuffix(target.String(), "/") + bound.Path
	if len(bound.Query) > 0 {
		address += "?" + bound.Query.Encode()
	}
	return b.call(ctx, capability.Route.Method, address, accept, job, bound.Body)
}

// Probe sends OPTIONS, which does no work. Any answer but a gateway's "down" shows a live server.
func (b bare) Probe(ctx context.Context) error {
	for _, server := range b.servers {
		status, err := b.status(ctx, http.MethodOptions, server)
		if err != nil {
			return err
		}
		if status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout {
			return fmt.Errorf("the service answered HTTP %d", status)
		}
	}
	return nil
}
