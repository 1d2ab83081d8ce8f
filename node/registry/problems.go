package registry

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"hanse/internal/fault"
	"hanse/internal/textfile"
)

// Problems collects what is wrong with a request's fields. Its zero value has none.
type Problems struct {
	form   []string
	fields map[string][]string
	said   []string
}

// Add notes a problem with a field, or with the whole request if field is empty.
func (p *Problems) Add(field, format string, args ...any) {
	const most = 20
	if len(p.said) == most {
		return
	}
	text := fmt.Sprintf(format, args...)
	p.said = append(p.said, strings.TrimSpace(field+" "+text))
	if field == "" {
		p.form = append(p.form, text)
		return
	}
	if p.fields == nil {
		p.fields = map[string][]string{}
	}
	p.fields[field] = append(p.fields[field], text)
}

// Text checks a length, in UTF-16 units as BasedAgents counts it.
func (p *Problems) Text(field, text string, longest int) {
	if textfile.Length(text) > longest {
		p.Add(field, "is longer than %d characters", longest)
	}
}

// Required is Text for what may not be blank.
func (p *Problems) Required(field, text string, longest int) {
	if strings.TrimSpace(text) == "" {
		p.Add(field, "must not be empty")
	}
	p.Text(field, text, longest)
}

// List checks a list of texts that may not be blank.
func (p *Problems) List(field string, texts []string, most, longest int) {
	if len(texts) > most {
		p.Add(field, "has more than %d items", most)
		return
	}
	for _, text := range texts {
		p.Required(field, text, longest)
	}
}

// OneOf checks a choice.
func (p *Problems) OneOf(field, text string, choices ...string) {
	if !slices.Contains(choices, text) {
		p.Add(field, "must be one of %s", strings.Join(choices, ", "))
	}
}

// Link checks an optional address that is shown to others and never fetched.
func (p *Problems) Link(field, text string, longest int) {
	p.Text(field, text, longest)
	if link, err := url.Parse(text); text != "" && (err != nil || link.Host == "" || link.Scheme != "https" && link.Scheme != "http") {
		p.Add(field, "is not an http:// or https:// address")
	}
}

// Err is nil, or a 400 that lists the problems in its message and its details.
func (p *Problems) Err() error {
	if p.said == nil {
		return nil
	}
	refusal := fault.New("bad_request", "%s", strings.Join(p.said, "; "))
	refusal.Details = map[string]any{"details": map[string]any{"formErrors": p.form, "fieldErrors": p.fields}}
	return refusal
}
