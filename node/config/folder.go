package config

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"hanse/internal/fault"
	"hanse/internal/textfile"
	"hanse/ledger/network"
)

// Folder is the path of a node's folder.
type Folder string

func (f Folder) path(names ...string) string {
	return filepath.Join(append([]string{string(f)}, names...)...)
}

// ConfigPath is the settings file.
func (f Folder) ConfigPath() string { return f.path("config.toml") }

// DataPath is the store's folder.
func (f Folder) DataPath() string { return f.path("data") }

// FilesPath holds the files that calls returned.
func (f Folder) FilesPath() string { return f.path("files") }

// NetworkPath is the signed network file.
func (f Folder) NetworkPath() string { return f.path("network.json") }

// SignedNetwork reads the network file. Without one, the error has the code "no_network".
func (f Folder) SignedNetwork() (*network.Network, error) {
	raw, err := textfile.Read(f.NetworkPath(), network.MaxBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New("no_network", `the node in %s belongs to no network, and there is no built-in one. Choose:
  hanse run --join TICKET   join a network, with the ticket from one of its members
  hanse network create      found a network, then "hanse run"
  hanse demo                try everything on this machine, with play money`, f)
	}
	if err != nil {
		return nil, err
	}
	n, err := network.Parse(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.NetworkPath(), err)
	}
	return n, nil
}

// JoinNetwork stores the file of the folder's one network.
func (f Folder) JoinNetwork(n *network.Network) error {
	err := textfile.Create(f.NetworkPath(), n.Bytes())
	if errors.Is(err, fs.ErrExist) {
		return fault.New("has_network", "the node in %s already belongs to a network; use another --dir", f)
	}
	if err != nil {
		return err
	}
	return f.Agree(Offered(n))
}

// Lock claims the folder for one process. It fails, with the code "running", while a node runs in it.
func (f Folder) Lock(ctx context.Context) (unlock func(), err error) {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return nil, err
	}
	// Running holds the lock for an instant.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	lock := flock.New(f.path("lock"))
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); ctx.Err() != nil && err != nil {
		return nil, fault.New("running", "a node is running in %s; stop it first, or use another --dir", f)
	} else if err != nil {
		return nil, err
	}
	_ = os.Remove(f.path("api.url")) // A crashed node left it.
	return func() {
		_ = os.Remove(f.path("api.url"))
		_ = lock.Close()
	}, nil
}

// Running reports whether a process holds the folder.
func (f Folder) Running() bool {
	lock := flock.New(f.path("lock"), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}

// SetAPI tells commands where the running node listens.
func (f Folder) SetAPI(url string) error { return textfile.Write(f.path("api.url"), []byte(url+"\n")) }

// API returns the running node's URL and token, waiting for a node that is still starting.
// It checks the lock first, so that the token never goes to whatever took a dead node's port.
func (f Folder) API(ctx context.Context) (url, token string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for f.Running() && ctx.Err() == nil {
		if written, err := os.ReadFile(f.path("api.url")); err == nil {
			token, err := f.token()
			return strings.TrimSpace(string(written)), token, err
		}
		time.Sleep(10 * time.Millisecond)
	}
	return "", "", fault.New("not_running", "no node is running in %s; start it with `hanse run`, or name its folder with --dir", f)
}
