package link

import (
	"encoding/json/jsontext"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
)

// A2AOutput is the output schema of an A2A skill.
const A2AOutput = `{"type": "object", "required": ["text"], "properties": {"text": {"type": "string"}, "data": {"type": "array"},
	"files": {"type": "array", "items": {"type": "object"}}, "artifacts": {"type": "array", "items": {"type": "object"}}}}`

// a2aContent is a message or an artifact, in the form of A2AOutput.
type a2aContent struct {
	Name  string    `json:"name,omitempty"`
	Text  string    `json:"text"`
	Data  []any     `json:"data,omitempty"`
	Files []a2aFile `json:"files,omitempty"`
	// Artifacts keeps them apart where there are several.
	Artifacts []a2aContent `json:"artifacts,omitempty"`
}

// a2aFile has a URL that is passed on, and never fetched.
type a2aFile struct {
	Name  string  `json:"name,omitempty"`
	Type  string  `json:"type,omitempty"`
	URL   a2a.URL `json:"url,omitempty"`
	Bytes []byte  `json:"base64,omitempty"`
}

func contentOf(parts []*a2a.Part, between string) (c a2aContent) {
	var texts []string
	for _, part := range parts {
		if part == nil {
			continue
		}
		switch content := part.Content.(type) {
		case a2a.Text:
			texts = append(texts, string(content))
		case a2a.Data:
			c.Data = append(c.Data, content.Value)
		default:
			c.Files = append(c.Files, a2aFile{part.Filename, part.MediaType, part.URL(), part.Raw()})
		}
	}
	c.Text = strings.Join(texts, between)
	return c
}

func (c a2aContent) empty() bool {
	return strings.TrimSpace(c.Text) == "" && c.Data == nil && c.Files == nil
}

// words is the content as a reason.
func (c a2aContent) words() string {
	if c.Data == nil {
		return c.Text
	}
	data, _ := exactJSON(c.Data) // It was decoded from JSON.
	return c.Text + " " + string(data)
}

// artifactsOf leaves out the empty ones. An agent that streams leaves a part for each few words.
func artifactsOf(task *a2a.Task, streams bool) (all []a2aContent) {
	between := "\n"
	if streams {
		between = ""
	}
	for _, artifact := range task.Artifacts {
		if artifact == nil {
			continue
		}
		if content := contentOf(artifact.Parts, between); !content.empty() {
			content.Name = artifact.Name
			all = append(all, content)
		}
	}
	return all
}

func resultOf(contents ...a2aContent) (jsontext.Value, error) {
	var result a2aContent
	var texts []string
	for _, c := range contents {
		if c.Text != "" {
			texts = append(texts, c.Text)
		}
		result.Data, result.Files = append(result.Data, c.Data...), append(result.Files, c.Files...)
	}
	result.Text = strings.Join(texts, "\n\n")
	if result.empty() {
		return nil, &Failure{Code: "bad_output", Message: "the agent's answer is empty"}
	}
	if len(contents) > 1 {
		result.Artifacts = contents
	}
	return exactJSON(result)
}
