package textfile

import (
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// EscapeJSON writes some characters of JSON text as escapes, which keeps its value. It asks only about
// those above printable ASCII.
func EscapeJSON(text string, chosen func(rune) bool) string {
	var escaped strings.Builder
	copied := 0
	for i, r := range text {
		if r < 0x7F || !chosen(r) {
			continue
		}
		escaped.WriteString(text[copied:i])
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
		copied = i + utf8.RuneLen(r)
	}
	if copied == 0 {
		return text
	}
	return escaped.String() + text[copied:]
}

// Length counts UTF-16 units, as JavaScript and so BasedAgents do.
func Length(text string) (units int) {
	for _, letter := range text {
		units += utf16.RuneLen(letter)
	}
	return units
}
