// Package copies finds out from peers whether this node started from an old copy of its folder, and
// whether another copy of it is running.
//
// It has two kinds of evidence: blocks of this node's chain that its store did not sign, and the notes that each
// run leaves with a few peers. The node's key has made both, so no peer can invent either.
package copies

import (
	"cmp"
	"context"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"hanse/gossip"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	// interval is the pause between notes. One follows sooner after the node has signed something.
	interval, shortestInterval = 10 * time.Second, time.Second
	// A comparison with peers holds this long, which a machine that was suspended outsleeps.
	validFor = time.Minute
	// peerWait is how long a signature waits for a peer to compare with.
	peerWait = 3 * time.Second
	// A copy that has been silent this long has stopped.
	silence = 3*interval + 5*time.Second
)

// Config is what a Watch works with.
type Config struct {
	Host   host.Host
	Key    ed25519.PrivateKey
	Store  *store.Store
	Ledger *ledger.Ledger
	Gossip *gossip.Service
	// Bootstrap are the peers that any copy of this node dials.
	Bootstrap func() []peer.AddrInfo
	Folder    string
	Log       *slog.Logger
}

// Watch is safe for concurrent use.
type Watch struct {
	cfg      Config
	protocol protocol.ID
	sealer   cipher.AEAD
	run      run
	started  time.Time
	place    string
	// signing wakes Run.
	signing chan struct{}

	// Only Run uses these. known is the last state of the store that other runs may have told of,
	// told the last that this one has, and commits the store's count at that time.
	known, told progress
	commits     uint64
	asked       map[peer.ID]bool
	// behind says that a later state has been seen, from which the node has yet to recover.
	behind bool

	mu sync.Mutex
	// compared is the wall-clock time of the last answer from a peer.
	compared time.Time
	// holdUntil leaves time for a copy that seems to be running to speak again.
	holdUntil time.Time
	// giveUp is when to stop waiting for a peer. It is zero while nobody has had to wait.
	giveUp time.Time
	other  otherCopy
	// yielded stays true from when an older copy is found until this one has recovered from what that did.
	yielded bool
	// changed is closed and replaced after each comparison.
	changed chan struct{}
}

// otherCopy is the last run that was heard from while this one ran.
type otherCopy struct {
	note
	address string
	heard   time.Time
}

func (o otherCopy) running() bool { return time.Since(o.heard) < silence }

// New starts to keep other nodes' notes. Run must follow.
func New(cfg Config) (*Watch, error) {
	w := &Watch{
		cfg: cfg, protocol: protocol.ID("/hanse/" + cfg.Ledger.Rules().Network.String() + "/runs/1"),
		started: time.Now(), place: placeOf(cfg.Folder),
		signing: make(chan struct{}, 1), changed: make(chan struct{}), asked: map[peer.ID]bool{},
		sealer: identity.NewSealer(cfg.Key.Seed(), "hanse/run-notes"),
	}
	_, _ = rand.Read(w.run[:]) // It never fails.
	var err error
	if w.known, err = loadProgress(cfg.Store); err != nil {
		return nil, err
	}
	w.told = w.known
	held, _ := lru.New[peer.ID, []keptNote](nodesKept) // Only a size below 1 fails.
	notes := &keeper{notes: held}
	cfg.Host.SetStreamHandler(w.protocol, func(stream network.Stream) { notes.handle(cfg.Host.Network(), stream) })
	return w, nil
}

func placeOf(folder string) string {
	machine, _ := os.Hostname() // The folder and the address still name it.
	if whole, err := filepath.Abs(folder); err == nil {
		folder = whole
	}
	const longest = 200
	place := cmp.Or(machine, "another machine") + ":" + folder
	return strings.ToValidUTF8(place[:min(len(place), longest)], "")
}

// Await comes before the node signs a block or a payment. It returns once peers have shown that the store
// is the latest, or the node has begun to recover. If no peer answers in time, confirmed is false. It fails
// while an older copy of the node is running.
func (w *Watch) Await(ctx context.Context) (confirmed bool, err error) {
	work.Signal(w.signing)
	for {
		w.mu.Lock()
		confirmed, wait, err := w.verdict()
		changed := w.changed
		w.mu.Unlock()
		if wait <= 0 {
			return confirmed, err
		}
		select {
		case <-changed:
		case <-time.After(wait):
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}

// verdict needs mu.
func (w *Watch) verdict() (confirmed bool, wait time.Duration, err error) {
	now := time.Now()
	switch {
	case w.yielded:
		return false, 0, fault.New("two_copies", "%s", w.describeOther())
	case now.Before(w.holdUntil):
		return false, w.holdUntil.Sub(now), nil
	case now.Sub(w.compared).Abs() < validFor:
		return true, 0, nil
	case len(w.cfg.Host.Network().Peers()) == 0 && w.cfg.Ledger.Alone():
		return true, 0, nil
	case w.giveUp.IsZero():
		w.giveUp = now.Add(peerWait)
	}
	return false, w.giveUp.Sub(now), nil
}

// yields is true of the later of two running copies. It needs mu.
func (w *Watch) yields() bool { return w.other.running() && w.other.Started <= w.started.UnixMilli() }

// Notices names another running copy, if there is one.
func (w *Watch) Notices() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.other.running() {
		return nil
	}
	return []string{w.describeOther()}
}

// describeOther needs mu.
func (w *Watch) describeOther() string {
	which := "That one started later, and buys and signs nothing"
	if w.other.Started <= w.started.UnixMilli() {
		which = "This one started later, and buys and signs nothing"
	}
	return fmt.Sprintf("Another copy of this node is running: %s, since %s, seen at %.100s. %s while both run. Stop one of them.",
		w.other.Place, time.UnixMilli(w.other.Started).UTC().Format(time.RFC3339), w.other.address, which)
}
