package openapi

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/pb33f/libopenapi/datamodel"
	v2 "github.com/pb33f/libopenapi/datamodel/high/v2"
	lowv2 "github.com/pb33f/libopenapi/datamodel/low/v2"

	"hanse/dht/manifest"
	"hanse/node/publish/generate"
)

func (d *document) readSwagger(parsed *datamodel.SpecInfo, config *datamodel.DocumentConfiguration) error {
	built, err := lowv2.CreateDocumentFromConfig(parsed, config)
	if err != nil && built != nil && d.markBroken(parsed.RootNode, built.Index) {
		built, err = lowv2.CreateDocumentFromConfig(parsed, config)
	}
	if built == nil {
		return err
	}
	model := v2.NewSwaggerDocument(built)
	d.info, d.server = model.Info, d.swaggerServer(model, model.Schemes)
	schemes := map[string]scheme{}
	if model.SecurityDefinitions != nil {
		for label, s := range model.SecurityDefinitions.Definitions.FromOldest() {
			schemes[label] = scheme{kind: s.Type, in: s.In, name: s.Name}
		}
	}
	if model.Paths == nil {
		return err
	}
	root := scope{context.Background(), built.Index}
	for path, item := range model.Paths.PathItems.FromOldest() {
		if item.GetOperations().Len() == 0 {
			d.unread = append(d.unread, path+": it has no operation that can be read")
		}
		for method, described := range item.GetOperations().FromOldest() {
			o := &operation{
				method: strings.ToUpper(method), path: path, id: described.OperationId, summary: described.Summary, description: described.Description,
				server:   d.swaggerServer(model, either(described.Schemes, model.Schemes)),
				security: securityOf(described.Security, model.Security, schemes),
			}
			written := slices.Concat(item.GoLow().Parameters.Value, described.GoLow().Parameters.Value)
			for i, p := range slices.Concat(item.Parameters, described.Parameters) {
				o.addParameter(d.swaggerParameter(p, root.value(written[i].ValueNode, 0)))
			}
			o.gatherBody(either(described.Consumes, model.Consumes))
			o.successes = d.swaggerSuccesses(described.Responses, either(described.Produces, model.Produces))
			d.operations = append(d.operations, o)
		}
	}
	return err
}

func either(own, inherited []string) []string {
	if len(own) > 0 {
		return own
	}
	return inherited
}

func (d *document) swaggerServer(model *v2.Swagger, schemes []string) string {
	path, host := "/"+strings.Trim(model.BasePath, "/"), cmp.Or(model.Host, d.origin.Host)
	scheme := "https"
	switch {
	case host == "":
		return d.chooseServer([]string{path})
	case host == d.origin.Host, len(schemes) == 0 && d.origin.Scheme != "":
		scheme = d.origin.Scheme
	case slices.Contains(schemes, "http") && !slices.Contains(schemes, "https"):
		scheme = "http"
	}
	return d.chooseServer([]string{scheme + "://" + host + path})
}

var collectionStyles = map[string]string{"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}

// swaggerParameter takes the parameter as written for its schema: outside a body, Swagger mixes the two.
func (d *document) swaggerParameter(p *v2.Parameter, written any) parameter {
	out := parameter{Parameter: manifest.Parameter{Name: p.Name, In: p.In}, description: p.Description, required: isTrue(p.Required), schema: written}
	if p.Schema != nil {
		out.schema = d.source(p.Schema)
	}
	if p.Type == "array" {
		out.Style, out.Explode = collectionStyles[p.CollectionFormat], new(p.CollectionFormat == "multi")
	}
	return out
}

// gatherBody turns the parameters that are in the body into one.
func (o *operation) gatherBody(consumes []string) {
	form, properties, required := media{mediaType: manifest.URLEncoded}, generate.Object{}, []any{}
	for _, p := range o.parameters {
		switch p.In {
		case "body":
			o.bodies, o.bodyRequired = nil, p.required
			for _, mediaType := range either(consumes, []string{"application/json"}) {
				o.bodies = append(o.bodies, media{mediaType: mediaType, schema: p.schema})
			}
		case "formData":
			p.In, properties[p.Name] = manifest.InForm, p.schema
			form.fields = append(form.fields, p.Parameter)
			if p.required {
				required = append(required, p.Name)
			}
			keywords, _ := p.schema.(generate.Object)
			if isBinary(keywords) || slices.Contains(consumes, manifest.Multipart) && !slices.Contains(consumes, manifest.URLEncoded) {
				form.mediaType = manifest.Multipart
			}
		}
	}
	if len(properties) > 0 {
		form.schema = generate.Object{"type": "object", "properties": properties, "required": required}
		o.bodies, o.bodyRequired = []media{form}, len(required) > 0
	}
	o.parameters = slices.DeleteFunc(o.parameters, func(p parameter) bool { return p.In == "body" || p.In == "formData" })
}

func (d *document) swaggerSuccesses(responses *v2.Responses, produces []string) (all []response) {
	if responses == nil {
		return nil
	}
	add := func(status string, described *v2.Response) {
		success := response{status: status}
		for _, mediaType := range either(produces, []string{"*/*"}) {
			if described.Schema != nil || len(produces) > 0 && status != "204" {
				success.forms = append(success.forms, media{mediaType: mediaType, schema: d.source(described.Schema)})
			}
		}
		all = append(all, success)
		if described.Schema == nil {
			all = append(all, response{status: status})
		}
	}
	for status, described := range responses.Codes.FromOldest() {
		if isSuccess(status) {
			add(status, described)
		}
	}
	if all == nil && responses.Default != nil {
		add("default", responses.Default)
	}
	return all
}
