package openapi

import (
	"maps"
	"slices"
	"strings"

	"hanse/dht/manifest"
	"hanse/node/publish/generate"
)

// body picks the form that suits a JSON input best, sets the route's media type, and returns the schema.
func (r *request) body(o *operation) (schema any, ok bool) {
	forms := slices.DeleteFunc(slices.Clone(o.bodies), func(m media) bool { return !strings.Contains(manifest.BaseType(m.mediaType), "/") })
	if len(forms) == 0 {
		return nil, false
	}
	form := slices.MinFunc(forms, func(a, b media) int { return r.rank(a) - r.rank(b) })
	kind := manifest.BaseType(form.mediaType)
	switch r.rank(form) {
	case plainJSON, vendorJSON:
		if kind != "application/json" && !strings.Contains(kind, "*") {
			r.route.ContentType = form.mediaType
		}
		return orAnything(form.schema), true
	case upload, fields:
		r.route.ContentType = kind
		return r.formSchema(form), true
	}
	// Any other body is sent as it is: a string, or a file.
	var types []string
	for _, other := range forms {
		types = append(types, manifest.BaseType(other.mediaType))
	}
	r.route.ContentType = form.mediaType
	if len(types) > 1 && r.isFile(form.schema) {
		r.route.ContentType = "*/*"
		return fileOf(types...), true
	}
	if r.isFile(form.schema) && !strings.HasPrefix(kind, "text/") {
		return fileOf(kind), true
	}
	return generate.Literal{"type": []string{"string", "object"}, "contentMediaType": "*/*", "required": []string{"$file"}, "description": "Text or a file, sent as " + kind}, true
}

func orAnything(schema any) any {
	if schema == nil {
		return generate.Object{}
	}
	return schema
}

// The forms of a body, best first.
const (
	plainJSON = iota
	vendorJSON
	upload
	fields
	raw
)

func (r *request) rank(form media) int {
	kind := manifest.BaseType(form.mediaType)
	_, files := r.formMembers(form.schema)
	structured := r.mayBe("object", form.schema) || r.mayBe("array", form.schema)
	switch {
	case r.isFile(form.schema):
		return raw
	case kind == "application/json":
		return plainJSON
	case manifest.IsJSON(kind), structured && (kind == "*/*" || kind == "application/*"):
		return vendorJSON
	case strings.HasPrefix(kind, "multipart/") && len(files) > 0:
		return upload
	case kind == manifest.URLEncoded || strings.HasPrefix(kind, "multipart/"):
		return fields
	}
	return raw
}

// isBinary is true of a schema for bytes that are not written as text.
func isBinary(keywords generate.Object) bool {
	mediaType, _ := keywords["contentMediaType"].(string)
	return keywords["format"] == "binary" || keywords["type"] == "file" || mediaType != "" && keywords["contentEncoding"] == nil && !manifest.IsJSON(mediaType)
}

func (d *document) isFile(schema any) bool {
	return slices.ContainsFunc(d.Layers(schema, combiners...), isBinary)
}

// fileOf is the schema of a file that a buyer sends.
func fileOf(types ...string) generate.Literal {
	var choices []any
	for _, mediaType := range types {
		mediaType = manifest.BaseType(mediaType)
		if mediaType == "application/octet-stream" || !strings.Contains(mediaType, "/") {
			return fileOf("*/*")
		}
		choices = append(choices, generate.Object{"contentMediaType": mediaType})
	}
	file := generate.Literal{"type": "object", "required": []string{"$file"}}
	if len(choices) == 1 {
		maps.Copy(file, choices[0].(generate.Object))
	} else {
		file["anyOf"] = choices
	}
	return file
}

// formMembers gathers the members that a form may have, and names those that are a file or a list of files.
func (d *document) formMembers(schema any) (members generate.Object, files []string) {
	members = generate.Object{}
	for _, layer := range slices.Backward(d.Layers(schema, combiners...)) {
		properties, _ := layer["properties"].(generate.Object)
		maps.Copy(members, properties)
	}
	for name, member := range members {
		if d.isFile(member) || d.isFileList(member) {
			files = append(files, name)
		}
	}
	return members, files
}

func (d *document) isFileList(schema any) bool {
	return slices.ContainsFunc(d.Layers(schema, combiners...), func(layer generate.Object) bool { return d.isFile(layer["items"]) })
}

// formSchema adds the form's fields to the route. With files in it, a form is written out as one object.
func (r *request) formSchema(form media) any {
	members, files := r.formMembers(form.schema)
	multipart := strings.HasPrefix(r.route.ContentType, "multipart/")
	types := map[string][]string{}
	for _, field := range form.fields {
		// A member with a media type and no schema of its own is bytes, since 3.1.
		written, _ := members[field.Name].(generate.Object)
		if multipart && field.ContentType != "" && !manifest.IsJSON(field.ContentType) && written["type"] == nil && written["$ref"] == nil && !r.mayBe("object", written) {
			files = append(files, field.Name)
		}
		if slices.Contains(files, field.Name) {
			types[field.Name] = strings.Split(field.ContentType, ",")
		} else {
			r.addField(field)
		}
	}
	if !multipart || len(files) == 0 {
		return orAnything(form.schema)
	}
	for _, name := range files {
		members[name] = r.fileMember(members[name], types[name])
	}
	var required []any
	for _, layer := range r.Layers(form.schema, "allOf") {
		names, _ := layer["required"].([]any)
		required = append(required, names...)
	}
	return generate.Object{"type": "object", "properties": members, "required": required}
}

func (r *request) addField(field manifest.Parameter) {
	usualStyle(&field)
	if field.ContentType, _, _ = strings.Cut(field.ContentType, ","); !strings.Contains(manifest.BaseType(field.ContentType), "/") || strings.Contains(field.ContentType, "*") {
		field.ContentType = ""
	}
	// A style overrules a media type.
	if field.Style != "" || field.Explode != nil {
		field.ContentType = ""
	}
	if field.Style != "" || field.Explode != nil || field.ContentType != "" || field.AllowReserved {
		r.route.Parameters = append(r.route.Parameters, field)
	}
}

// fileMember takes one file for a list of one, which is how the command line sends it.
func (d *document) fileMember(schema any, types []string) generate.Literal {
	if types == nil {
		types = []string{"*/*"}
	}
	file := fileOf(types...)
	if !d.isFileList(schema) {
		return file
	}
	return generate.Literal{"anyOf": []any{generate.Object(file), generate.Object{"type": "array", "items": generate.Object(file)}}}
}

// output is the schema of the route's success, and what to ask for. Where a success can be JSON or a
// file, the schema says nothing.
func (d *document) output(o *operation) (schema any, accept string) {
	var schemas []any
	var asJSON, asFile []string
	open, empty := len(o.successes) == 0, o.method == "HEAD"
	for _, success := range o.successes {
		if success.status == "204" || success.status == "205" {
			empty = true
			continue
		}
		// A document that shows no content often just does not say.
		open = open || len(success.forms) == 0 || success.status == "default"
		inJSON := slices.IndexFunc(success.forms, d.isJSONForm)
		if inJSON >= 0 {
			schemas, asJSON = append(schemas, success.forms[inJSON].schema), append(asJSON, success.forms[inJSON].mediaType)
		}
		for _, form := range success.forms {
			kind := manifest.BaseType(form.mediaType)
			if strings.Contains(kind, "/") && !d.isJSONForm(form) && (inJSON < 0 || !sameAsJSON(kind)) {
				asFile = append(asFile, kind)
			}
		}
	}
	asJSON, asFile = slices.Compact(asJSON), slices.Compact(asFile)
	accept = acceptHeader(asJSON, asFile)
	switch {
	case open, len(asFile) > 0 && (empty || len(schemas) > 0), slices.Contains(asFile, "*/*"):
		return nil, accept
	case len(asFile) > 0:
		return generate.Literal{"contentMediaType": commonType(asFile)}, accept
	case slices.ContainsFunc(schemas, func(schema any) bool { return schema == nil }):
		return nil, accept
	case empty:
		schemas = append(schemas, generate.Object{"type": "null"})
	}
	if len(schemas) == 1 {
		return schemas[0], accept
	}
	return generate.Object{"anyOf": schemas}, accept
}

func (d *document) isJSONForm(form media) bool {
	kind := manifest.BaseType(form.mediaType)
	anyType := kind == "*/*" || kind == "application/*"
	return manifest.IsJSON(kind) && !d.isFile(form.schema) || anyType && (d.mayBe("object", form.schema) || d.mayBe("array", form.schema))
}

// sameAsJSON is true of the types that a service offers as another spelling of its JSON.
func sameAsJSON(kind string) bool {
	return kind == "*/*" || kind == "text/plain" || kind == "text/html" || slices.ContainsFunc([]string{"xml", "yaml", "protobuf", "cbor"}, func(ending string) bool {
		return strings.HasSuffix(kind, ending)
	})
}

func commonType(types []string) string {
	family, _, _ := strings.Cut(types[0], "/")
	switch {
	case slices.ContainsFunc(types, func(kind string) bool {
		return kind == "application/octet-stream" || !strings.HasPrefix(kind, family+"/")
	}):
		return "*/*"
	case len(types) > 1:
		return family + "/*"
	}
	return types[0]
}

// acceptHeader prefers JSON.
func acceptHeader(asJSON, asFile []string) string {
	var wanted []string
	for _, mediaType := range asJSON {
		if strings.Contains(mediaType, "*") {
			mediaType = "application/json, " + manifest.BaseType(mediaType) + ";q=0.9"
		}
		wanted = append(wanted, mediaType)
	}
	for _, mediaType := range asFile {
		if len(asJSON) > 0 {
			mediaType += ";q=0.9"
		}
		wanted = append(wanted, mediaType)
	}
	return strings.Join(wanted, ", ")
}
