package manifest

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
)

const (
	escapeForm = `\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|\\u[[:xdigit:]]{4}|\\[upP]\{[\w=]*\}|\\c[A-Za-z]|\\.`

	// ECMA-262 counts these as space, where Go counts only ASCII.
	spaces    = `\t-\r \x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}-\x{3000}\x{feff}-\x{feff}`
	nonSpaces = `\x00-\x08\x0e-\x1f!-\x{9f}\x{a1}-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}\x{202a}-\x{202e}` +
		`\x{2030}-\x{205e}\x{2060}-\x{2fff}\x{3001}-\x{fefe}\x{ff00}-\x{10ffff}`
)

var (
	patternToken = regexp.MustCompile(`(?s)\[(?:\\.|[^\]\\])*\]?|\(\?[-=!imsU]|` + escapeForm + `|.`)
	classToken   = regexp.MustCompile(`(?s)` + escapeForm + `|\[`)
	propertyKey  = regexp.MustCompile(`(Script|sc|General_Category|gc)=`)

	// rewrites holds the tokens that Go's syntax lacks, or reads in another way.
	rewrites = map[string]string{
		".": `[^\n\r\x{2028}\x{2029}]`, `\s`: "[" + spaces + "]", `\S`: "[" + nonSpaces + "]",
		"[]": `[^\x00-\x{10ffff}]`, "[^]": `[\x00-\x{10ffff}]`,
	}
	classRewrites = map[string]string{`\s`: spaces, `\S`: nonSpaces, `\b`: `\x08`, "[": `\[`}
)

// translate splits an ECMA-262 pattern into tokens, each in Go's syntax.
func translate(source string) ([]string, error) {
	tokens := patternToken.FindAllString(source, -1)
	for i, token := range tokens {
		switch {
		case rewrites[token] != "":
			tokens[i] = rewrites[token]
		case len(token) == 2 && token[0] == '\\' && strings.ContainsAny(token, "123456789k"):
			return nil, errors.New("backreferences are not supported; rewrite the pattern without one")
		case token == `\Q` || len(token) == 3 && token[:2] == "(?" && token != "(?=" && token != "(?!":
			// Go would take these, and spends milliseconds on each wide class that ignores case.
			return nil, errors.New(`inline flags such as (?i), and \Q, are not supported; write both cases, as in [Aa]`)
		case token[0] == '[':
			tokens[i] = "[" + classToken.ReplaceAllStringFunc(token[1:], func(inner string) string {
				if rewritten, ok := classRewrites[inner]; ok {
					return rewritten
				}
				return translateEscape(inner)
			})
		default:
			tokens[i] = translateEscape(token)
		}
	}
	if tokens == nil {
		return []string{"^"}, nil
	}
	return tokens, nil
}

func translateEscape(token string) string {
	const surrogatePair = len(`\ud83d\ude00`)
	switch {
	case len(token) < 3 || token[0] != '\\':
		return token
	case token[1] == 'c':
		return fmt.Sprintf(`\x%02x`, token[2]%32)
	case token[1] == 'u' && token[2] != '{' && len(token) == surrogatePair:
		high, _ := strconv.ParseUint(token[2:6], 16, 16)
		low, _ := strconv.ParseUint(token[8:], 16, 16)
		return fmt.Sprintf(`\x{%x}`, utf16.DecodeRune(rune(high), rune(low)))
	case token[1] == 'u':
		return `\x{` + strings.Trim(token[2:], "{}") + `}`
	}
	return propertyKey.ReplaceAllString(token, "")
}
