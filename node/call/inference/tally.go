package inference

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
)

// usualEnding is the tokens that a reply may have beyond its text: its end, and the markers of a thought or a tool call.
const usualEnding = 32

// Tally counts what a model has said, in a whole reply or in the chunks of a stream.
type Tally struct {
	Text Text
	// Pieces is how many choices of the chunks held text, each of which took a token at least.
	Pieces int64
	// Usage is the last that was reported, if any.
	Usage *Usage
	// Finished is set once a choice has said why it ended.
	Finished bool
	vectors  bool
	choices  int64
	// line is the part of an event stream's line that Write has seen.
	line []byte
}

// Part is what Add saw in a reply or a chunk.
type Part struct {
	// Choices is false for a chunk that only reports usage.
	Choices bool
	// Error is what a server sends in place of a chunk when it fails.
	Error jsontext.Value
}

// Add counts one JSON reply or chunk.
func (t *Tally) Add(reply []byte) (Part, error) {
	var read struct {
		Choices []struct {
			Index   int64   `json:"index"`
			Delta   said    `json:"delta"`
			Message said    `json:"message"`
			Finish  *string `json:"finish_reason"`
		} `json:"choices"`
		Data  []struct{}     `json:"data"`
		Usage *Usage         `json:"usage"`
		Error jsontext.Value `json:"error"`
	}
	if err := json.Unmarshal(reply, &read, jsontext.AllowInvalidUTF8(true)); err != nil {
		return Part{}, errors.New("the reply is not in OpenAI's form")
	}
	for _, choice := range read.Choices {
		before := t.Text.bytes
		t.Text.Add(choice.Delta)
		t.Text.Add(choice.Message)
		if t.Text.bytes > before {
			t.Pieces++
		}
		t.choices = max(t.choices, min(choice.Index, maxChoices-1)+1)
		t.Finished = t.Finished || choice.Finish != nil
	}
	t.vectors = t.vectors || len(read.Data) > 0
	if read.Usage != nil {
		t.Usage = read.Usage
	}
	if read.Error.Kind() == 'n' {
		read.Error = nil
	}
	return Part{len(read.Choices) > 0, read.Error}, nil
}

// Empty is true until the model has said something.
func (t *Tally) Empty() bool { return t.Text.bytes == 0 && !t.vectors }

// most is the most output tokens that the text explains.
func (t *Tally) most() int64 { return max(t.Text.Most(), t.Pieces) + usualEnding*t.choices }

// maxLine bounds one line of a stream.
const maxLine = 1 << 20

// Write counts the chunks of an event stream. What is no chunk counts for nothing.
func (t *Tally) Write(events []byte) (int, error) {
	for line := range bytes.Lines(events) {
		if len(t.line) < maxLine {
			t.line = append(t.line, line...)
		}
		if line[len(line)-1] != '\n' {
			break
		}
		if chunk, ok := ChunkIn(t.line); ok {
			_, _ = t.Add(chunk)
		}
		t.line = t.line[:0]
	}
	return len(events), nil
}

// ChunkIn returns the JSON object in a line of an event stream, if it has one.
func ChunkIn(line []byte) ([]byte, bool) {
	data, isData := bytes.CutPrefix(line, []byte("data:"))
	data = bytes.TrimSpace(data)
	return data, isData && bytes.HasPrefix(data, []byte("{"))
}

// said is all the text in a message or a delta: its content, its reasoning, its tool calls.
type said []byte

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (s *said) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	for depth := in.StackDepth(); ; {
		token, err := in.ReadToken()
		if err != nil {
			return err
		}
		container, read := in.StackIndex(in.StackDepth())
		isName := in.StackDepth() > depth && container == '{' && read%2 == 1
		switch {
		case token.Kind() != '"':
		case !isName:
			*s = append(*s, token.String()...)
		case token.String() == "role":
			err = in.SkipValue()
		}
		if err != nil || in.StackDepth() == depth {
			return err
		}
	}
}
