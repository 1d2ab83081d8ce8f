package worker

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/config"
	"hanse/node/market/task"
)

// notes is a folder with an empty file for each task that a worker has claimed, so that it leaves alone those that
// its operator claimed by hand. Everything else is at the task's host.
type notes struct {
	dir  string
	lock *flock.Flock
}

// gaveUpMark ends the name of a task that the program failed on, which is not claimed again.
const gaveUpMark = ".failed"

func openNotes(folder config.Folder, capability string) (notes, error) {
	dir := filepath.Join(string(folder), "worker", identity.Digest(strings.ToLower(capability)).String()[:16])
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return notes{}, err
	}
	n := notes{dir, flock.New(dir + ".lock")}
	held, err := n.lock.TryLock()
	if err == nil && !held {
		err = fault.New("conflict", "another `hanse task work` is doing %s for this node; --most lets one do several tasks at once", capability)
	}
	return n, err
}

func (n notes) close() { _ = n.lock.Unlock() } // The end of the process unlocks it too.

// list also forgets the failures that are older than any task can be.
func (n notes) list() (ids []string) {
	entries, _ := os.ReadDir(n.dir) // Unread, each task is still found when it next changes.
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), gaveUpMark) {
			ids = append(ids, entry.Name())
		} else if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > task.MaxLifetime {
			_ = n.remove(entry.Name()) // The next start tries again.
		}
	}
	return ids
}

func (n notes) path(id string) string { return filepath.Join(n.dir, id) }

func (n notes) has(id string) bool {
	_, err := os.Stat(n.path(id))
	return err == nil
}

func (n notes) add(id string) error    { return os.WriteFile(n.path(id), nil, 0o600) }
func (n notes) remove(id string) error { return os.Remove(n.path(id)) }
func (n notes) giveUp(id string) error { return os.Rename(n.path(id), n.path(id+gaveUpMark)) }
func (n notes) gaveUp(id string) bool  { return n.has(id + gaveUpMark) }
