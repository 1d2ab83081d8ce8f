package manifest

import (
	jsonv1 "encoding/json"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Work is counted in steps of roughly ten nanoseconds, so a verdict never depends on a clock.
const (
	stepsPerVisit = 64
	stepsPerEntry = 16

	baseSteps    = 1 << 23
	stepsPerByte = 512
	maxSteps     = 1 << 27
	// Errors with their places take far more memory than a bare verdict, so they get fewer steps.
	explainSteps = 1 << 23
)

var errTooCostly = errors.New("checking this value against the schema takes more work than the limit allows")

// meter stops a validation that has used up its steps. The library has no way to be cancelled,
// so spend panics and run recovers.
type meter struct{ left int64 }

type outOfSteps struct{}

func (m *meter) spend(steps int64) {
	m.left -= steps
	if m.left < 0 {
		panic(outOfSteps{})
	}
}

func (m *meter) run(s *jsonschema.Schema, value any, steps int64) (err error) {
	defer func() {
		if stop := recover(); stop == (outOfSteps{}) {
			err = errTooCostly
		} else if stop != nil {
			panic(stop)
		}
	}()
	m.left = steps
	return s.Validate(value)
}

// validator is a compiled schema whose every subschema spends from one meter.
type validator struct {
	meter
	root *jsonschema.Schema
	// negated is the root under "not", where the library gives a verdict without building errors.
	negated *jsonschema.Schema
	// reach is how many levels of a value need to be built.
	reach int
}

func (v *validator) validate(value any, size int) error {
	err := v.run(v.negated, value, min(baseSteps+stepsPerByte*int64(size), maxSteps))
	if errors.Is(err, errTooCostly) {
		return err
	}
	if fits := err != nil; fits {
		return nil
	}
	if tree, ok := errors.AsType[*jsonschema.ValidationError](v.run(v.root, value, explainSteps)); ok {
		return summary(problemsOf(tree)...)
	}
	return errors.New("the value does not fit the schema; a smaller one would show where")
}

// instrument puts a gate on each subschema, in the slot for "format": the library calls that before
// it descends, and in 2020-12 a format is only an annotation.
func (v *validator) instrument(all []*jsonschema.Schema) {
	v.negated = &jsonschema.Schema{DraftVersion: 2020, Not: v.root}
	tracking := slices.ContainsFunc(all, func(s *jsonschema.Schema) bool {
		return s.UnevaluatedProperties != nil || s.UnevaluatedItems != nil
	})
	for _, s := range all {
		s.Format = &jsonschema.Format{Validate: newGate(&v.meter, s, tracking).pass}
		s.Bool, s.Types, s.Const, s.Enum, s.UniqueItems = nil, nil, nil, nil, false
	}
}

// gate charges for one visit to a subschema. It takes over the keywords that the library checks
// before any hook (false, type, const and enum) or in quadratic time (uniqueItems).
type gate struct {
	meter *meter
	// perVisit is charged always, perEntry for each member or item, and perNumber for a number.
	perVisit, perEntry, perNumber int64

	types   []string
	choices []choices
	unique  bool
}

// choices is the set that const or enum allows, by appendKey.
type choices struct {
	keys     map[string]bool
	mismatch error
}

// newGate prices a visit to s. With tracking, the library copies the value's keys for each
// subschema in place, to find the unevaluated ones.
func newGate(m *meter, s *jsonschema.Schema, tracking bool) *gate {
	branches := int64(len(inPlace(s)))
	g := &gate{meter: m, unique: s.UniqueItems, perVisit: stepsPerVisit + branches*stepsPerEntry}
	g.perEntry = stepsPerEntry * int64(1+len(s.PatternProperties))
	if tracking {
		g.perEntry += stepsPerEntry * branches
	}
	g.perVisit += lookupSteps(s.Required...)
	for name, names := range s.DependentRequired {
		g.perVisit += lookupSteps(name) + lookupSteps(names...)
	}
	for name := range s.DependentSchemas {
		g.perVisit += lookupSteps(name)
	}
	for name, dependency := range s.Dependencies {
		names, _ := dependency.([]string)
		g.perVisit += lookupSteps(name) + lookupSteps(names...)
	}
	for _, bound := range []*big.Rat{s.Minimum, s.Maximum, s.ExclusiveMinimum, s.ExclusiveMaximum, s.MultipleOf} {
		if bound != nil {
			g.perNumber += int64(stepsPerEntry + (bound.Num().BitLen()+bound.Denom().BitLen())/2)
		}
	}
	if s.Types != nil {
		g.types = s.Types.ToStrings()
	}
	if s.Bool != nil && !*s.Bool {
		g.choices = append(g.choices, choices{mismatch: errors.New("is not allowed")})
	}
	if s.Const != nil {
		g.choices = append(g.choices, newChoices("must be ", *s.Const, *s.Const))
	}
	if s.Enum != nil {
		g.choices = append(g.choices, newChoices("must be one of ", s.Enum.Values, s.Enum.Values...))
	}
	return g
}

func lookupSteps(names ...string) (steps int64) {
	for _, name := range names {
		steps += int64(4 + len(name)/32)
	}
	return steps
}

func newChoices(wording string, shown any, values ...any) choices {
	text, _ := json.Marshal(shown, json.Deterministic(true)) // It was decoded from JSON.
	c := choices{map[string]bool{}, errors.New(wording + clip(string(text)))}
	for _, value := range values {
		c.keys[string(appendKey(nil, value))] = true
	}
	return c
}

func (g *gate) pass(value any) error {
	g.meter.spend(g.steps(value))
	if got := typeName(value); g.types != nil && !slices.Contains(g.types, got) && !g.wantsAsInteger(value) {
		return typeError{got, g.types}
	}
	for _, allowed := range g.choices {
		if len(allowed.keys) == 0 || !allowed.keys[g.key(value)] {
			return allowed.mismatch
		}
	}
	if items, ok := value.([]any); ok && g.unique {
		seen := make(map[string]int, len(items))
		for i, item := range items {
			key := g.key(item)
			if first, repeated := seen[key]; repeated {
				return fmt.Errorf("items %d and %d are equal, but must differ", first, i)
			}
			seen[key] = i
		}
	}
	return nil
}

func (g *gate) steps(value any) int64 {
	steps := g.perVisit
	switch value := value.(type) {
	case string:
		steps += int64(len(value) / 4)
	case jsonv1.Number:
		steps += g.perNumber + int64(2*numberSize(string(value)))
	case []any:
		steps += g.perEntry * int64(len(value))
	case map[string]any:
		for name := range value {
			steps += g.perEntry * int64(1+len(name)/256)
		}
	}
	return steps
}

func (g *gate) key(value any) string {
	key := appendKey(nil, value)
	g.meter.spend(8 * int64(len(key)))
	return string(key)
}

func (g *gate) wantsAsInteger(value any) bool {
	number, ok := value.(jsonv1.Number)
	return ok && slices.Contains(g.types, "integer") && (!strings.ContainsAny(string(number), ".eE") || exact(string(number)).IsInt())
}

func typeName(value any) string {
	switch value.(type) {
	case bool:
		return "boolean"
	case jsonv1.Number:
		return "number"
	case string:
		return "string"
	case []any:
		return "array"
	case map[string]any:
		return "object"
	}
	return "null"
}

type typeError struct {
	got  string
	want []string
}

func (e typeError) Error() string { return "got " + e.got + ", want " + strings.Join(e.want, " or ") }
