package link

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"net/url"
	"slices"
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
	files   OpenFile
}

func newBare(c caller, spec Spec, m *manifest.Manifest, files OpenFile) (b bare, err error) {
	b = bare{c, m, map[string]*url.URL{}, map[string]*url.URL{}, files}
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
	route, err := routeOf(capability, job.Input)
	if err != nil {
		return Reply{}, err
	}
	bound, err := route.Bind(job.Input)
	if err != nil {
		return Reply{}, b.reject(err.Error())
	}
	bound.Header.Set("Accept", cmp.Or(route.Accept, capability.Files.Type, jsonType))
	for _, p := range route.Parameters {
		if p.Unique && p.In == manifest.InHeader {
			bound.Header.Set(p.Name, uniqueValue(job.RequestID))
		}
	}
	if cookies := withoutNames(bound.Cookies, strings.Join(b.header["Cookie"], ";"), ";"); len(cookies) > 0 {
		bound.Header.Set("Cookie", manifest.JoinFields(cookies, "; "))
	}
	sending := &uploads{ctx: ctx, fetch: b.files}
	reply, err := b.call(ctx, route.Method, b.address(capability, bound), bound.Header, job, sending.payload(bound.Body))
	return reply, sending.blame(err)
}

// routeOf gives a capability with no route a POST: of JSON, of one file, or of a form that has files.
func routeOf(capability *manifest.Capability, input jsontext.Value) (*manifest.Route, error) {
	if capability.Route != nil {
		return capability.Route, nil
	}
	route := &manifest.Route{Method: http.MethodPost}
	files, err := capability.Uploads(input)
	if len(files) > 0 && manifest.FileOf(input) == nil {
		route.ContentType = manifest.Multipart
	}
	return route, err
}

func (b bare) address(capability *manifest.Capability, bound manifest.Bound) string {
	target := *b.urls[capability.ID]
	if capability.Route == nil {
		return target.String()
	}
	own := target.RawQuery
	target.RawQuery, target.Fragment = "", ""
	given := withoutNames(bound.Query, own+"&"+manifest.JoinFields(b.query, "&"), "&")
	query := strings.Trim(own+"&"+manifest.JoinFields(given, "&"), "&")
	return strings.TrimSuffix(strings.TrimSuffix(target.String(), "/")+bound.Path+"?"+query, "?")
}

// withoutNames drops the fields that the operator has set, so that an input cannot replace a key.
func withoutNames(fields []manifest.Field, own, separator string) []manifest.Field {
	for pair := range strings.SplitSeq(own, separator) {
		name, _, _ := strings.Cut(strings.TrimSpace(pair), "=")
		fields = slices.DeleteFunc(fields, func(f manifest.Field) bool {
			stem, _, _ := strings.Cut(f.Name, "%5B")
			return name != "" && (strings.EqualFold(f.Name, name) || strings.EqualFold(stem, name))
		})
	}
	return fields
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
