package link

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/coder/websocket"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"hanse/internal/fault"
	"hanse/internal/memory"
)

// inherited is all that a server gets of the node's environment: a tool may well show it to a buyer.
var inherited = []string{
	"HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TMPDIR", "USER",
	"APPDATA", "COMSPEC", "LOCALAPPDATA", "PATHEXT", "PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERPROFILE",
}

// maxMessageBytes leaves room for the marks on a message's integers.
const maxMessageBytes = 2 * MaxResultBytes

func (s *mcpSession) transport(life context.Context, spec Spec, sse bool) (mcp.Transport, error) {
	if !isURL(spec.MCP) {
		return s.start(spec)
	}
	c, err := newCaller(spec)
	if err != nil {
		return nil, err
	}
	target, err := url.Parse(spec.MCP)
	switch {
	case err != nil:
		_, err = parseURL("--mcp", spec.MCP)
		return nil, err
	case strings.HasPrefix(target.Scheme, "ws"):
		return c.dialMCP(life, spec.MCP)
	case sse:
		return lasting{&mcp.SSEClientTransport{Endpoint: spec.MCP, HTTPClient: c.forLibrary(target), MaxEventSize: maxMessageBytes}, life}, nil
	}
	return &mcp.StreamableClientTransport{Endpoint: spec.MCP, HTTPClient: c.forLibrary(target), DisableStandaloneSSE: true, MaxEventSize: maxMessageBytes}, nil
}

// lasting keeps open the event stream that a transport would end with the context of its start.
type lasting struct {
	mcp.Transport
	life context.Context
}

func (l lasting) Connect(ctx context.Context) (mcp.Connection, error) {
	life, end := context.WithCancel(l.life)
	defer context.AfterFunc(ctx, end)()
	return l.Transport.Connect(life)
}

// start runs a server that speaks on standard input and output.
func (s *mcpSession) start(spec Spec) (mcp.Transport, error) {
	cmd := shell(context.Background(), spec.MCP)
	cmd.Dir, cmd.Stderr, cmd.WaitDelay, cmd.Env = spec.Dir, &s.complaints, stragglerWait, []string{}
	for _, name := range inherited {
		if value, set := os.LookupEnv(name); set {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	for _, variable := range spec.Env {
		if _, err := variable.value(); err != nil {
			return nil, err
		}
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value+os.Getenv(variable.Env))
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s.cmd = cmd
	messages := newLineFilter(stdout, func(line []byte) []byte {
		message := messageIn(line)
		if message == nil {
			_, _ = s.complaints.Write(withNewline(line)) // It may say why the server did not start.
		}
		return message
	})
	return &mcp.IOTransport{Reader: io.NopCloser(memory.Results.InTurn(messages)), Writer: serverInput{stdin, cmd}, MaxLineLength: maxMessageBytes}, nil
}

// messageIn returns the JSON-RPC message that ends a line, or nil: servers print banners and logs among them.
func messageIn(line []byte) []byte {
	for _, start := range []int{0, bytes.Index(line, []byte(`{"jsonrpc"`)), bytes.Index(line, []byte(`{"result"`))} {
		var head struct {
			Version string         `json:"jsonrpc"`
			Method  string         `json:"method"`
			ID      jsontext.Value `json:"id"`
		}
		message, isJSON := Tidy(line[max(start, 0):])
		if isJSON && json.Unmarshal(message, &head) == nil && head.Version == "2.0" && (head.Method != "" || head.ID != nil && head.ID.Kind() != 'n') {
			return withNewline(markIntegers(bytes.TrimSpace(message)))
		}
	}
	return nil
}

// serverInput ends the server when it is closed: by the end of its input, or a moment later by force.
type serverInput struct {
	io.WriteCloser
	cmd *exec.Cmd
}

func (s serverInput) Close() error {
	_ = s.WriteCloser.Close() // The server may have gone.
	defer time.AfterFunc(stragglerWait, func() { _ = s.cmd.Cancel() }).Stop()
	return s.cmd.Wait()
}

// dialMCP speaks the websocket transport of the Python and TypeScript SDKs: one message to a frame.
func (c caller) dialMCP(life context.Context, target string) (mcp.Transport, error) {
	ctx, cancel := context.WithTimeout(life, startTimeout)
	defer cancel()
	options := &websocket.DialOptions{
		HTTPClient: &http.Client{Transport: client.Transport, CheckRedirect: followNone}, HTTPHeader: c.header, Subprotocols: []string{"mcp"},
	}
	conn, _, err := websocket.Dial(ctx, target, options) //nolint:bodyclose // The connection owns it.
	if err != nil {
		return nil, fault.WithoutURL(err)
	}
	conn.SetReadLimit(MaxResultBytes)
	frames := &pieceReader{next: func() ([]byte, error) {
		_, frame, err := conn.Read(life)
		if err != nil {
			return nil, err
		}
		return messageIn(frame), nil
	}}
	return &mcp.IOTransport{Reader: io.NopCloser(memory.Results.InTurn(frames)), Writer: frameWriter{life, conn}, MaxLineLength: maxMessageBytes}, nil
}

type frameWriter struct {
	life context.Context
	conn *websocket.Conn
}

func (w frameWriter) Write(message []byte) (int, error) {
	return len(message), w.conn.Write(w.life, websocket.MessageText, message)
}

func (w frameWriter) Close() error { return w.conn.CloseNow() }
