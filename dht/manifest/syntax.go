package manifest

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"
)

var errTrailingText = errors.New("text follows the manifest's closing brace")

// syntaxCause guesses what the author did at offset, and where.
func syntaxCause(raw []byte, offset int, err error) (int, string) {
	inString := insideString(raw[:offset])
	if !inString && strings.Contains(err.Error(), "in literal") { // A bare word began like null, true or false.
		offset = len(bytes.TrimRight(raw[:offset], "aeflnrstu"))
	}
	rest := raw[offset:]
	next, size := utf8.DecodeRune(rest)
	after := bytes.TrimLeft(rest[size:], jsonSpace)
	before := bytes.TrimRight(raw[:offset], jsonSpace)
	previous, _ := utf8.DecodeLastRune(before)
	cause := fmt.Sprintf("this is not valid JSON: %s", clip(err.Error()))
	switch {
	case errors.Is(err, errTooDeep):
		cause = err.Error() + "; flatten it"
	case errors.Is(err, jsontext.ErrDuplicateName):
		cause = "this member appears twice; remove one"
	case len(rest) == 0 && len(before) == 0:
		cause = `the manifest is empty; "hanse init" writes one to start from`
	case errors.Is(err, io.ErrUnexpectedEOF):
		cause = "the manifest ends too early; add the missing quote or closing bracket"
	case next == 0 || next == utf8.RuneError && size == 1:
		cause = "this is not UTF-8 text; save the file as UTF-8"
	case inString && (next == '\n' || next == '\r'):
		cause = `the string does not end on its line; close it with a straight quote ("), or write \n for a line break`
	case inString && next == '\\' && !bytes.HasPrefix(after, []byte("u")):
		cause = `this is not a JSON escape; write \\ for a backslash, as in "\\d"`
	case inString:
	case next == '/' || next == '#':
		cause = "JSON has no comments; remove this one"
	case next == ',' && len(after) > 0 && (after[0] == '}' || after[0] == ']'):
		cause = "JSON allows no comma before a closing bracket; remove it"
	case next == ',' && len(after) > 0 && offset > 0 && after[0] != ',' && !errors.Is(err, errTrailingText):
		return syntaxCause(raw, len(raw)-len(after), err)
	case next == '\'' || next != '"' && unicode.Is(unicode.Quotation_Mark, next):
		cause = fmt.Sprintf(`JSON takes straight double quotes; replace %c with "`, next)
	case next == '\uFEFF':
		cause = "JSON allows no byte-order mark here; remove it"
	case unicode.IsSpace(next) || unicode.Is(unicode.Cf, next):
		cause = fmt.Sprintf("JSON does not allow the invisible character %U here; remove it", next)
	case errors.Is(err, errTrailingText):
		cause = err.Error() + "; remove it"
	case len(before) == 0:
		cause = "a manifest is JSON and starts with {; remove what comes before it"
	case unicode.IsLetter(next) && (previous == '{' || previous == ',' || previous == ':'):
		cause = "JSON has no bare words but true, false and null; put names and strings in double quotes"
	case next == '"' && bytes.ContainsAny(raw[len(before):offset], "\r\n"):
		offset, cause = len(before), "a comma is missing after this value; add it"
	}
	return offset, cause
}

// insideString reports whether valid JSON that breaks off here has a string open.
func insideString(prefix []byte) (inside bool) {
	for i := 0; i < len(prefix); i++ {
		switch prefix[i] {
		case '\\':
			i++
		case '"':
			inside = !inside
		}
	}
	return inside
}
