package devnet

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"hanse/internal/textfile"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/config"
)

const (
	// marker tells a folder that a devnet made, and may clear, from anyone's real node.
	marker      = "throwaway"
	stopTimeout = 30 * time.Second
)

// Node is one node process. Its methods are for one goroutine at a time.
type Node struct {
	Dir  string           `json:"dir"`
	API  string           `json:"api"`
	Peer identity.NodeKey `json:"peer_id"`
	PID  int              `json:"pid"`
	// Program is the hanse executable, and Env holds settings for this node alone.
	Program string   `json:"-"`
	Env     []string `json:"-"`

	process *os.Process
	// ended closes once exit is set.
	ended chan struct{}
	exit  error
}

func newNode(program, dir string, settings config.Config) (*Node, config.Keys, error) {
	n := &Node{Dir: dir, API: "http://" + settings.API.Listen, Program: program}
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return nil, config.Keys{}, err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, config.Keys{}, fmt.Errorf("%w; give the devnet a --dir of its own", err)
	}
	note := []byte("A devnet made this node. The next devnet in the folder above deletes it, keys included.\n")
	if err := errors.Join(textfile.Write(filepath.Join(dir, marker), note), n.Folder().WriteConfig(settings)); err != nil {
		return nil, config.Keys{}, err
	}
	keys, err := n.Folder().Keys()
	if err == nil {
		n.Peer = identity.NodeOf(keys.Node)
	}
	return n, keys, err
}

// clearEarlier deletes the nodes of an earlier devnet, whose chain ended with it.
func clearEarlier(dir string) error {
	entries, _ := os.ReadDir(dir) // A folder that cannot be read fails when it is written.
	var earlier []string
	for _, entry := range entries {
		folder := filepath.Join(dir, entry.Name())
		if _, err := os.Stat(filepath.Join(folder, marker)); err != nil || !strings.HasPrefix(entry.Name(), "node") {
			continue
		}
		if config.Folder(folder).Running() {
			return fmt.Errorf("a node is running in %s; stop it, or use another --dir", folder)
		}
		earlier = append(earlier, folder)
	}
	_ = os.Remove(filepath.Join(dir, InfoFile)) // Only a devnet that was killed leaves it.
	for _, folder := range earlier {
		if err := os.RemoveAll(folder); err != nil {
			return err
		}
	}
	return nil
}

// Folder is the node's folder.
func (n *Node) Folder() config.Folder { return config.Folder(n.Dir) }

// LogPath is where the node's log goes.
func (n *Node) LogPath() string { return filepath.Join(n.Dir, "node.log") }

// LogTail is the end of the node's log, if it has one.
func (n *Node) LogTail() []byte {
	log, _ := os.ReadFile(n.LogPath())
	return log[max(0, len(log)-1000):]
}

// Start runs the node, once any earlier process of it has ended, and returns when its API answers.
func (n *Node) Start(ctx context.Context) error {
	if n.ended != nil {
		select {
		case <-n.ended:
		case <-ctx.Done():
			return fmt.Errorf("the node in %s still runs: %w", n.Dir, ctx.Err())
		}
	}
	log, err := os.OpenFile(n.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(n.Program, "run", "--dir", n.Dir)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, detached()
	cmd.Env = append(slices.DeleteFunc(os.Environ(), isForOneNode), n.Env...)
	if err := cmd.Start(); err != nil {
		return err
	}
	n.process, n.PID, n.ended = cmd.Process, cmd.Process.Pid, make(chan struct{})
	go func() {
		n.exit = cmd.Wait()
		close(n.ended)
	}()
	return n.AwaitPeers(ctx, 0)
}

// isForOneNode picks the settings that would point a dev node at the user's real network or money.
func isForOneNode(variable string) bool {
	return slices.ContainsFunc([]string{
		"JOIN=", "PUBLISH=", "TO=", "EXEC=", "MCP=", "A2A=", "API_LISTEN=", "API_TLS_", "API_METRICS_LISTEN=", "P2P_",
		"PAYMENTS_CHAIN=", "PAYMENTS_RPC=", "PAYMENTS_FACILITATOR=", "PAYMENTS_CDP_",
		"XAHAU_URL=", "XAHAU_NETWORK_ID=", "XAHAU_DESK", "DESK_LISTEN=",
	}, func(name string) bool { return strings.HasPrefix(variable, "HANSE_"+name) })
}

// AwaitPeers returns once the node has that many connections.
func (n *Node) AwaitPeers(ctx context.Context, count int) error {
	for {
		if client, err := native.Connect(ctx, n.Folder()); err == nil {
			status, err := native.Do[native.Status](ctx, client, http.MethodGet, "/v1/node/status", nil)
			if err == nil && status.Peers >= count {
				return nil
			}
		}
		select {
		case <-n.ended:
			return fmt.Errorf("the node in %s ended; its log ends:\n%s", n.Dir, n.LogTail())
		case <-ctx.Done():
			return fmt.Errorf("the node in %s is not ready; see %s: %w", n.Dir, n.LogPath(), ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Stop asks the node to shut down, kills it if it takes too long, and returns how it ended.
func (n *Node) Stop() error {
	if n.process == nil {
		return nil
	}
	// Windows cannot send an interrupt.
	if n.process.Signal(os.Interrupt) == nil {
		select {
		case <-n.ended:
		case <-time.After(stopTimeout):
		}
	}
	n.Kill()
	return n.exit
}

// Kill ends the node as a crash would.
func (n *Node) Kill() {
	_ = n.process.Kill() // It may have ended.
	<-n.ended
}
