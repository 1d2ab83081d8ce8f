package dht

import (
	"bytes"
	"testing"
	"time"

	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protodelim"

	"hanse/ledger/identity"
)

var (
	samplePeer    = peer.AddrInfo{ID: identity.NodeOf(keyNamed("home")).Peer(), Addrs: addrs("/ip4/11.0.0.1/tcp/1", "/ip4/10.0.0.1/tcp/1")}
	sampleRequest = request{
		near: []key{{1}}, count: 20,
		query:  &query{key: key{2}, start: 128, budget: 4096, leases: []digest{3}, contents: []digest{4}},
		offers: []offer{{lease: []byte("lease"), content: []byte("content"), ttl: time.Minute, keys: []key{{5}}}},
	}
	sampleReply = reply{
		peers:    []peer.AddrInfo{samplePeer},
		entries:  []entry{{digest: 6, ttl: time.Second, scope: private, lease: []byte("lease"), content: []byte("content")}},
		receipts: []receipt{{statuses: []status{stored, needsContent, stale, invalid, skewed, full}, winner: []byte("winner")}},
	}
)

// If this fails, the change is wrong: the format is frozen.
func TestGoldenMessages(t *testing.T) {
	var req request
	require.True(t, req.decode(golden(t, "request")))
	require.Equal(t, sampleRequest, req)
	require.Equal(t, golden(t, "request"), req.encode())
	var r reply
	require.True(t, r.decode(golden(t, "reply")))
	require.Equal(t, sampleReply, r)
	require.Equal(t, golden(t, "reply"), r.encode())
}

func FuzzRequest(f *testing.F) {
	f.Add(sampleRequest.encode())
	f.Fuzz(func(t *testing.T, raw []byte) {
		if r := new(request); r.decode(raw) {
			require.Equal(t, raw, r.encode())
		}
	})
}

func FuzzReply(f *testing.F) {
	f.Add(sampleReply.encode())
	f.Fuzz(func(t *testing.T, raw []byte) {
		if r, again := new(reply), new(reply); r.decode(raw) {
			require.True(t, again.decode(r.encode()))
			require.Equal(t, r, again)
		}
	})
}

func FuzzKadReply(f *testing.F) {
	var seed bytes.Buffer
	_, err := protodelim.MarshalTo(&seed, &pb.Message{CloserPeers: pb.RawPeerInfosToPBPeers([]peer.AddrInfo{samplePeer})})
	require.NoError(f, err)
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, raw []byte) {
		heard, _ := decodeKadReply(raw, public)
		for _, p := range heard.GetCloserPeers() {
			for _, addr := range p.Addresses() {
				require.Equal(t, public, scopeOf(addr))
			}
		}
	})
}

// FuzzAnswer takes a request past the decoder, to the shelf and the contacts.
func FuzzAnswer(f *testing.F) {
	r, k := signed(f, service{name: "alpha"}, keyNamed("home"), 1), testRules.capabilityKey(feed)
	f.Add((&request{
		near: []key{k}, count: nearby, query: &query{key: k, start: 200, budget: firstBudget},
		offers: []offer{{r.lease.raw, r.content.raw, DefaultLifetime, []key{k, k, {1}}}},
	}).encode())
	f.Fuzz(func(t *testing.T, raw []byte) {
		d := &Directory{rules: testRules, contacts: newContacts(""), shelf: newShelf(testRules, defaultLimits)}
		d.contacts.identified(samplePeer, source{}, time.Now())
		var req request
		if !req.decode(raw) {
			return
		}
		for range 2 { // The second answer sees what the first shelved.
			var answer reply
			require.True(t, answer.decode(d.answer(&req, samplePeer.ID, source{name: "range"}).encode()))
			require.Len(t, answer.receipts, len(req.offers))
		}
	})
}
