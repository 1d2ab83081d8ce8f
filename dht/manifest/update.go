package manifest

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// CheckUpdate lists every reason that next may not replace m. A manifest that says the same always may.
// DexL has no rules of its own, so there a version only must not fall.
func (m *Manifest) CheckUpdate(next *Manifest) error {
	if m.Digest() == next.Digest() {
		return nil
	}
	var faults []error
	before, after := semver.MustParse(m.Version), semver.MustParse(next.Version) // Parsing has checked both.
	if order := after.Compare(before); order < 0 || order == 0 && m.Dialect == AgentJSON {
		faults = append(faults, fmt.Errorf(`the manifest has changed since version %s; raise "version", as to %s`, m.Version, before.IncPatch()))
	}
	if m.Dialect != AgentJSON {
		return errors.Join(faults...)
	}
	if next.Operator != m.Operator {
		faults = append(faults, fmt.Errorf(`an update cannot change "operator", which is %s`, m.Operator))
	}
	for _, old := range m.Capabilities {
		kept, ok := next.Capability(old.ID)
		if !ok {
			continue
		}
		// Every input that passed must still pass, and every new output must pass the old schema.
		for _, side := range []struct{ name, broken string }{
			{"input", narrowing{}.find(old.Input.tree(), kept.Input.tree(), "")},
			{"output", narrowing{output: true}.find(kept.Output.tree(), old.Output.tree(), "")},
		} {
			if side.broken != "" {
				faults = append(faults, fmt.Errorf("the change at %s in the %s of %s breaks its buyers; publish it under a new major, beside the old one",
					clip(side.broken), side.name, old.ID))
			}
		}
	}
	return errors.Join(faults...)
}

func (s *Schema) tree() (tree any) {
	_ = json.Unmarshal(s.Raw(), &tree) // No schema is a nil tree, which accepts anything.
	return tree
}

// narrowing looks for a keyword by which one schema refuses what another accepts. It reads the plain
// keywords only, and takes a change under $ref, allOf and the like on trust.
type narrowing struct{ output bool }

// find returns the keyword's JSON pointer, or nothing.
func (n narrowing) find(wide, narrow any, at string) string {
	was, _ := wide.(map[string]any)
	now, _ := narrow.(map[string]any)
	switch {
	case wide == false:
		return ""
	case narrow == false:
		return at + "/"
	case combines(was) || combines(now):
		return ""
	}
	for _, keyword := range slices.Sorted(maps.Keys(now)) {
		old, had := was[keyword]
		found := ""
		switch value := now[keyword]; keyword {
		case "properties":
			found = n.inProperties(was, value, at)
		case "items":
			found = n.find(old, value, at+"/items")
		case "additionalProperties":
			if value == false && (old != false || !n.output && !subset(names(was["properties"]), names(now["properties"]))) {
				found = at + "/" + keyword
			}
		default:
			if refusesMore(keyword, old, value, had) {
				found = at + "/" + keyword
			}
		}
		if found != "" {
			return found
		}
	}
	return ""
}

// inProperties lets an optional member come or go: only one that both schemas describe can narrow.
func (n narrowing) inProperties(was map[string]any, properties any, at string) string {
	old, _ := was["properties"].(map[string]any)
	now, _ := properties.(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if _, described := old[name]; described {
			if found := n.find(old[name], now[name], at+"/properties/"+name); found != "" {
				return found
			}
		}
	}
	return ""
}

func refusesMore(keyword string, old, value any, had bool) bool {
	before, _ := old.(float64)
	after, isBound := value.(float64)
	switch {
	case keyword == "required":
		return !subset(list(value), list(old))
	case keyword == "type":
		allowed := list(value)
		if slices.Contains(allowed, "number") {
			allowed = append(allowed, "integer")
		}
		return !had || !subset(list(old), allowed)
	case keyword == "enum":
		return !had || !subset(list(old), list(value))
	case keyword == "const", keyword == "pattern", keyword == "contentMediaType":
		return !reflect.DeepEqual(old, value)
	case isBound && strings.Contains(strings.ToLower(keyword), "minimum"):
		return !had || after > before
	case isBound && strings.HasPrefix(keyword, "min"):
		return after > before
	case isBound && (strings.HasPrefix(keyword, "max") || keyword == "exclusiveMaximum"):
		return !had || after < before
	}
	return false
}

func combines(schema map[string]any) bool {
	return slices.ContainsFunc([]string{"$ref", "$dynamicRef", "allOf", "anyOf", "oneOf"}, func(keyword string) bool { return schema[keyword] != nil })
}

// list takes a single value as a list of one.
func list(value any) []any {
	if many, ok := value.([]any); ok || value == nil {
		return many
	}
	return []any{value}
}

func names(object any) (keys []any) {
	members, _ := object.(map[string]any)
	for name := range members {
		keys = append(keys, name)
	}
	return keys
}

func subset(some, all []any) bool {
	text := func(value any) string {
		encoded, _ := json.Marshal(value, json.Deterministic(true)) // It came from JSON.
		return string(encoded)
	}
	known := make(map[string]bool, len(all))
	for _, value := range all {
		known[text(value)] = true
	}
	return !slices.ContainsFunc(some, func(value any) bool { return !known[text(value)] })
}
