package inference

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"

	"hanse/dht/manifest"
	"hanse/internal/money"
)

const (
	// A chat template adds tokens that the request does not show: usually few, but some hold a system prompt.
	usualTemplate, longestTemplate = 256, 4096
	// usualOutput bounds a reply whose request sets no limit, in tokens.
	usualOutput = 16_384
	maxChoices  = 128
)

// Request is what the rules need of a request for a chat completion or for embeddings.
type Request struct {
	Kind   string
	Stream bool
	// MaxOutput is the caller's limit on each of the Choices, or zero.
	MaxOutput, Choices int64
	Prompt             Text
	// Unusual means that the request can make a server count tokens that show in no text.
	Unusual bool
}

// ReadRequest reads the members that bear on the price. Its errors are the caller's fault.
func ReadRequest(kind string, body jsontext.Value) (Request, error) {
	var asked struct {
		Stream        bool  `json:"stream"`
		MaxTokens     int64 `json:"max_tokens"`
		MaxCompletion int64 `json:"max_completion_tokens"`
		Choices       int64 `json:"n"`

		Reasoning     jsontext.Value `json:"reasoning"`
		ShowReasoning jsontext.Value `json:"include_reasoning"`
		IgnoreEnd     jsontext.Value `json:"ignore_eos"`
		Bias          jsontext.Value `json:"logit_bias"`
	}
	if err := json.Unmarshal(body, &asked); err != nil || asked.Choices < 0 || asked.Choices > maxChoices {
		return Request{}, errors.New(`"stream" is true or false, "max_tokens" a whole number, and "n" one from 1 to 128`)
	}
	r := Request{Kind: kind, Choices: max(asked.Choices, 1)}
	if kind == manifest.Chat {
		// Some servers take -1 for no limit.
		r.Stream, r.MaxOutput = asked.Stream, min(max(cmp.Or(asked.MaxCompletion, asked.MaxTokens), 0), manifest.MaxContext)
	}
	err := r.Prompt.addJSON(body)
	r.Unusual = r.Prompt.media > 0 || len(asked.Reasoning)+len(asked.ShowReasoning)+len(asked.IgnoreEnd)+len(asked.Bias) > 0
	return r, err
}

// mediaMembers hold a picture, a sound or a file, whose bytes say little of its tokens.
var mediaMembers = map[string]bool{"image_url": true, "video_url": true, "audio_url": true, "input_audio": true, "file": true}

// tokensAround stands for the brackets, commas and markers around each value.
const tokensAround = 2

// addJSON counts every name and value, since a server may put any member in the prompt.
func (t *Text) addJSON(body jsontext.Value) error {
	in := jsontext.NewDecoder(bytes.NewBuffer(body))
	for {
		token, err := in.ReadToken()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if kind := token.Kind(); kind != '"' && kind != '0' {
			continue
		}
		text := token.String()
		t.Add([]byte(text))
		t.bytes += tokensAround
		t.others += tokensAround
		container, read := in.StackIndex(in.StackDepth())
		if isName := container == '{' && read%2 == 1; isName && mediaMembers[text] && inMessagePart(in) {
			t.media++
			if err := in.SkipValue(); err != nil {
				return err
			}
		}
	}
}

// inMessagePart is true within /messages/N/content/N, and not, say, in a tool's schema.
func inMessagePart(in *jsontext.Decoder) bool {
	const depth = 5
	return in.StackDepth() == depth && jsontext.Pointer("/messages").Contains(in.StackPointer())
}

// MostInput is the most input tokens that a buyer pays for.
func (r Request) MostInput() int64 { return min(r.Prompt.Most()+usualTemplate, maxTokens) }

func (r Request) cost(m *manifest.Model, output int64) money.Amount {
	u := Usage{Prompt: r.MostInput(), Completion: min(output*r.Choices, maxTokens)}
	if r.Kind == manifest.Embeddings {
		u.Completion = 0
	} else if m.Context > 0 {
		u.Prompt = min(u.Prompt, m.Context)
	}
	return max(u.Cost(m), 1)
}

// Least is the lowest ceiling under which the request is served: its input, and one token of output.
func (r Request) Least(c *manifest.Capability) money.Amount { return min(r.cost(c.Model, 1), c.Price) }

// Ceiling is the most that the request can cost.
func (r Request) Ceiling(c *manifest.Capability) money.Amount {
	output := min(cmp.Or(r.MaxOutput, usualOutput), cmp.Or(c.Model.Context, manifest.MaxContext))
	return min(r.cost(c.Model, output), c.Price)
}

// OutputPaid is how many output tokens, of all choices together, a ceiling pays for.
func (r Request) OutputPaid(m *manifest.Model, ceiling money.Amount) int64 {
	if m.PriceOut == 0 {
		return maxTokens
	}
	return int64(ceiling.Minus(r.cost(m, 0))) * million / int64(m.PriceOut)
}

// OutputWithin is the limit to give the server, so that the call costs no more than the ceiling. It is zero
// where the request's own limit, or the model's, is low enough.
func (r Request) OutputWithin(m *manifest.Model, ceiling money.Amount) int64 {
	if m.PriceOut == 0 || r.Kind != manifest.Chat {
		return 0
	}
	own := min(cmp.Or(r.MaxOutput, manifest.MaxContext), cmp.Or(m.Context, manifest.MaxContext))
	if r.cost(m, own) <= ceiling {
		return 0
	}
	paid := max(r.OutputPaid(m, ceiling)/r.Choices, 1)
	// A server refuses a limit that does not fit in the context beside the prompt.
	if room := m.Context - r.MostInput(); room > 0 && r.MaxOutput == 0 {
		return min(paid, room)
	}
	return paid
}
