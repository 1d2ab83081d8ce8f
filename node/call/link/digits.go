package link

import (
	"bytes"
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"regexp"
)

// The MCP and A2A libraries read every number as a float64, which rounds an integer of 16 digits or more.
// So such integers pass through them as marked strings. No service can guess the mark.
var (
	digitsMark    = `"` + rand.Text() + ":"
	markedInteger = regexp.MustCompile(digitsMark + `(-?[0-9]+)"`)
)

// markIntegers takes JSON, or some whole lines of it.
func markIntegers(text []byte) []byte {
	var marked []byte
	copied := 0
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case c == '-' || '0' <= c && c <= '9':
			end := len(text) - len(bytes.TrimLeft(text[i:], "-+.eE0123456789"))
			if number := text[i:end]; len(number) >= 16 && !bytes.ContainsAny(number, ".eE") {
				marked = fmt.Appendf(marked, `%s%s%s"`, text[copied:i], digitsMark, number)
				copied = end
			}
			i = end - 1
		}
	}
	if marked == nil {
		return text
	}
	return append(marked, text[copied:]...)
}

func restoreIntegers(text []byte) []byte {
	if !hasMarks(text) {
		return text
	}
	return markedInteger.ReplaceAll(text, []byte("$1"))
}

func hasMarks(text []byte) bool { return bytes.Contains(text, []byte(digitsMark)) }

// exactJSON writes a value that came through a library.
func exactJSON(value any) (jsontext.Value, error) {
	text, err := json.Marshal(value, json.Deterministic(true))
	return restoreIntegers(text), err
}
