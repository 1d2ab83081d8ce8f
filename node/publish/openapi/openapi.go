// Package openapi writes an agent.json from a service's OpenAPI document.
package openapi

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht/manifest"
	"hanse/internal/money"
)

// MaxBytes bounds a document.
const MaxBytes = 16 << 20

// Options are what the document does not say.
type Options struct {
	// Name is the agent's, or empty for the document's title.
	Name     string
	Operator common.Address
	Price    money.Amount
	// Paths, if any, keeps only the routes whose path starts with one of them.
	Paths []string
}

// Draft is a manifest, and what publishing it takes.
type Draft struct {
	Manifest []byte
	// Routes says what each capability calls, and Skipped why the other routes are not sold.
	Routes, Skipped []string
	// Server is the document's first server URL, which may be relative.
	Server string
	// Health is the path of a health check, if there is one.
	Health string
	// Headers are those that the service wants, in the form that publish takes.
	Headers []string
}

type agent struct {
	Name         string            `json:"name"`
	Version      string            `json:"version"`
	Description  string            `json:"description"`
	Operator     string            `json:"operator"`
	Capabilities []capability      `json:"capabilities"`
	Endpoint     map[string]string `json:"endpoint"`
}

type capability struct {
	ID          string         `json:"id"`
	Description string         `json:"description"`
	HTTP        manifest.Route `json:"http"`
	Input       any            `json:"input"`
	Output      any            `json:"output"`
	Pricing     object         `json:"pricing"`
	SLA         object         `json:"sla"`
}

var (
	healthPath = regexp.MustCompile(`/_?(health(z|check)?|livez?|readyz?|ping)/?$`)
	notInName  = regexp.MustCompile(`[^a-z0-9]+`)
)

// Convert makes one capability of each route that takes JSON or only parameters.
func Convert(text []byte, options Options) (draft Draft, err error) {
	var d document
	if json.Unmarshal(text, &d.root, exactNumbers) != nil || !strings.HasPrefix(d.root.text("openapi"), "3.") {
		return draft, errors.New("it is not an OpenAPI 3 document in JSON; FastAPI serves one at /openapi.json")
	}
	info := d.root.object("info")
	a := agent{
		Name: manifest.ValidName(cmp.Or(options.Name, info.text("title"))), Version: "0.1.0", Operator: options.Operator.Hex(),
		Description: firstText(280, info.text("summary"), info.text("description"), info.text("title"), "An HTTP service."),
		Endpoint:    map[string]string{"transport": "websocket"},
	}
	if servers := d.root.objects("servers"); len(servers) > 0 {
		draft.Server = servers[0].text("url")
	}
	paths := d.root.object("paths")
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		item := d.resolve(paths.object(path))
		for _, method := range []string{"GET", "POST", "PUT", "PATCH", "DELETE"} {
			op := operation{&d, item.object(strings.ToLower(method)), item, method, path}
			switch {
			case op.object == nil:
			case method == "GET" && healthPath.MatchString(path) && !strings.Contains(path, "{"):
				draft.Health = cmp.Or(draft.Health, path)
			case len(options.Paths) == 0 || slices.ContainsFunc(options.Paths, func(start string) bool { return strings.HasPrefix(path, start) }):
				if err := draft.add(&a, op, options.Price); err != nil {
					draft.Skipped = append(draft.Skipped, fmt.Sprintf("%s %s: %v", method, path, err))
				}
			}
		}
	}
	if len(a.Capabilities) == 0 {
		return draft, errors.New(strings.Join(append([]string{"it has no route that can be sold"}, draft.Skipped...), "\n  "))
	}
	slices.Sort(draft.Headers)
	draft.Headers = slices.Compact(draft.Headers)
	draft.Manifest, err = a.encode()
	return draft, err
}

// add keeps a route only if the manifest still passes with it.
func (d *Draft) add(a *agent, op operation, price money.Amount) error {
	if len(a.Capabilities) == manifest.MaxCapabilities {
		return fmt.Errorf("a manifest holds %d capabilities; choose routes with --path", manifest.MaxCapabilities)
	}
	c, headers, err := op.capability()
	if err != nil {
		return err
	}
	stem := "compute." + a.Name + "." + op.name()
	c.ID = stem + "@1"
	for n := 1; slices.ContainsFunc(a.Capabilities, func(other capability) bool { return other.ID == c.ID }); n++ {
		c.ID = strings.Replace(fmt.Sprintf("%s-%s-%d@1", stem, strings.ToLower(op.method), n), "-1@", "@", 1)
	}
	c.Pricing = object{"model": "fixed", "price": price.Dollars()}
	c.SLA = object{"deliverWithin": "10m", "maxConcurrent": 8}
	grown := *a
	grown.Capabilities = append(slices.Clip(a.Capabilities), c)
	text, err := grown.encode()
	if err == nil {
		_, err = manifest.Check(text, manifest.Options{})
	}
	if err != nil {
		return err
	}
	*a = grown
	d.Routes, d.Headers = append(d.Routes, fmt.Sprintf("%s\t%s %s", c.ID, op.method, op.path)), append(d.Headers, headers...)
	return nil
}

func (a agent) encode() ([]byte, error) {
	text, err := json.Marshal(a, jsontext.WithIndent("  "), json.Deterministic(true))
	return append(text, '\n'), err
}

// firstText returns the first text that is not blank, on one line of at most limit characters.
func firstText(limit int, texts ...string) string {
	for _, text := range texts {
		if line := strings.Join(strings.Fields(text), " "); line != "" {
			return fmt.Sprintf("%.*s", limit, line)
		}
	}
	return ""
}
