package copies

import (
	"context"
	"encoding/json/v2"
	"io"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// A peer keeps the latest note of a few runs of each node, in memory.
	runsKept, nodesKept = 3, 8 << 10
	runSize, maxNote    = 8, 512
	exchangeTimeout     = 3 * time.Second
)

// note is what a running node leaves with peers, for its own later runs. Only its key can read or make one.
type note struct {
	// Started and Sent are Unix milliseconds.
	Started int64 `json:"started"`
	Sent    int64 `json:"sent"`
	Stamp   int64 `json:"stamp"`
	// Place is the machine's name and the node's folder.
	Place string `json:"place"`
}

// run tells one start of a node from its others. It comes before each sealed note.
type run [runSize]byte

func (w *Watch) seal(n note) []byte {
	plain, _ := json.Marshal(n) // It is numbers and valid text.
	return slices.Concat(w.run[:], w.sealer.Seal(nil, nil, plain, w.run[:]))
}

func (w *Watch) open(sealed []byte) (r run, n note, ok bool) {
	if len(sealed) < runSize {
		return r, n, false
	}
	plain, err := w.sealer.Open(nil, nil, sealed[runSize:], sealed[:runSize])
	return run(sealed), n, err == nil && json.Unmarshal(plain, &n) == nil
}

// sighting is a note as a peer returns it. All but the note is that peer's word.
type sighting struct {
	Sealed  []byte `json:"note"`
	Address string `json:"address,omitempty"`
	AgoMS   int64  `json:"ago_ms"`
	// Connected says that the connection which brought the note is still open.
	Connected bool `json:"connected,omitzero"`
}

type keptNote struct {
	sealed              []byte
	heard               time.Time
	address, connection string
}

// keeper holds other nodes' notes.
type keeper struct {
	mu    sync.Mutex
	notes *lru.Cache[peer.ID, []keptNote]
}

// handle takes a node's note, and answers with those that it held of that node before.
func (k *keeper) handle(peers network.Network, stream network.Stream) {
	defer stream.Close()
	_ = stream.SetDeadline(time.Now().Add(exchangeTimeout))
	sealed, err := io.ReadAll(io.LimitReader(stream, maxNote+1))
	if err != nil || len(sealed) < runSize || len(sealed) > maxNote {
		return
	}
	from := stream.Conn()
	var answer []sighting
	for _, held := range k.replace(from.RemotePeer(), keptNote{sealed, time.Now(), from.RemoteMultiaddr().String(), from.ID()}) {
		answer = append(answer, sighting{
			Sealed: held.sealed, Address: held.address, AgoMS: time.Since(held.heard).Milliseconds(),
			Connected: isOpen(peers, from.RemotePeer(), held.connection),
		})
	}
	_ = json.MarshalWrite(stream, answer) // The node asks again.
}

func isOpen(n network.Network, id peer.ID, connection string) bool {
	return slices.ContainsFunc(n.ConnsToPeer(id), func(c network.Conn) bool { return c.ID() == connection })
}

// replace returns the earlier notes. It leaves out the one that the same connection brought, which tells its sender nothing.
func (k *keeper) replace(id peer.ID, latest keptNote) (earlier []keptNote) {
	k.mu.Lock()
	defer k.mu.Unlock()
	held, _ := k.notes.Get(id)
	kept := []keptNote{latest}
	for _, old := range held {
		if old.connection != latest.connection {
			earlier = append(earlier, old)
		}
		if run(old.sealed) != run(latest.sealed) && len(kept) < runsKept {
			kept = append(kept, old)
		}
	}
	k.notes.Add(id, kept)
	return earlier
}

// leaveNote is the other side of handle.
func (w *Watch) leaveNote(ctx context.Context, id peer.ID, sealed []byte) (answer []sighting, err error) {
	ctx = network.WithAllowLimitedConn(network.WithNoDial(ctx, "runs"), "runs")
	stream, err := w.cfg.Host.NewStream(ctx, id, w.protocol)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	if _, err := stream.Write(sealed); err != nil {
		return nil, err
	}
	if err := stream.CloseWrite(); err != nil {
		return nil, err
	}
	err = json.UnmarshalRead(io.LimitReader(stream, 4*runsKept*maxNote), &answer)
	return answer, err
}
