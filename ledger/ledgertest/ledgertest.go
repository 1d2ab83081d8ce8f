// Package ledgertest makes ledgers, agents and blocks for tests.
package ledgertest

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// Rules are a network's that asks for no work.
var Rules = ledger.Rules{Network: sha256.Sum256([]byte("test network"))}

var (
	// Note is an entry type whose body may be anything.
	Note = ledger.Define(65000, "test_note", func(ledger.Rules, identity.NodeKey, ledger.Entry) error { return nil })
	// Signed is an entry type whose body starts with its agent's signature of the rest, as a report's might.
	Signed = ledger.Define(65001, "test_signed", func(_ ledger.Rules, _ identity.NodeKey, e ledger.Entry) error {
		if len(e.Body) < ed25519.SignatureSize || !e.Agent.Signed(e.Body[ed25519.SignatureSize:], e.Body[:ed25519.SignatureSize]) {
			return errors.New("bad signature")
		}
		return nil
	})
)

// Key returns the same key for the same name.
func Key(name string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(name))
	return ed25519.NewKeyFromSeed(seed[:])
}

// Agent returns the id of Key(name).
func Agent(name string) identity.AgentID { return identity.AgentOf(Key(name)) }

// NoteBy makes a Note by the named agent.
func NoteBy(agent, text string) ledger.Entry {
	return ledger.Entry{Type: Note, Agent: Agent(agent), Body: []byte(text)}
}

// Sign makes a Signed entry.
func Sign(key ed25519.PrivateKey, text []byte) ledger.Entry {
	return ledger.Entry{Type: Signed, Agent: identity.AgentOf(key), Body: append(ed25519.Sign(key, text), text...)}
}

// Node is a ledger with what it takes to open it again.
type Node struct {
	*ledger.Ledger
	Config ledger.Config
	t      testing.TB
	peers  *peers
}

// New opens a ledger with Key(name), on a store in memory unless an option gives one.
func New(t testing.TB, name string, options ...func(*ledger.Config)) *Node {
	n := &Node{Config: ledger.Config{Rules: Rules, Key: Key(name)}, t: t}
	for _, option := range options {
		option(&n.Config)
	}
	if n.Config.Store == nil {
		s, err := store.OpenMemory()
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, s.Close()) })
		n.Config.Store = s
	}
	n.Restart()
	return n
}

// Restart forgets all that is not in the store.
func (n *Node) Restart() {
	n.peers = new(peers)
	config := n.Config
	config.Peers = n.peers
	var err error
	n.Ledger, err = ledger.Open(config)
	require.NoError(n.t, err)
}

// Write appends entries and returns the place of the last block.
func (n *Node) Write(entries ...ledger.Entry) ledger.Place {
	_, err := n.Append(n.t.Context(), entries...)
	require.NoError(n.t, err)
	return ledger.Place{Node: n.Self(), Position: n.Chain(n.Self()).Last().Position}
}

// JoinEntry makes the entry that brings the named agent here from the home that this node knows of.
func (n *Node) JoinEntry(name string, capabilities ...string) ledger.Entry {
	line, join, err := n.NextJoin(Agent(name))
	require.NoError(n.t, err)
	require.NoError(n.t, join.Complete(n.t.Context(), Key(name), n.Config.Network, n.Config.WorkBits))
	entry, err := ledger.JoinEntry(append(line, join), ledger.Change{Profile: &ledger.Profile{Name: name, Capabilities: capabilities}, Revision: 1})
	require.NoError(n.t, err)
	return entry
}

// Join makes this node the named agent's home.
func (n *Node) Join(name string, capabilities ...string) identity.AgentID {
	n.Write(n.JoinEntry(name, capabilities...))
	return Agent(name)
}

// Held returns every block that the node holds, each epoch in order.
func (n *Node) Held() (blocks []*ledger.Block) {
	for _, chain := range n.Chains() {
		for _, head := range chain.Heads {
			for p := ledger.At(head.Position.Epoch(), 1); p <= head.Position; p++ {
				b, err := n.Block(ledger.Place{Node: chain.Node, Position: p})
				require.NoError(n.t, err)
				blocks = append(blocks, b)
			}
		}
	}
	return blocks
}

// Learn offers this node every block that the others hold.
func (n *Node) Learn(others ...*Node) {
	for _, other := range others {
		_, err := n.Accept(other.Held()...)
		require.NoError(n.t, err)
	}
}

// Page encodes records as a page of a snapshot.
func Page(records ...ledger.Record) (page []byte) {
	anyone := NewAuthor("anyone", 1)
	for _, r := range records {
		page = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64(page, uint64(r.At.Position)), uint16(r.Index))
		page = append(page, Rules.Sign(anyone.Key, anyone.Next, r.Entry)[ledger.HeaderSize:]...)
	}
	return page
}

// Author signs blocks with no store, and so with no care for forks: copy one to make a fork.
type Author struct {
	// Rules must ask for no work.
	Rules ledger.Rules
	Key   ed25519.PrivateKey
	// Next is the header of the next block.
	Next ledger.Header
}

// NewAuthor starts an epoch of Key(name) dated 1999, before any test's clock.
func NewAuthor(name string, epoch uint32) Author {
	return Author{Rules, Key(name), ledger.Header{Place: ledger.Place{Position: ledger.At(epoch, 1)}, Time: time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC)}}
}

// Node returns the author's public key.
func (a *Author) Node() identity.NodeKey { return identity.NodeOf(a.Key) }

// Block signs the next block.
func (a *Author) Block(t testing.TB, entries ...ledger.Entry) *ledger.Block {
	entries = slices.Clone(entries)
	for i := range entries {
		entries[i].Time = a.Next.Time
	}
	b, err := a.Rules.Verify(a.Rules.Sign(a.Key, a.Next, entries...))
	require.NoError(t, err)
	a.Next.Position, a.Next.Previous, a.Next.Start, a.Next.Time = b.Position+1, b.Hash, b.End, b.Time.Add(time.Second)
	return b
}

// Notes signs the next blocks, each with one Note that holds text and the height.
func (a *Author) Notes(t testing.TB, count int, text string) (blocks []*ledger.Block) {
	for range count {
		blocks = append(blocks, a.Block(t, ledger.Entry{Type: Note, Body: binary.BigEndian.AppendUint32([]byte(text), a.Next.Height())}))
	}
	return blocks
}
