package link

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"hanse/dht/manifest"
)

// mcpLink calls the tools of an MCP server.
type mcpLink struct {
	Spec
	servers  *Servers
	manifest *manifest.Manifest
	secrets
}

var (
	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	notInName = regexp.MustCompile(`[^a-z0-9]+`)
)

// Segment is a tool's or a skill's name as the last part of a capability's id.
func Segment(name string) string {
	words := strings.ToLower(wordStart.ReplaceAllString(name, "$1-$2"))
	return strings.Trim(notInName.ReplaceAllString(words, "-"), "-")
}

// Named finds the one tool or skill that a capability stands for: the one it names, or else by the end of its id.
func Named(names []string, kind string, capability *manifest.Capability) (string, error) {
	if capability.Tool != "" {
		if !slices.Contains(names, capability.Tool) {
			return "", fmt.Errorf("%s needs the %s %.80q, and there is none", capability.ID, kind, capability.Tool)
		}
		return capability.Tool, nil
	}
	stem, _, _ := strings.Cut(capability.ID, "@")
	segment := stem[strings.LastIndex(stem, ".")+1:]
	found := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return Segment(name) != segment })
	if len(found) != 1 {
		return "", fmt.Errorf("%s needs one %s named %s, and there are %d", capability.ID, kind, segment, len(found))
	}
	return found[0], nil
}

func allNamed(names []string, kind string, m *manifest.Manifest) error {
	for i := range m.Capabilities {
		if _, err := Named(names, kind, &m.Capabilities[i]); err != nil {
			return err
		}
	}
	return nil
}

// Tool is how an MCP server describes one of its tools, with its schemas as they were sent.
type Tool struct {
	*mcp.Tool
	// Output is nil where the tool declares none.
	Input, Output jsontext.Value
}

// Tools starts the spec's MCP server, and returns how it describes itself and its tools.
func (p *Servers) Tools(ctx context.Context, spec Spec) (about *mcp.InitializeResult, tools []Tool, err error) {
	err = p.use(ctx, spec, func(s *server, _ bool) error {
		about = s.session.InitializeResult()
		for _, listed := range s.session.tools {
			tool := Tool{Tool: listed}
			tool.Input, _ = exactJSON(listed.InputSchema) // Both were decoded from JSON.
			if listed.OutputSchema != nil {
				tool.Output, _ = exactJSON(listed.OutputSchema)
			}
			tools = append(tools, tool)
		}
		return nil
	})
	return about, tools, err
}

// Probe ends a server that fails it, so that the next one starts another. A busy one may be slow.
func (l mcpLink) Probe(ctx context.Context) error {
	return l.servers.use(ctx, l.Spec, func(s *server, alone bool) error {
		err := s.session.ping(ctx)
		if err == nil {
			return allNamed(s.session.names, "tool", l.manifest)
		}
		if alone || ctx.Err() == nil {
			s.end()
		}
		return err
	})
}

func (l mcpLink) Run(ctx context.Context, job Job) (reply Reply, err error) {
	capability, _ := l.manifest.Capability(job.Capability)
	err = l.servers.use(ctx, l.Spec, func(s *server, _ bool) error {
		name, err := Named(s.session.names, "tool", capability)
		if err != nil {
			return err
		}
		answer, err := s.session.CallTool(ctx, &mcp.CallToolParams{
			Name: name, Arguments: job.Input, Meta: mcp.Meta{"hanse/request-id": job.RequestID, "hanse/payer": job.Payer},
		})
		if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && refusal.Code == jsonrpc.CodeInvalidParams {
			return l.reject(refusal.Message)
		}
		if err != nil {
			return err
		}
		result, err := l.toolResult(s.session.tools[slices.Index(s.session.names, name)], answer)
		units, _ := exactJSON(answer.Meta["hanse/units"]) // Whatever is no number is no report.
		reply = JSON(result).Counted(string(units))
		return err
	})
	return reply, err
}

// toolResult is the structured content of a tool that declares any, and else all of its content.
func (l mcpLink) toolResult(tool *mcp.Tool, answer *mcp.CallToolResult) (jsontext.Value, error) {
	var texts []string
	for _, content := range answer.Content {
		if text, ok := content.(*mcp.TextContent); ok {
			texts = append(texts, text.Text)
		}
	}
	switch {
	case answer.IsError:
		return nil, l.reject(strings.Join(texts, " "))
	case tool.OutputSchema == nil:
		return exactJSON(struct {
			Content    []mcp.Content `json:"content"`
			Structured any           `json:"structuredContent,omitzero"`
		}{answer.Content, answer.StructuredContent})
	case answer.StructuredContent != nil:
		return exactJSON(answer.StructuredContent)
	}
	// Older servers send the structure only as text.
	if result, isJSON := Tidy([]byte(strings.Join(texts, ""))); isJSON {
		return result, nil
	}
	return nil, errors.New("the tool declares an output schema, and returned no structured content")
}
