package link

import (
	"bytes"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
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
