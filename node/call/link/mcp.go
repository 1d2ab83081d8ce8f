package link

import (
	"context"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"hanse/dht/manifest"
)

// mcpLink calls the tools of an MCP server.
type mcpLink struct {
	Spec
	servers  *Servers
	manifest *manifest.Manifest
}

var (
	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	notInName = regexp.MustCompile(`[^a-z0-9]+`)
)

// Segment is a tool's or a skill's name as the last part of a capability's id, which is how a link finds it.
func Segment(name string) string {
	words := strings.ToLower(wordStart.ReplaceAllString(name, "$1-$2"))
	return strings.Trim(notInName.ReplaceAllString(words, "-"), "-")
}

// named finds the one tool or skill that a capability stands for.
func named[T any](all []T, nameOf func(T) string, kind, capability string) (found T, err error) {
	stem, _, _ := strings.Cut(capability, "@")
	segment, count := stem[strings.LastIndex(stem, ".")+1:], 0
	for _, one := range all {
		if Segment(nameOf(one)) == segment {
			found, count = one, count+1
		}
	}
	if count != 1 {
		return found, fmt.Errorf("%s needs one %s named %s, and there are %d", capability, kind, segment, count)
	}
	return found, nil
}

func (s *mcpSession) tool(capability string) (*mcp.Tool, error) {
	return named(s.tools, func(t *mcp.Tool) string { return t.Name }, "tool", capability)
}

// Tools starts the spec's MCP server, and returns how it describes itself and its tools.
func (p *Servers) Tools(ctx context.Context, spec Spec) (about *mcp.InitializeResult, tools []*mcp.Tool, err error) {
	err = p.use(ctx, spec, func(s *server, _ bool) error {
		about, tools = s.session.InitializeResult(), s.session.tools
		return nil
	})
	return about, tools, err
}

// Probe ends a server that fails it, so that the next one starts another. A busy one may be slow.
func (l mcpLink) Probe(ctx context.Context) error {
	return l.servers.use(ctx, l.Spec, func(s *server, alone bool) error {
		if err := s.session.ping(ctx); err != nil {
			if alone || ctx.Err() == nil {
				s.end()
			}
			return err
		}
		for _, capability := range l.manifest.Capabilities {
			if _, err := s.session.tool(capability.ID); err != nil {
				return err
			}
		}
		return nil
	})
}

func (l mcpLink) Run(ctx context.Context, job Job) (reply Reply, err error) {
	err = l.servers.use(ctx, l.Spec, func(s *server, _ bool) error {
		tool, err := s.session.tool(job.Capability)
		if err != nil {
			return err
		}
		answer, err := s.session.CallTool(ctx, &mcp.CallToolParams{
			Name: tool.Name, Arguments: job.Input, Meta: mcp.Meta{"hanse/request-id": job.RequestID, "hanse/payer": job.Payer},
		})
		if err != nil {
			return err
		}
		result, err := secretsOf(l.Spec).toolResult(tool, answer)
		reply = JSON(result)
		return err
	})
	return reply, err
}

// toolResult is the structured content of a tool that declares any, and else all of its content.
func (s secrets) toolResult(tool *mcp.Tool, answer *mcp.CallToolResult) (jsontext.Value, error) {
	var texts []string
	for _, content := range answer.Content {
		if text, ok := content.(*mcp.TextContent); ok {
			texts = append(texts, text.Text)
		}
	}
	switch {
	case answer.IsError:
		return nil, s.reject(strings.Join(texts, " "))
	case tool.OutputSchema == nil:
		return jsonv1.Marshal(struct {
			Content    []mcp.Content `json:"content"`
			Structured any           `json:"structuredContent,omitempty"`
		}{append([]mcp.Content{}, answer.Content...), answer.StructuredContent})
	case answer.StructuredContent == nil:
		return nil, errors.New("the tool declares an output schema, and returned no structured content")
	}
	// The SDK has rounded any large integer. The copy that servers send as text still has its digits.
	for _, text := range texts {
		var copied any
		if json.Unmarshal([]byte(text), &copied) == nil && reflect.DeepEqual(copied, answer.StructuredContent) {
			return jsontext.Value(text), nil
		}
	}
	return json.Marshal(answer.StructuredContent, json.Deterministic(true))
}
