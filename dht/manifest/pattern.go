package manifest

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	maxPatternBytes = 2048
	// MaxPatternSize bounds one schema's patterns together, with their repeats written out.
	MaxPatternSize = 50_000
)

// pattern is an ECMA-262 pattern, run on Go's engine, which never backtracks. That engine has no
// lookahead, so each lookahead at the start of a pattern becomes a condition of its own.
type pattern struct {
	source     string
	conditions []condition
	meter      *meter
	// width bounds the states that the engine tracks for each byte.
	width int
}

type condition struct {
	*regexp.Regexp
	want bool
}

func (p *pattern) String() string { return p.source }

func (p *pattern) MatchString(text string) bool {
	p.meter.spend(int64(p.width) * int64(len(text)+1))
	return !slices.ContainsFunc(p.conditions, func(c condition) bool { return c.MatchString(text) != c.want })
}

// patternEngine compiles the patterns of one schema. The library asks for each of them twice.
func patternEngine(m *meter) jsonschema.RegexpEngine {
	compiled := map[string]*pattern{}
	room := MaxPatternSize
	return func(source string) (jsonschema.Regexp, error) {
		if p := compiled[source]; p != nil {
			return p, nil
		}
		p, err := newPattern(source, m, &room)
		if err != nil {
			return nil, err
		}
		compiled[source] = p
		return p, nil
	}
}

// PatternSize is what a pattern counts against MaxPatternSize. It fails for one that a schema may not have.
func PatternSize(source string) (int, error) {
	room := MaxPatternSize
	_, err := newPattern(source, nil, &room)
	return MaxPatternSize - room, err
}

func newPattern(source string, m *meter, room *int) (*pattern, error) {
	if len(source) > maxPatternBytes {
		return nil, fmt.Errorf("the pattern is over %d bytes; shorten it", maxPatternBytes)
	}
	p := &pattern{source: source, meter: m}
	tokens, err := translate(source)
	for err == nil && tokens != nil {
		var expression string
		var want bool
		expression, want, tokens = nextCondition(tokens)
		err = p.add(expression, want, room)
	}
	return p, err
}

var errLargePatterns = errors.New("the schema's patterns are too large together; use maxLength in place of long repeats")

func (p *pattern) add(expression string, want bool, room *int) error {
	if *room < 0 {
		return errLargePatterns
	}
	tree, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return patternError(err)
	}
	*room -= states(tree)
	if *room < 0 {
		return errLargePatterns
	}
	compiled, err := regexp.Compile(expression)
	p.conditions = append(p.conditions, condition{compiled, want})
	p.width += width(tree)
	return err
}

func patternError(err error) error {
	bad, ok := errors.AsType[*syntax.Error](err)
	switch {
	case !ok:
		return err
	case slices.ContainsFunc([]string{"(?=", "(?!", "(?<=", "(?<!"}, func(s string) bool { return strings.HasPrefix(bad.Expr, s) }):
		return errors.New("lookbehind is not supported, and lookahead only straight after a leading ^; rewrite the pattern")
	case bad.Code == syntax.ErrInvalidRepeatSize:
		return errors.New("a pattern may repeat at most 1000 times; use minLength and maxLength")
	}
	return fmt.Errorf("the pattern has a fault (%s); correct it", bad.Code)
}

// nextCondition splits a leading lookahead off the tokens, or else takes them all.
func nextCondition(tokens []string) (expression string, want bool, rest []string) {
	end, depth := 0, 0
	for i, token := range tokens {
		switch {
		case token[0] == '(':
			depth++
		case token == ")":
			depth--
			if depth == 0 && end == 0 {
				end = i
			}
		case token == "|" && depth == 0: // A lookahead would govern only the first alternative.
			return strings.Join(tokens, ""), true, nil
		}
	}
	if end < 2 || tokens[0] != "^" || tokens[1] != "(?=" && tokens[1] != "(?!" ||
		end+1 < len(tokens) && slices.Contains([]string{"*", "+", "?", "{"}, tokens[end+1]) {
		return strings.Join(tokens, ""), true, nil
	}
	return "^(?:" + strings.Join(tokens[2:end], "") + ")", tokens[1] == "(?=", append([]string{"^"}, tokens[end+1:]...)
}

// states is about the size of the compiled expression.
func states(tree *syntax.Regexp) int {
	count := 1 + len(tree.Rune)/16
	if tree.Op == syntax.OpLiteral {
		count = len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		count += states(sub)
	}
	if tree.Op == syntax.OpRepeat {
		count *= max(1, tree.Min, tree.Max)
	}
	return count
}

// width bounds the states that are live at once. After ^, a run of single characters is in one
// state at a time, up to and including the first part whose length varies.
func width(tree *syntax.Regexp) int {
	if tree.Op != syntax.OpConcat || tree.Sub[0].Op != syntax.OpBeginText {
		return 1 + states(tree)
	}
	live, inStep := 4, true
	for _, part := range tree.Sub[1:] {
		single := part
		if part.Op == syntax.OpRepeat || part.Op == syntax.OpStar || part.Op == syntax.OpPlus {
			single = part.Sub[0]
		}
		inStep = inStep && (single.Op == syntax.OpCharClass || single.Op == syntax.OpLiteral)
		if !inStep {
			live += states(part)
		}
		inStep = inStep && (part == single || part.Op == syntax.OpRepeat && part.Min == part.Max)
	}
	return live
}
