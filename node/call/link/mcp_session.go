package link

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"hanse/internal/fault"
)

const (
	// startTimeout leaves a command such as npx time to fetch its server.
	startTimeout = 2 * time.Minute
	// lastWithHandshake is the version of MCP that is tried first. Later ones open with a request that
	// older servers do not all survive, and have no ping.
	lastWithHandshake = "2025-11-25"
	mostTools         = 10_000
)

type mcpSession struct {
	*mcp.ClientSession
	tools []*mcp.Tool
	names []string
	// cmd is nil for a server at a URL.
	cmd        *exec.Cmd
	complaints head
}

// connectMCP tries streamable HTTP and then the older SSE, as MCP tells clients to.
func connectMCP(life context.Context, spec Spec) (*mcpSession, error) {
	s, err := openMCP(life, spec, lastWithHandshake, false)
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && (refusal.Code == jsonrpc.CodeMethodNotFound || refusal.Code == mcp.CodeUnsupportedProtocolVersion) {
		return openMCP(life, spec, "", false)
	}
	if err != nil && strings.HasPrefix(spec.MCP, "http") && isURL(spec.MCP) && !errors.Is(err, context.DeadlineExceeded) {
		if older, notSSE := openMCP(life, spec, lastWithHandshake, true); notSSE == nil {
			return older, nil
		}
	}
	return s, err
}

func openMCP(life context.Context, spec Spec, version string, sse bool) (*mcpSession, error) {
	s := &mcpSession{}
	transport, err := s.transport(life, spec, sse)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(life, startTimeout)
	defer cancel()
	// With no capabilities, a server can ask nothing of the node.
	client := mcp.NewClient(&mcp.Implementation{Name: "hanse", Version: "1"}, &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}})
	if s.ClientSession, err = client.Connect(ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: version}); err == nil {
		err = s.listTools(ctx)
	}
	if err != nil {
		s.close()
		err = fmt.Errorf("no answer as from an MCP server: %w", fault.WithoutURL(err))
		if said := strings.TrimSpace(s.complaints.String()); said != "" {
			err = fmt.Errorf("%w; it said: %.500s", err, said)
		}
		return nil, err
	}
	return s, nil
}

func (s *mcpSession) listTools(ctx context.Context) error {
	for tool, err := range s.Tools(ctx, nil) {
		if err != nil {
			return err
		}
		s.tools, s.names = append(s.tools, tool), append(s.names, tool.Name)
		if len(s.tools) > mostTools {
			return fmt.Errorf("it lists over %d tools", mostTools)
		}
	}
	return nil
}

// close asks the server to end, and then ends whatever it has left behind.
func (s *mcpSession) close() {
	kill := sync.OnceFunc(func() {
		if s.cmd != nil && s.cmd.Process != nil {
			_ = s.cmd.Cancel() // It has most likely gone already.
		}
	})
	defer kill()
	if s.ClientSession != nil {
		// Closing waits for the calls that are under way.
		defer time.AfterFunc(2*stragglerWait, kill).Stop()
		_ = s.Close() // How it ended no longer matters.
	}
}

func (s *mcpSession) ping(ctx context.Context) error {
	if s.InitializeResult().ProtocolVersion > lastWithHandshake {
		_, err := s.ListTools(ctx, nil)
		return err
	}
	err := s.Ping(ctx, nil)
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && refusal.Code == jsonrpc.CodeMethodNotFound {
		return nil
	}
	return err
}
