package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"hanse/internal/memory"
)

const (
	// startTimeout leaves a command such as npx time to fetch its server.
	startTimeout = 2 * time.Minute
	// lastWithHandshake is the version of MCP that is tried first. Later ones open with a request that
	// older servers do not all survive, and have no ping.
	lastWithHandshake = "2025-11-25"
	mostTools         = 1000
)

// inherited is all that a server gets of the node's environment: a tool may well show it to a buyer.
var inherited = []string{
	"HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TMPDIR", "USER",
	"APPDATA", "COMSPEC", "LOCALAPPDATA", "PATHEXT", "PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERPROFILE",
}

type mcpSession struct {
	*mcp.ClientSession
	tools []*mcp.Tool
	// cmd is nil for a server at a URL.
	cmd        *exec.Cmd
	complaints lockedHead
}

func connectMCP(life context.Context, spec Spec) (*mcpSession, error) {
	s, err := openMCP(life, spec, lastWithHandshake)
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && (refusal.Code == jsonrpc.CodeMethodNotFound || refusal.Code == mcp.CodeUnsupportedProtocolVersion) {
		return openMCP(life, spec, "")
	}
	return s, err
}

func openMCP(life context.Context, spec Spec, version string) (*mcpSession, error) {
	s := &mcpSession{}
	transport, err := s.transport(spec)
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
		return nil, fmt.Errorf("no answer as from an MCP server: %w%s", err, s.complaints.said())
	}
	return s, nil
}

func (s *mcpSession) listTools(ctx context.Context) error {
	for tool, err := range s.Tools(ctx, nil) {
		if err != nil {
			return err
		}
		if s.tools = append(s.tools, tool); len(s.tools) > mostTools {
			return fmt.Errorf("it lists over %d tools", mostTools)
		}
	}
	return nil
}

func (s *mcpSession) transport(spec Spec) (mcp.Transport, error) {
	if strings.HasPrefix(spec.MCP, "http://") || strings.HasPrefix(spec.MCP, "https://") {
		c, err := newCaller(spec)
		return &mcp.StreamableClientTransport{Endpoint: spec.MCP, HTTPClient: c.forLibrary(), DisableStandaloneSSE: true, MaxEventSize: MaxResultBytes}, err
	}
	s.cmd = shell(context.Background(), spec.MCP)
	s.cmd.Dir, s.cmd.Stderr, s.cmd.WaitDelay, s.cmd.Env = spec.Dir, &s.complaints, stragglerWait, []string{}
	for _, name := range inherited {
		if value, set := os.LookupEnv(name); set {
			s.cmd.Env = append(s.cmd.Env, name+"="+value)
		}
	}
	for _, variable := range spec.Env {
		if variable.Env != "" && os.Getenv(variable.Env) == "" {
			return nil, fmt.Errorf("the variable %s is not set for this command or for the node", variable.Env)
		}
		s.cmd.Env = append(s.cmd.Env, variable.Name+"="+variable.Value+os.Getenv(variable.Env))
	}
	return &mcp.CommandTransport{Command: s.cmd, TerminateDuration: stragglerWait}, nil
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

type lockedHead struct {
	mu   sync.Mutex
	head head
}

func (h *lockedHead) Write(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.head.Write(p)
}

func (h *lockedHead) said() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if text := strings.TrimSpace(string(h.head)); text != "" {
		return fmt.Sprintf("; it said: %.500s", text)
	}
	return ""
}

// forLibrary is a client that adds the service's headers, and bounds each reply.
func (c caller) forLibrary() *http.Client {
	return &http.Client{Transport: withHeaders{c}, CheckRedirect: c.client.CheckRedirect}
}

type withHeaders struct{ caller }

func (c withHeaders) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	for name, values := range c.header {
		request.Header[name] = values
	}
	response, err := c.client.Transport.RoundTrip(request)
	if err == nil {
		counted := struct {
			io.Reader
			io.Closer
		}{memory.Results.Reader(request.Context(), response.Body), response.Body}
		response.Body = http.MaxBytesReader(nil, counted, c.maxResult)
	}
	return response, err
}
