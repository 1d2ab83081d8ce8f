package manifest

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// Schema is a JSON Schema (2020-12), compiled on first use. It is safe for concurrent use.
// A nil Schema accepts any JSON.
type Schema struct {
	raw jsontext.Value

	// once sets the fields below it.
	once     sync.Once
	problems []problem
	// idle holds compiled copies: each has its own meter, so it serves one call at a time.
	idle chan *validator
}

// ErrBadSchema marks an error of Validate that is the schema's fault and not the value's.
var ErrBadSchema = errors.New("the manifest's schema cannot be used")

// Raw returns the schema as its author wrote it, or nil for a nil Schema.
func (s *Schema) Raw() jsontext.Value {
	if s == nil {
		return nil
	}
	return s.raw
}

// Validate checks that value is JSON without repeated keys, and fits the schema.
// The error is short and names the places that do not fit.
func (s *Schema) Validate(value []byte) error {
	if s == nil {
		if p := skim(value); p != nil {
			return summary(*p)
		}
		return nil
	}
	if problems := s.prepare(); problems != nil {
		return fmt.Errorf("%w: %w", ErrBadSchema, summary(problems...))
	}
	decoded, p := decode(value)
	if p != nil {
		return summary(*p)
	}
	var v *validator
	select {
	case v = <-s.idle:
	default:
		v, _ = compile(s.raw) // It compiled in prepare.
	}
	err := v.validate(decoded, len(value))
	select {
	case s.idle <- v:
	default:
	}
	return err
}

// prepare compiles the schema once, and returns what is wrong with it.
func (s *Schema) prepare() []problem {
	s.once.Do(func() {
		var v *validator
		if v, s.problems = compile(s.raw); s.problems == nil {
			s.idle = make(chan *validator, runtime.GOMAXPROCS(0))
			s.idle <- v
		}
	})
	return s.problems
}

// problem is something wrong at a place in a schema or a value.
type problem struct {
	at      jsontext.Pointer
	message string
}

// summary names the first few problems.
func summary(problems ...problem) error {
	const shown = 3
	var parts []string
	for _, p := range problems[:min(shown, len(problems))] {
		if p.at != "" {
			p.message = fmt.Sprintf("at %q: %s", clip(string(p.at)), p.message)
		}
		parts = append(parts, p.message)
	}
	if len(problems) > shown {
		parts = append(parts, "and more")
	}
	return errors.New(strings.Join(parts, "; "))
}

var english = message.NewPrinter(language.English)

// problemsOf flattens a tree of errors into at most maxFaults problems, sorted by place.
func problemsOf(err *jsonschema.ValidationError) []problem {
	problems := appendProblems(nil, err)
	slices.SortFunc(problems, func(a, b problem) int {
		return cmp.Or(cmp.Compare(len(a.at), len(b.at)), cmp.Compare(a.at, b.at), cmp.Compare(a.message, b.message))
	})
	return slices.Compact(problems)
}

func appendProblems(problems []problem, err *jsonschema.ValidationError) []problem {
	if len(problems) >= maxFaults {
		return problems
	}
	causes := err.Causes
	switch err.ErrorKind.(type) {
	case *kind.AnyOf, *kind.OneOf:
		causes = closest(causes)
	case *kind.Contains, *kind.MinContains, *kind.PropertyNames:
		causes = nil
	}
	for _, cause := range causes {
		problems = appendProblems(problems, cause)
	}
	if len(causes) > 0 {
		return problems
	}
	var at jsontext.Pointer
	for _, name := range err.InstanceLocation {
		at = at.AppendToken(clip(name))
	}
	return append(problems, problem{at, clip(describe(err.ErrorKind))})
}

// closest picks, of alternatives that all failed, the first that got furthest into the value.
func closest(alternatives []*jsonschema.ValidationError) []*jsonschema.ValidationError {
	if len(alternatives) == 0 {
		return nil
	}
	best, furthest := 0, -1
	for i, alternative := range alternatives {
		if reached := reach(alternative); reached > furthest {
			best, furthest = i, reached
		}
	}
	return alternatives[best : best+1]
}

// reach scores how far an error lies in the value; at one depth, the right type is further.
func reach(err *jsonschema.ValidationError) int {
	for len(err.Causes) > 0 {
		err = err.Causes[0]
	}
	score := 2*len(err.InstanceLocation) + 1
	switch k := err.ErrorKind.(type) {
	case *kind.Type:
		score--
	case *kind.Format:
		if _, wrongType := errors.AsType[typeError](k.Err); wrongType {
			score--
		}
	}
	return score
}

// describe rewords the library's messages that would repeat a whole value, or round a number.
func describe(k jsonschema.ErrorKind) string {
	switch k := k.(type) {
	case *kind.Format:
		return k.Err.Error()
	case *kind.Pattern:
		return fmt.Sprintf("does not match the pattern %q", k.Want)
	case *kind.FalseSchema:
		return "is not allowed"
	case *kind.Minimum:
		return "must be at least " + decimal(k.Want)
	case *kind.Maximum:
		return "must be at most " + decimal(k.Want)
	case *kind.ExclusiveMinimum:
		return "must be above " + decimal(k.Want)
	case *kind.ExclusiveMaximum:
		return "must be below " + decimal(k.Want)
	case *kind.MultipleOf:
		return "must be a multiple of " + decimal(k.Want)
	}
	return k.LocalizedString(english)
}
