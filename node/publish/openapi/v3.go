package openapi

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pb33f/libopenapi/datamodel"
	v3 "github.com/pb33f/libopenapi/datamodel/high/v3"
	lowv3 "github.com/pb33f/libopenapi/datamodel/low/v3"
	"github.com/pb33f/libopenapi/orderedmap"

	"hanse/dht/manifest"
)

func (d *document) readOpenAPI(parsed *datamodel.SpecInfo, config *datamodel.DocumentConfiguration) error {
	built, err := lowv3.CreateDocumentFromConfig(parsed, config)
	if err != nil && built != nil && d.markBroken(parsed.RootNode, built.Index) {
		built, err = lowv3.CreateDocumentFromConfig(parsed, config)
	}
	if built == nil {
		return err
	}
	model := v3.NewDocument(built)
	d.info, d.server = model.Info, d.serverOf(model.Servers, d.chooseServer([]string{"/"}))
	schemes := map[string]scheme{}
	if model.Components != nil {
		for label, s := range model.Components.SecuritySchemes.FromOldest() {
			schemes[label] = scheme{kind: s.Type, in: s.In, name: s.Name, scheme: s.Scheme}
		}
	}
	if model.Paths == nil {
		return err
	}
	for path, item := range model.Paths.PathItems.FromOldest() {
		d.noteBrokenPath(path, item.Description)
		for method, described := range item.GetOperations().FromOldest() {
			o := &operation{
				method: strings.ToUpper(method), path: path, id: described.OperationId,
				summary: cmp.Or(described.Summary, item.Summary), description: described.Description,
				server:   d.serverOf(described.Servers, d.serverOf(item.Servers, d.server)),
				security: securityOf(described.Security, model.Security, schemes),
			}
			for _, p := range slices.Concat(item.Parameters, described.Parameters) {
				o.addParameter(d.parameterOf(p))
			}
			if body := described.RequestBody; body != nil {
				o.bodies, o.bodyRequired = d.formsOf(body.Content), isTrue(body.Required)
				o.broken = cmp.Or(o.broken, brokenIn(body.Description))
			}
			o.successes = d.successesOf(described.Responses)
			d.operations = append(d.operations, o)
		}
	}
	return err
}

func isTrue(flag *bool) bool { return flag != nil && *flag }

// serverOf gives each variable its default.
func (d *document) serverOf(servers []*v3.Server, inherited string) string {
	var addresses []string
	for _, server := range servers {
		address := server.URL
		for name, variable := range server.Variables.FromOldest() {
			address = strings.ReplaceAll(address, "{"+name+"}", variable.Default)
		}
		addresses = append(addresses, cmp.Or(address, "/"))
	}
	if addresses == nil {
		return inherited
	}
	return d.chooseServer(addresses)
}

func (d *document) parameterOf(p *v3.Parameter) parameter {
	out := parameter{
		Parameter:   manifest.Parameter{Name: p.Name, In: p.In, Style: p.Style, Explode: p.Explode, AllowReserved: p.AllowReserved},
		description: p.Description, required: isTrue(p.Required), schema: d.source(p.Schema),
	}
	if forms := d.formsOf(p.Content); len(forms) > 0 {
		out.ContentType, out.schema = forms[0].mediaType, forms[0].schema
	}
	return out
}

func (d *document) formsOf(content *orderedmap.Map[string, *v3.MediaType]) (forms []media) {
	for mediaType, described := range content.FromOldest() {
		form := media{mediaType: mediaType, schema: d.source(described.Schema)}
		for name, e := range described.Encoding.FromOldest() {
			form.fields = append(form.fields, manifest.Parameter{
				Name: name, In: manifest.InForm, Style: e.Style, Explode: e.Explode, AllowReserved: e.AllowReserved, ContentType: e.ContentType,
			})
		}
		forms = append(forms, form)
	}
	return forms
}

// successesOf takes "default" for the success only where there is no other: it is mostly the error.
func (d *document) successesOf(responses *v3.Responses) (all []response) {
	if responses == nil {
		return nil
	}
	for status, described := range responses.Codes.FromOldest() {
		if isSuccess(status) {
			all = append(all, response{status, d.formsOf(described.Content)})
		}
	}
	if all == nil && responses.Default != nil {
		return []response{{"default", d.formsOf(responses.Default.Content)}}
	}
	return all
}
