package a2a

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"slices"
	"strings"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/node/call"
)

// request is what this edge reads of a JSON-RPC request itself, in either version of A2A: the SDK would
// round an input's large integers.
type request struct {
	Method string `json:"method"`
	Params struct {
		Metadata metadata `json:"metadata"`
		Message  struct {
			Metadata metadata `json:"metadata"`
			Parts    []struct {
				Text *string        `json:"text"`
				Data jsontext.Value `json:"data"`
			} `json:"parts"`
		} `json:"message"`
	} `json:"params"`
}

type metadata struct {
	Skill   string         `json:"skill"`
	Status  string         `json:"x402.payment.status"`
	Payload jsontext.Value `json:"x402.payment.payload"`
}

// content returns a message's one data part, or else its text.
func (r request) content() (data jsontext.Value, text string, err error) {
	var texts []string
	for _, part := range r.Params.Message.Parts {
		switch {
		case part.Text != nil:
			texts = append(texts, *part.Text)
		case part.Data == nil:
			return nil, "", fault.New("invalid_input", "a file part cannot be passed on; put what the skill takes in a data part")
		case data != nil:
			return nil, "", fault.New("invalid_input", "the message has several data parts, and a call has one input")
		default:
			data = part.Data
		}
	}
	if data == nil && texts == nil {
		return nil, "", fault.New("invalid_input", "the message has no parts")
	}
	return data, strings.Join(texts, "\n"), nil
}

// order picks the skill and its input. Without a name, it takes a skill only if no other one fits.
func (r request) order(m *manifest.Manifest, skill string) (order call.Request, err error) {
	data, text, err := r.content()
	if err != nil {
		return order, err
	}
	if skill != "" || len(m.Capabilities) == 1 {
		capability, err := call.Choose(m, skill)
		if err != nil {
			return order, err
		}
		order.Capability = skill
		order.Input, err = inputFor(m, capability, data, text)
		return order, err
	}
	var all []string
	var fitting []call.Request
	for i := range m.Capabilities {
		capability := &m.Capabilities[i]
		all = append(all, capability.ID)
		if input, err := inputFor(m, capability, data, text); err == nil {
			fitting = append(fitting, call.Request{Capability: capability.ID, Input: input})
		}
	}
	if len(fitting) != 1 {
		return order, fault.New("invalid_input", `the message fits %d of the agent's skills; name one of %q as "skill" in its metadata`, len(fitting), all[:min(len(all), 32)])
	}
	return fitting[0], nil
}

// inputFor reads text as a JSON object, as the one member that the schema needs, or as a string.
func inputFor(m *manifest.Manifest, c *manifest.Capability, data jsontext.Value, text string) (input jsontext.Value, err error) {
	readings := []jsontext.Value{data}
	if data == nil {
		readings = nil
		if written := jsontext.Value(bytes.TrimSpace([]byte(text))); written.Kind() == '{' && written.IsValid() {
			readings = append(readings, written)
		}
		quoted, _ := json.Marshal(text) // It was decoded from valid JSON.
		if member, ok := textMember(c); ok {
			wrapped, _ := json.Marshal(map[string]jsontext.Value{member: quoted})
			readings = append(readings, wrapped)
		}
		readings = append(readings, quoted)
	}
	for _, reading := range readings {
		_, unfit := call.Fit(m, c.ID, reading)
		if unfit == nil {
			return reading, nil
		}
		if err == nil {
			err = unfit
		}
	}
	return nil, err
}

func textMember(c *manifest.Capability) (string, bool) {
	var schema struct {
		Required   []string                  `json:"required"`
		Properties map[string]jsontext.Value `json:"properties"`
	}
	_ = json.Unmarshal(c.Input.Raw(), &schema) // Any other schema names no member.
	switch names := slices.Collect(maps.Keys(schema.Properties)); {
	case len(schema.Required) == 1:
		return schema.Required[0], true
	case len(names) == 1:
		return names[0], true
	}
	return "text", schema.Properties["text"] != nil
}
