package dht

import (
	"crypto/sha256"
	"encoding/binary"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/dht/manifest"
	"hanse/ledger/identity"
)

// key names a set of listings: those with one capability or slug, or one agent's.
type key identity.Hash

// position is the first 64 bits of a Kademlia id. The XOR of two positions is their distance.
type position uint64

func (k key) position() position { return position(binary.BigEndian.Uint64(k[:])) }

// peerKey is where kad-dht places a peer.
func peerKey(id peer.ID) key { return sha256.Sum256([]byte(id)) }

func (r rules) capabilityKey(name string) key {
	return key(identity.Purpose("key/capability").Digest(r.network, []byte(name)))
}

func (r rules) slugKey(slug string) key {
	return key(identity.Purpose("key/slug").Digest(r.network, []byte(slug)))
}

func (r rules) agentKey(agent identity.AgentID) key {
	return key(identity.Purpose("key/agent").Digest(r.network, agent[:]))
}

// keysOf says where a manifest is listed, and which of those keys are for anchors only.
func (r rules) keysOf(agent identity.AgentID, m *manifest.Manifest) map[key]bool {
	keys := map[key]bool{}
	if m.Visibility != manifest.Private {
		keys[r.agentKey(agent)] = false
	}
	if m.Visibility == manifest.Public {
		keys[r.slugKey(m.Slug())] = false
		for _, name := range m.Keys() {
			keys[r.capabilityKey(name)] = strings.HasPrefix(name, "audit.")
		}
	}
	return keys
}
