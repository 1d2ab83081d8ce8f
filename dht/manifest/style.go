package manifest

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// This file writes a value in one of OpenAPI's styles, which come from RFC 6570.

var delimiters = map[string]string{"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}

func (p Parameter) style() string { return cmp.Or(p.Style, Styles[p.In][0]) }

func (p Parameter) explodes() bool {
	if p.Explode != nil {
		return *p.Explode
	}
	return p.style() == "form" || p.style() == "cookie"
}

// fields are the escaped names and values that a value is sent as.
func (p Parameter) fields(value jsontext.Value) (fields []Field, err error) {
	name, kind := escape(p.Name), value.Kind()
	if p.In == InCookie {
		name = p.Name
	}
	if p.ContentType != "" || kind != '[' && kind != '{' {
		text, err := p.escape(p.text(value))
		return []Field{{name, text}}, err
	}
	if p.style() == "deepObject" {
		return deepFields(name, value, 0)
	}
	var flat []string
	for _, entry := range entriesOf(value) {
		key, badKey := p.escape(entry.name)
		text, badText := p.escape(textOf(entry.value))
		if err := cmp.Or(badKey, badText, p.checkItem(entry)); err != nil {
			return nil, err
		}
		if kind == '[' {
			fields, flat = append(fields, Field{name, text}), append(flat, text)
		} else {
			fields, flat = append(fields, Field{key, text}), append(flat, key, text)
		}
	}
	switch {
	case len(fields) == 0:
		return nil, nil
	case !p.explodes():
		return []Field{{name, strings.Join(flat, p.delimiter())}}, nil
	case kind == '{' && p.bare():
		for i, f := range fields {
			fields[i].Value = f.Name + "=" + f.Value
		}
	}
	return fields, nil
}

// bare is true of the styles that leave the parameter's name out.
func (p Parameter) bare() bool { return p.In == InHeader || p.In == InPath && p.style() != "matrix" }

func (p Parameter) delimiter() string {
	delimiter, special := delimiters[p.style()]
	switch {
	case !special:
		return ","
	case p.In == InHeader:
		return delimiter
	}
	return escape(delimiter)
}

// checkItem refuses an item that the service would read as two. Servers split a list after they decode it.
func (p Parameter) checkItem(item entry) error {
	delimiter := cmp.Or(delimiters[p.style()], ",")
	joined := !p.explodes() || p.bare()
	if joined && item.value.Kind() == '"' && strings.Contains(item.name+textOf(item.value), delimiter) {
		return fmt.Errorf("is sent as a list divided by %q, so no item may contain that", delimiter)
	}
	return nil
}

// joined is the text of a path's segment or a header.
func (p Parameter) joined(fields []Field) string {
	var text strings.Builder
	for i, f := range fields {
		switch {
		case p.style() == "matrix":
			text.WriteString(";" + f.Name)
			if f.Value != "" {
				text.WriteString("=")
			}
		case p.style() == "label":
			text.WriteString(".")
		case i > 0:
			text.WriteString(p.delimiter())
		}
		text.WriteString(f.Value)
	}
	return text.String()
}

// deepFields writes name[member][0]=value. Each level repeats the names above it, so their length is bounded.
func deepFields(name string, value jsontext.Value, depth int) (fields []Field, err error) {
	const deepest, longestName = 16, 512
	if depth > deepest || len(name) > longestName {
		return nil, errors.New("is nested too deeply for a form")
	}
	if value.Kind() != '[' && value.Kind() != '{' {
		return []Field{{name, escape(textOf(value))}}, nil
	}
	for i, entry := range entriesOf(value) {
		if value.Kind() == '[' {
			entry.name = strconv.Itoa(i)
		}
		inner, err := deepFields(name+escape("["+entry.name+"]"), entry.value, depth+1)
		if err != nil {
			return nil, err
		}
		fields = append(fields, inner...)
	}
	return fields, nil
}

// text is a value as its ContentType has it.
func (p Parameter) text(value jsontext.Value) string {
	if !IsJSON(p.ContentType) {
		return textOf(value)
	}
	return compact(value)
}

// reserved undoes the escapes of those reserved characters that cannot end a value or change its meaning.
var reserved = strings.NewReplacer("%3A", ":", "%2F", "/", "%3F", "?", "%40", "@", "%21", "!", "%24", "$", "%27", "'", "%28", "(", "%29", ")", "%2A", "*", "%2C", ",")

func (p Parameter) escape(text string) (string, error) {
	switch {
	case p.In == InHeader:
		return text, nil
	case p.style() == "cookie":
		if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == ';' }) {
			return "", errors.New("must be printable ASCII with no semicolon")
		}
		return text, nil
	case p.AllowReserved:
		return reserved.Replace(escape(text)), nil
	case p.In == InPath && p.style() == "simple":
		return url.PathEscape(text), nil
	}
	return escape(text), nil
}

// escape leaves only the characters that no part of a URL reserves.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// textOf is a string's text, and any other value's JSON, with a number's digits as they were written.
func textOf(value jsontext.Value) string {
	if value.Kind() != '"' {
		return compact(value)
	}
	text, _ := jsontext.AppendUnquote(nil, bytes.TrimSpace(value)) // It was decoded from valid JSON.
	return string(text)
}

func compact(value jsontext.Value) string {
	value = value.Clone()
	_ = value.Compact() // It was decoded from valid JSON.
	return string(value)
}

// entry is a member of an object, or with no name an item of a list.
type entry struct {
	name  string
	value jsontext.Value
}

// entriesOf keeps the order in which they were written, and leaves out nulls, which no style can write.
func entriesOf(value jsontext.Value) (entries []entry) {
	d := jsontext.NewDecoder(bytes.NewBuffer(value))
	_, err := d.ReadToken()
	for err == nil && d.PeekKind() != '}' && d.PeekKind() != ']' {
		var next entry
		if value.Kind() == '{' {
			err = json.UnmarshalDecode(d, &next.name)
		}
		if err == nil {
			err = json.UnmarshalDecode(d, &next.value)
		}
		if !absent(next.value) {
			entries = append(entries, next)
		}
	}
	return entries
}

func itemsOf(list jsontext.Value) (items []jsontext.Value) {
	for _, item := range entriesOf(list) {
		items = append(items, item.value)
	}
	return items
}
