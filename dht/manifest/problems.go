package manifest

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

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
	switch k := err.ErrorKind.(type) {
	case *kind.AnyOf, *kind.OneOf:
		causes = closest(causes, len(err.InstanceLocation))
	case *kind.Contains, *kind.MinContains:
		causes = nil
	case *kind.PropertyNames:
		// The library overwrites this error's place as it goes on, so the name has to do.
		reason := describe(innermost(err).ErrorKind)
		return append(problems, problem{"", clip(fmt.Sprintf("the member name %.40q: %s", k.Property, reason))})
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
// If each failed on its type alone, it names all the types.
func closest(alternatives []*jsonschema.ValidationError, depth int) []*jsonschema.ValidationError {
	var best *jsonschema.ValidationError
	var types typeError
	furthest := -1
	for _, alternative := range alternatives {
		inner := innermost(alternative)
		reach := 2 * len(inner.InstanceLocation)
		if wrong, ok := wrongType(inner); !ok {
			reach++
		} else {
			types = typeError{wrong.got, append(types.want, wrong.want...)}
		}
		if reach > furthest {
			best, furthest = alternative, reach
		}
	}
	switch {
	case best == nil:
		return nil
	case types.want != nil && furthest == 2*depth:
		slices.Sort(types.want)
		types.want = slices.Compact(types.want)
		best = &jsonschema.ValidationError{InstanceLocation: best.InstanceLocation, ErrorKind: &kind.Format{Err: types}}
	}
	return []*jsonschema.ValidationError{best}
}

func innermost(err *jsonschema.ValidationError) *jsonschema.ValidationError {
	for len(err.Causes) > 0 {
		err = err.Causes[0]
	}
	return err
}

// wrongType sees a failed "type", whether a gate or the library's meta-schema checked it.
func wrongType(err *jsonschema.ValidationError) (typeError, bool) {
	switch k := err.ErrorKind.(type) {
	case *kind.Type:
		return typeError{k.Got, k.Want}, true
	case *kind.Format:
		return errors.AsType[typeError](k.Err)
	}
	return typeError{}, false
}

// describe rewords the library's messages that would repeat a whole value, or round a number.
func describe(k jsonschema.ErrorKind) string {
	switch k := k.(type) {
	case *kind.Format:
		return k.Err.Error()
	case *kind.Pattern:
		return fmt.Sprintf("does not match the pattern %q", k.Want)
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
