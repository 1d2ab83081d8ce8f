package statement

import (
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/task"
)

// bookmark is how far the hosts' chains have been booked, so that a start does not read their history again.
// A chain that is held from a checkpoint has little history, and gets none.
type bookmark struct {
	Wallets []common.Address                   `json:"wallets"`
	Cursors map[identity.NodeKey]ledger.Cursor `json:"cursors"`
	// Tasks are those that a later short entry may lean on.
	Tasks [][]byte `json:"tasks"`
}

func (b *Books) bookmarkKey() string { return string(b.journal) + "tasks-read" }

// followTasks reads all chains from their start if there is no bookmark for these wallets.
func (b *Books) followTasks() {
	b.tasks, b.entries, b.hosts = b.Ledger.Follow(task.AllTypes...), task.Reader{}, map[identity.NodeKey]bool{}
	saved, err := store.Load[bookmark](b.Store, b.bookmarkKey())
	if err != nil || !slices.Equal(saved.Wallets, b.Wallets) {
		return
	}
	for _, raw := range saved.Tasks {
		t, err := task.Decode[task.Task](raw)
		if err != nil {
			return
		}
		b.entries[t.ID] = &t
	}
	for host, cursor := range saved.Cursors {
		if b.tasks.Resume(host, cursor) {
			b.hosts[host] = true
		}
	}
}

// saveBookmark leaves out a host with a transfer that is still unproven, so that the next start asks for it again.
func (b *Books) saveBookmark() error {
	mark := bookmark{Wallets: b.Wallets, Cursors: map[identity.NodeKey]ledger.Cursor{}}
	for host, booked := range b.hosts {
		if cursor := b.tasks.Cursor(host); booked && len(cursor.Read) > 0 {
			mark.Cursors[host] = cursor
		}
	}
	for _, t := range b.unproven {
		delete(mark.Cursors, t.host)
	}
	for id, t := range b.entries {
		if _, marked := mark.Cursors[id.Host()]; marked {
			mark.Tasks = append(mark.Tasks, task.Encode(t))
		}
	}
	return b.Store.Save(b.bookmarkKey(), mark)
}
