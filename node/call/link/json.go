package link

import (
	"bytes"
	"crypto/rand"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"regexp"
)

var byteOrderMark = []byte("\uFEFF")

// Tidy turns whatever a browser reads as JSON into strict JSON of the same meaning. It drops a byte-order
// mark, replaces what is not Unicode, and keeps the last of repeated members. Other text comes back as it is.
func Tidy(text []byte) (_ jsontext.Value, isJSON bool) {
	value := jsontext.Value(bytes.TrimPrefix(text, byteOrderMark))
	if value.IsValid() {
		return value, true
	}
	if !jsonv1.Valid(value) {
		return text, false
	}
	value = value.Clone()
	if value.Format(jsontext.AllowInvalidUTF8(true)) == nil {
		return value, true
	}
	var tree any
	decoder := jsonv1.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber()
	_ = decoder.Decode(&tree) // It is valid.
	value, err := jsonv1.Marshal(tree)
	return value, err == nil
}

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
