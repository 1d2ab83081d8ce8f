package manifest

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"hanse/internal/memory"
)

// Schema is a JSON Schema (2020-12), compiled on first use. It is safe for concurrent use.
// A nil Schema accepts any JSON.
type Schema struct {
	raw jsontext.Value

	// once sets the fields below it.
	once     sync.Once
	problems []problem
	reach    int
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
	defer memory.Work(decodedSize(value))()
	if s == nil {
		if p := skim(value); p != nil {
			return summary(*p)
		}
		return nil
	}
	if problems := s.prepare(); problems != nil {
		return fmt.Errorf("%w: %w", ErrBadSchema, summary(problems...))
	}
	decoded, p := decodeTo(s.reach, value)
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
			s.reach = v.reach
			s.idle = make(chan *validator, runtime.GOMAXPROCS(0))
			s.idle <- v
		}
	})
	return s.problems
}
