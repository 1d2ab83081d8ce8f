package openapi

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pb33f/libopenapi/datamodel"
	"github.com/pb33f/libopenapi/datamodel/high/base"
	"github.com/pb33f/libopenapi/utils"

	"hanse/dht/manifest"
)

// document is what a description of any version says, in the terms of OpenAPI 3.
type document struct {
	*schemas
	info *base.Info
	// origin is where the document was fetched, and empty for a file.
	origin     *url.URL
	server     string
	operations []*operation
	// unread says why a path has no operations.
	unread []string
}

// operation is one method of one path.
type operation struct {
	method, path             string
	id, summary, description string
	server                   string
	parameters               []parameter
	// bodies are the forms that the request's body may take.
	bodies       []media
	bodyRequired bool
	// successes holds the forms of each response that is one.
	successes []response
	// security lists sets of schemes, of which any one will do.
	security [][]scheme
	// broken says why a part of the request is unknown.
	broken error
}

func (o *operation) String() string { return o.method + " " + o.path }

type parameter struct {
	manifest.Parameter
	description string
	required    bool
	schema      any
}

type media struct {
	mediaType string
	schema    any
	// fields say how a form's members are sent.
	fields []manifest.Parameter
}

type response struct {
	status string
	forms  []media
}

type scheme struct{ label, kind, in, name, scheme string }

// addParameter lets an operation's own parameter replace its path's.
func (o *operation) addParameter(p parameter) {
	o.parameters = slices.DeleteFunc(o.parameters, func(other parameter) bool {
		return other.In == p.In && (other.Name == p.Name || p.In == manifest.InHeader && strings.EqualFold(other.Name, p.Name))
	})
	o.parameters, o.broken = append(o.parameters, p), cmp.Or(o.broken, brokenIn(p.description))
}

func (d *document) noteBrokenPath(path, description string) {
	if err := brokenIn(description); err != nil {
		d.unread = append(d.unread, fmt.Sprintf("%s: %v", path, err))
	}
}

func isSuccess(status string) bool { return strings.HasPrefix(status, "2") }

var errNotOpenAPI = errors.New("it is not an OpenAPI or Swagger document in JSON or YAML; FastAPI serves one at /openapi.json")

func read(text []byte, options Options) (*document, error) {
	d := &document{origin: cmp.Or(options.URL, &url.URL{}), schemas: newSchemas()}
	config := configuration(options)
	parsed, err := datamodel.ExtractSpecInfoWithConfig(bytes.TrimPrefix(text, []byte("\uFEFF")), config)
	if err != nil {
		return nil, fmt.Errorf("%w (%.200s)", errNotOpenAPI, err.Error())
	}
	d.Old = !strings.HasPrefix(parsed.Version, "3") || strings.HasPrefix(parsed.Version, "3.0")
	switch parsed.SpecType {
	case utils.OpenApi2:
		err = d.readSwagger(parsed, config)
	case utils.OpenApi3:
		err = d.readOpenAPI(parsed, config)
	default:
		return nil, errNotOpenAPI
	}
	// What else the library finds wrong may be in a part that is not for sale.
	if err != nil && len(d.operations) == 0 {
		return nil, fmt.Errorf("it cannot be read: %.500s", err.Error())
	}
	d.info = cmp.Or(d.info, &base.Info{})
	return d, nil
}

// configuration follows references to files beside a file, and to URLs of the same origin as a URL.
func configuration(options Options) *datamodel.DocumentConfiguration {
	c := &datamodel.DocumentConfiguration{
		Logger: slog.New(slog.DiscardHandler), SkipJSONConversion: true, SkipCircularReferenceCheck: true,
		SkipMetadataCollection: true, ExcludeExtensionRefs: true,
	}
	if options.File != "" {
		c.AllowFileReferences, c.BasePath, c.SpecFilePath = true, filepath.Dir(options.File), filepath.Base(options.File)
	}
	if options.URL == nil {
		return c
	}
	c.AllowRemoteReferences, c.SpecFilePath = true, options.URL.String()
	c.RemoteURLHandler = func(address string) (*http.Response, error) {
		target, err := url.Parse(address)
		if err != nil || target.Scheme != options.URL.Scheme || target.Host != options.URL.Host {
			return nil, errors.New("it is at another host")
		}
		text, err := options.Fetch(address)
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(bytes.NewReader(text))}, err
	}
	return c
}

// chooseServer prefers the server that the document came from. The result is relative only for a file.
func (d *document) chooseServer(addresses []string) (chosen string) {
	for i, address := range addresses {
		server, err := d.origin.Parse(address)
		if err != nil {
			continue
		}
		own := d.origin.Host != "" && server.Host == d.origin.Host
		if server.Host != "" && server.Scheme == "" {
			server.Scheme = "https"
		}
		server.RawQuery, server.Fragment = "", ""
		if i == 0 || own {
			chosen = strings.TrimSuffix(server.String(), "/")
		}
		if own {
			break
		}
	}
	return chosen
}

// securityOf takes nil for an operation that says nothing, and an empty list for one that needs no key.
func securityOf(own, inherited []*base.SecurityRequirement, schemes map[string]scheme) (choices [][]scheme) {
	if own == nil {
		own = inherited
	}
	for _, requirement := range own {
		var needed []scheme
		for label := range requirement.Requirements.KeysFromOldest() {
			s := schemes[label]
			s.label = label
			needed = append(needed, s)
		}
		choices = append(choices, needed)
	}
	return choices
}
