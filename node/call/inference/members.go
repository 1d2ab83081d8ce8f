package inference

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"slices"
)

// WithMembers returns a JSON object with some members set, or with those that are nil removed. The others
// keep their bytes and their order.
func WithMembers(object []byte, members map[string]any) ([]byte, error) {
	loose := []jsontext.Options{jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true)}
	var edited bytes.Buffer
	in, out := jsontext.NewDecoder(bytes.NewBuffer(object), loose...), jsontext.NewEncoder(&edited, loose...)
	_, err := in.ReadToken()
	if err == nil {
		err = out.WriteToken(jsontext.BeginObject)
	}
	for err == nil && in.PeekKind() == '"' {
		err = copyMember(in, out, members)
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if err == nil && members[name] != nil {
			err = writeMember(out, name, members[name])
		}
	}
	if err == nil {
		err = out.WriteToken(jsontext.EndObject)
	}
	return bytes.TrimSpace(edited.Bytes()), err
}

func copyMember(in *jsontext.Decoder, out *jsontext.Encoder, except map[string]any) error {
	token, err := in.ReadToken()
	if err != nil {
		return err
	}
	name := token.String()
	value, err := in.ReadValue()
	if _, replaced := except[name]; replaced || err != nil {
		return err
	}
	return writeMember(out, name, value)
}

func writeMember(out *jsontext.Encoder, name string, value any) error {
	if err := out.WriteToken(jsontext.String(name)); err != nil {
		return err
	}
	if raw, isRaw := value.(jsontext.Value); isRaw {
		return out.WriteValue(raw)
	}
	return json.MarshalEncode(out, value)
}
