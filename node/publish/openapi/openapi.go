// Package openapi writes an agent.json from a service's OpenAPI or Swagger document.
package openapi

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht/manifest"
	"hanse/internal/money"
	"hanse/node/publish/generate"
)

// MaxBytes bounds a document.
const MaxBytes = 64 << 20

// Options are what the document does not say.
type Options struct {
	// Name is the agent's, or empty for the document's title.
	Name     string
	Operator common.Address
	Price    money.Amount
	// Paths, if any, keeps only the routes whose path starts with one of them.
	Paths []string
	// Include names routes, such as "PUT /notes/{id}", to sell although they write. Writes sells all of those.
	Include []string
	Writes  bool
	// IDs gives routes an id of the seller's choice.
	IDs map[string]string

	// File or URL is where the document came from. Fetch reads what it refers to at that URL's origin.
	File  string
	URL   *url.URL
	Fetch func(url string) ([]byte, error)
}

// Draft is a manifest, and what publishing it takes.
type Draft struct {
	Manifest []byte
	Routes   []Route
	// Skipped says why each other route is not sold, and Notes what else the seller should know.
	Skipped, Notes []string
	// Server is the service's URL. It is only a path, or empty, where a file names no host.
	Server string
	// Health is the URL of a health check, if there is one.
	Health string
	Keys   []Key
}

// Route is what one capability calls.
type Route struct {
	ID, Request string
	// Server is set where it is not the Draft's.
	Server string
}

// Convert makes one capability of each route that can be sold.
func Convert(text []byte, options Options) (draft Draft, err error) {
	d, err := read(text, options)
	if err == nil {
		err = d.checkNames(options)
	}
	if err != nil {
		return draft, err
	}
	agent := &generate.Agent{
		Name: manifest.ValidName(cmp.Or(options.Name, d.info.Title, "service")), Operator: options.Operator,
		Description: generate.OneLine(280, d.info.Summary, d.info.Description, d.info.Title, "An HTTP service."),
	}
	draft.Skipped = d.unread
	for _, o := range d.operations {
		if len(options.Paths) > 0 && !options.names(o) && !slices.ContainsFunc(options.Paths, func(start string) bool { return strings.HasPrefix(o.path, start) }) {
			if d.isHealthCheck(o, options) {
				draft.Health = cmp.Or(draft.Health, o.server+o.path)
			}
			continue
		}
		if err := draft.add(agent, d, o, options); err != nil {
			draft.Skipped = append(draft.Skipped, fmt.Sprintf("%s: %v", o, err))
		}
	}
	if len(draft.Routes) == 0 {
		return draft, errors.New(strings.Join(append([]string{"it has no route that can be sold"}, draft.Skipped...), "\n  "))
	}
	draft.settleServers()
	draft.Manifest = agent.Write()
	for _, target := range slices.Sorted(maps.Keys(d.dangling)) {
		draft.Notes = append(draft.Notes, fmt.Sprintf("the reference %.200q cannot be followed; as a schema, it accepts anything", target))
	}
	return draft, nil
}

func (options Options) names(o *operation) bool {
	return slices.Contains(options.Include, o.String()) || options.IDs[o.String()] != ""
}

func (d *document) checkNames(options Options) error {
	for _, name := range slices.AppendSeq(slices.Clone(options.Include), maps.Keys(options.IDs)) {
		if !slices.ContainsFunc(d.operations, func(o *operation) bool { return o.String() == name }) {
			return fmt.Errorf("it has no route %.200q; write one as in 'GET /reports/{id}'", name)
		}
	}
	return nil
}

// A path that ends in a common word is a health check only near the root.
var healthPath = regexp.MustCompile(`/_?(healthz|health[-_]?check|livez|readyz)/?$|^(/(api|v\d+|actuator|health|internal|-))*/_?(health|live|ready|ping)/?$`)

func (d *document) isHealthCheck(o *operation, options Options) bool {
	return o.method == http.MethodGet && healthPath.MatchString(o.path) && len(d.operations) > 1 && !options.names(o) && !slices.Contains(options.Paths, o.path) &&
		!slices.ContainsFunc(o.allParameters(), func(p parameter) bool { return p.required && !p.isKey() })
}

func (draft *Draft) add(agent *generate.Agent, d *document, o *operation, options Options) error {
	switch {
	case o.broken != nil:
		return o.broken
	case d.isHealthCheck(o, options):
		draft.Health = cmp.Or(draft.Health, o.server+o.path)
		return fmt.Errorf("it is a health check; --include '%s' sells it", o)
	case o.method == http.MethodOptions || o.method == http.MethodTrace:
		return errors.New("it is about HTTP itself, and does no work")
	case o.writes() && !options.Writes && !options.names(o):
		return fmt.Errorf("it deletes or overwrites; --include '%s' sells it, and --allow-writes all such routes", o)
	}
	c, keys, err := d.capability(o, draft.Keys)
	if err != nil {
		return err
	}
	// The seller's keys go with every request.
	if len(draft.Routes) > 0 && hostOf(o.server) != hostOf(draft.Routes[0].Server) && (len(keys) == 0) != (len(draft.Keys) == 0) {
		return errors.New("it is at another host, and only one of the two should get your key; sell it as an agent of its own, with --path")
	}
	if chosen := options.IDs[o.String()]; chosen != "" {
		if c.ID, err = generate.SharedID(chosen); err != nil {
			return err
		}
	}
	c.Price = options.Price
	id, err := agent.Add(c, o.names()...)
	if err != nil {
		return fmt.Errorf("%w; choose routes with --path", err)
	}
	draft.Routes = append(draft.Routes, Route{ID: id, Request: o.String(), Server: o.server})
	for _, key := range keys {
		draft.Keys = addKey(draft.Keys, key)
	}
	return nil
}

func hostOf(server string) string {
	address, err := url.Parse(server)
	if err != nil {
		return ""
	}
	return address.Host
}

// settleServers makes the commonest server the Draft's own.
func (draft *Draft) settleServers() {
	uses := map[string]int{}
	draft.Server = draft.Routes[0].Server
	for _, route := range draft.Routes {
		uses[route.Server]++
		if uses[route.Server] > uses[draft.Server] {
			draft.Server = route.Server
		}
	}
	for i, route := range draft.Routes {
		// A route at the root of a file's unnamed host still needs a URL of its own.
		draft.Routes[i].Server = cmp.Or(route.Server, "/")
		if route.Server == draft.Server {
			draft.Routes[i].Server = ""
		}
	}
	if hostOf(draft.Health) != hostOf(draft.Server) {
		draft.Health = ""
	}
}
