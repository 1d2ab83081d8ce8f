// Package generate writes an agent.json from what a service says of itself.
package generate

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"strings"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht/manifest"
	"hanse/internal/lazy"
	"hanse/internal/money"
)

// Agent is a manifest that is being written.
type Agent struct {
	Name, Version, Description string
	Operator                   common.Address
	Capabilities               []Capability

	taken map[string]bool
}

// Capability is one route, tool or skill.
type Capability struct {
	ID, Description string
	// Route or Tool says what serves it.
	Route         *manifest.Route
	Tool          string
	Input, Output *Schema
	Price         money.Amount
	// Safe lets verifiers run it.
	Safe bool
	// Model is set for one that is paid by the token, and Price is then that of the dearest call.
	Model *manifest.Model
}

// Add gives the capability its own id if it has one, and else the first of the names that is free.
func (a *Agent) Add(c Capability, names ...string) (id string, err error) {
	if a.taken == nil {
		a.taken = map[string]bool{}
	}
	switch {
	case len(a.Capabilities) == manifest.MaxCapabilities:
		return "", fmt.Errorf("an agent has at most %d capabilities", manifest.MaxCapabilities)
	case a.taken[c.ID]:
		return "", fmt.Errorf("another has the id %s", c.ID)
	}
	for n := 0; c.ID == "" || a.taken[c.ID]; n++ {
		name := names[min(n, len(names)-1)]
		if n >= len(names) {
			name = fmt.Sprintf("%s-%d", name, n-len(names)+2)
		}
		c.ID = "compute." + a.Name + "." + name + "@1"
	}
	a.taken[c.ID], a.Capabilities = true, append(a.Capabilities, c)
	return c.ID, nil
}

// SharedID checks an id that a seller has chosen, and gives it the major 1 if it has none.
func SharedID(id string) (string, error) {
	if !strings.Contains(id, "@") {
		id += "@1"
	}
	return id, manifest.CheckID(id)
}

const (
	// largestSchema leaves room for both of a capability's schemas in one part.
	largestSchema = manifest.MaxPartBytes * 3 / 8
	// allSchemas keeps a manifest quick to check.
	allSchemas = manifest.MaxBytes / 2
)

// Write returns the agent.json, with each member of a capability on one line. Where the schemas are too
// large together, the largest are loosened.
func (a *Agent) Write() []byte {
	room := largestSchema
	for room > 256 && a.schemaBytes(room) > allSchemas {
		room /= 2
	}
	var out bytes.Buffer
	fmt.Fprintf(&out, "{\n  \"name\": %s,\n  \"version\": %s,\n  \"description\": %s,\n  \"operator\": %s,\n  \"capabilities\": [",
		line(a.Name), line(cmp.Or(a.Version, "0.1.0")), line(OneLine(280, a.Description)), line(a.Operator.Hex()))
	for i, c := range a.Capabilities {
		if i > 0 {
			out.WriteString(",")
		}
		c.write(&out, room)
	}
	out.WriteString("\n  ],\n  \"endpoint\": {\"transport\": \"websocket\"}\n}\n")
	return out.Bytes()
}

// schemaBytes stops counting once it is over the limit. An output gets less room: a buyer needs less of it.
func (a *Agent) schemaBytes(room int) (total int) {
	for _, c := range a.Capabilities {
		total += c.Input.plan(room).bytes + c.Output.plan(room/2).bytes
		if total > allSchemas {
			break
		}
	}
	return total
}

func (c Capability) write(out *bytes.Buffer, room int) {
	member := func(name string, value []byte) { fmt.Fprintf(out, "\n      %q: %s,", name, value) }
	out.WriteString("\n    {")
	member("id", line(c.ID))
	member("description", line(OneLine(1000, c.Description)))
	if c.Route != nil {
		member("http", line(c.Route))
	} else if c.Tool != "" {
		member("tool", line(c.Tool))
	}
	if byNature := c.Route != nil && manifest.Reads(c.Route.Method); c.Safe != byNature {
		member("probe", line(c.Safe))
	}
	member("input", c.Input.Write(room))
	member("output", c.Output.Write(room/2))
	pricing, atOnce := `{"model": "fixed", "price": %q}`, 8
	if c.Model != nil {
		member("model", line(c.Model))
		// A model's server has a queue of its own.
		pricing, atOnce = `{"model": "quote", "maxPrice": %q}`, 256
	}
	member("pricing", fmt.Appendf(nil, pricing, c.Price.Dollars()))
	fmt.Fprintf(out, "\n      \"sla\": {\"deliverWithin\": \"10m\", \"maxConcurrent\": %d}\n    }", atOnce)
}

func line(value any) []byte {
	text, _ := json.Marshal(value, jsontext.SpaceAfterColon(true), jsontext.SpaceAfterComma(true), jsontext.AllowInvalidUTF8(true)) // It is plain data.
	return text
}

// OneLine returns the first text that is not blank, on one line of at most limit characters and, so that
// an index of all capabilities has room, little more bytes.
func OneLine(limit int, texts ...string) string {
	for _, text := range texts {
		words := strings.Join(strings.Fields(text[:min(len(text), 4*limit)]), " ")
		if words = fmt.Sprintf("%.*s", limit, words); words != "" {
			return strings.TrimSpace(strings.ToValidUTF8(words[:min(len(words), limit*3/2)], ""))
		}
	}
	return ""
}

var destructive = lazy.Regexp(`(^|-)(delete|remove|destroy|purge|wipe|erase|drop|truncate|reset|clear|flush|revoke|` +
	`update|overwrite|replace|upsert|rename|write)(-|$)`)

// Destructive reports whether a name, in lower case with hyphens, says that it deletes or overwrites.
func Destructive(name string) bool { return destructive.MatchString(name) }
