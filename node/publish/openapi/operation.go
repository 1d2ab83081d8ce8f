package openapi

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// operation is one method of one path.
type operation struct {
	*document
	object
	item         object
	method, path string
}

// name comes from the path's fixed parts, because generated operation ids are long and change.
func (o operation) name() string {
	fixed := slices.DeleteFunc(strings.Split(strings.ToLower(o.path), "/"), func(part string) bool { return strings.HasPrefix(part, "{") })
	name := notInName.ReplaceAllString(strings.Join(fixed, "-"), "-")
	return cmp.Or(strings.Trim(fmt.Sprintf("%.60s", name), "-"), "root")
}

// capability also returns the headers that the operator has to supply.
func (o operation) capability() (c capability, headers []string, err error) {
	c.Description = firstText(1000, o.text("description"), o.text("summary"), o.method+" "+o.path)
	c.HTTP.Method, c.HTTP.Path = o.method, o.path
	keys, headers := o.credentials()
	members, required := object{}, []any{}
	for _, p := range o.parameters() {
		name, place := p.text("name"), p.text("in")
		switch needed := p["required"] == true; {
		case place == "header" && (needed || isKeyName(name)):
			headers = append(headers, headerFlag(name, ""))
			continue
		case place == "cookie" && needed:
			return c, nil, errors.New("it needs a cookie")
		case place != "path" && place != "query", keys[name]:
			continue
		case needed:
			required = append(required, name)
		}
		if place == "query" {
			c.HTTP.Query = append(c.HTTP.Query, name)
		}
		schema := maps.Clone(p.object("schema"))
		if schema == nil {
			return c, nil, fmt.Errorf("its parameter %q has no schema", name)
		}
		if p.text("description") != "" {
			schema["description"] = p.text("description")
		}
		members[name] = map[string]any(schema)
	}

	var input any = map[string]any{"type": "object", "properties": map[string]any(members), "additionalProperties": false}
	if body := o.resolve(o.object.object("requestBody")); body != nil {
		schema, ok := jsonSchema(body.object("content"))
		switch {
		case !ok:
			return c, nil, errors.New("its body is a form or a file, and an input is JSON")
		case len(members) == 0 && o.method != "GET" && o.method != "DELETE":
			input = schema
		default:
			for c.HTTP.Body = "body"; members[c.HTTP.Body] != nil; {
				c.HTTP.Body += "_"
			}
			if members[c.HTTP.Body] = schema; body["required"] == true {
				required = append(required, c.HTTP.Body)
			}
		}
	}
	if len(required) > 0 {
		input.(map[string]any)["required"] = required
	}
	if c.Input, err = o.standalone(input); err == nil {
		c.Output, err = o.standalone(o.output())
	}
	return c, headers, err
}

// parameters lays the operation's own over its path's.
func (o operation) parameters() (all []object) {
	for _, p := range slices.Concat(o.item.objects("parameters"), o.objects("parameters")) {
		p = o.resolve(p)
		all = append(slices.DeleteFunc(all, func(earlier object) bool {
			return earlier.text("name") == p.text("name") && earlier.text("in") == p.text("in")
		}), p)
	}
	return all
}

// credentials returns the query parameters and the headers that carry the operator's keys.
func (o operation) credentials() (inQuery map[string]bool, headers []string) {
	inQuery = map[string]bool{}
	choices := o.objects("security")
	if o.object["security"] == nil {
		choices = o.root.objects("security")
	}
	for _, choice := range choices[:min(1, len(choices))] {
		for name := range choice {
			switch scheme := o.resolve(o.root.object("components").object("securitySchemes").object(name)); {
			case scheme.text("in") == "query":
				inQuery[scheme.text("name")] = true
			case scheme.text("in") == "header":
				headers = append(headers, headerFlag(scheme.text("name"), ""))
			case strings.EqualFold(scheme.text("scheme"), "basic"):
				headers = append(headers, headerFlag("Authorization", "Basic "))
			case scheme.text("in") == "":
				headers = append(headers, headerFlag("Authorization", "Bearer "))
			}
		}
	}
	return inQuery, headers
}

func isKeyName(header string) bool {
	name := strings.ToLower(header)
	return name == "authorization" || strings.HasSuffix(name, "key") || strings.HasSuffix(name, "token")
}

func headerFlag(name, prefix string) string {
	return name + ": " + prefix + "env:" + strings.ToUpper(notInName.ReplaceAllString(strings.ToLower(name), "_"))
}

// output is the schema of the route's success. Where that can take several forms, it says nothing.
func (o operation) output() any {
	var successes []object
	for status, response := range o.object.object("responses") {
		if strings.HasPrefix(status, "2") {
			successes = append(successes, o.resolve(asObject(response)).object("content"))
		}
	}
	if len(successes) != 1 || len(successes[0]) != 1 {
		return map[string]any{}
	}
	if schema, ok := jsonSchema(successes[0]); ok {
		return schema
	}
	mediaType, _, _ := strings.Cut(slices.Collect(maps.Keys(successes[0]))[0], ";")
	if mediaType == "application/octet-stream" {
		mediaType = "*/*"
	}
	return map[string]any{"contentMediaType": mediaType}
}

func jsonSchema(content object) (schema any, ok bool) {
	for _, mediaType := range slices.Sorted(maps.Keys(content)) {
		if strings.HasPrefix(mediaType, "application/json") || strings.HasSuffix(mediaType, "+json") {
			if schema = content.object(mediaType)["schema"]; schema == nil {
				schema = map[string]any{}
			}
			return schema, true
		}
	}
	return nil, false
}
