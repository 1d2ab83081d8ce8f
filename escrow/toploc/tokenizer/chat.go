package tokenizer

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"

	"github.com/ardanlabs/jinja"
)

type chatTemplate struct {
	template *jinja.Template
	// tokens has bos_token and its like, which templates refer to by name.
	tokens map[string]any
}

func newChatTemplate(files fs.FS, config configFile) (*chatTemplate, error) {
	text, err := fs.ReadFile(files, "chat_template.jinja")
	source := string(text)
	if errors.Is(err, fs.ErrNotExist) {
		if json.Unmarshal(config.Template, &source) != nil || source == "" {
			return nil, unsupported("a model", "without one chat template")
		}
	} else if err != nil {
		return nil, err
	}
	if strings.Contains(source, "strftime_now") {
		return nil, unsupported("a chat template", "that reads the clock (strftime_now)")
	}
	c := &chatTemplate{tokens: map[string]any{}}
	// Jinja drops a template's last newline.
	if c.template, err = jinja.Compile(strings.TrimSuffix(source, "\n")); err != nil {
		return nil, fmt.Errorf("chat template: %w", err)
	}
	for name, value := range config.Others {
		if object, ok := value.(map[string]any); ok {
			value = object["content"]
		}
		if token, ok := value.(string); ok && strings.HasSuffix(name, "_token") {
			c.tokens[name] = token
		}
	}
	return c, nil
}

func (c *chatTemplate) render(prompt string) (string, error) {
	data := map[string]any{
		"messages":              []any{map[string]any{"role": "user", "content": prompt}},
		"add_generation_prompt": true,
		"tools":                 nil,
		"documents":             nil,
	}
	maps.Copy(data, c.tokens)
	text, err := c.template.Render(data)
	if err != nil {
		return "", fmt.Errorf("chat template: %w", err)
	}
	return text, nil
}
