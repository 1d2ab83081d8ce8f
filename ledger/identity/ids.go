// Package identity holds who is who: agent keys, the proof that an agent chose its home node,
// and signatures by wallets. Nothing here touches the network, the disk or the clock.
package identity

import (
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/mr-tron/base58"
)

// AgentID is an agent's Ed25519 public key, written as "ag_" and its base58 form.
type AgentID [ed25519.PublicKeySize]byte

// AgentPrefix starts every written agent id.
const AgentPrefix = "ag_"

// AgentOf returns the id of the agent that holds key.
func AgentOf(key ed25519.PrivateKey) AgentID { return AgentID(key.Public().(ed25519.PublicKey)) }

// ParseAgentID reads an id as String writes it.
func ParseAgentID(text string) (AgentID, error) {
	const longest = 44
	if digits, ok := strings.CutPrefix(text, AgentPrefix); ok && len(digits) <= longest {
		if key, err := base58.Decode(digits); err == nil && len(key) == len(AgentID{}) {
			return AgentID(key), nil
		}
	}
	return AgentID{}, fmt.Errorf("%.60q is not an agent id, which is ag_ and about 44 letters and digits", text)
}

func (a AgentID) String() string {
	return agentSpellings.of(a, func() string { return AgentPrefix + base58.Encode(a[:]) })
}

// Signed reports whether the agent signed message.
func (a AgentID) Signed(message, signature []byte) bool {
	return verify(a, message, signature)
}

func (a AgentID) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

func (a *AgentID) UnmarshalText(text []byte) (err error) {
	*a, err = ParseAgentID(string(text))
	return err
}

// Hash is a SHA-256 digest, written in hex.
type Hash [32]byte

// NetworkID is the hash of a network file's first version.
type NetworkID = Hash

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

func (h Hash) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

func (h *Hash) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(h)) {
		return errors.New("a hash is 64 hex digits")
	}
	_, err := hex.Decode(h[:], text)
	return err
}

// NodeKey is a node's Ed25519 public key: its libp2p identity, in fixed size.
type NodeKey [ed25519.PublicKeySize]byte

// NodeOf returns the public half of a node's key.
func NodeOf(key ed25519.PrivateKey) NodeKey { return NodeKey(AgentOf(key)) }

// NodeOfPeer takes the key out of a peer id. It fails for other key types.
func NodeOfPeer(id peer.ID) (NodeKey, error) {
	if key, err := id.ExtractPublicKey(); err == nil && key.Type() == crypto.Ed25519 {
		raw, err := key.Raw()
		return NodeKey(raw), err
	}
	return NodeKey{}, fmt.Errorf("peer %s has no Ed25519 key", id)
}

// Peer returns the node's libp2p id.
func (n NodeKey) Peer() peer.ID {
	// A peer id is the identity multihash of the key's protobuf form, so all of Ed25519's start alike.
	const start = "\x00\x24\x08\x01\x12\x20"
	return peer.ID(start + string(n[:]))
}

func (n NodeKey) String() string {
	return nodeSpellings.of(n, func() string { return n.Peer().String() })
}

func (n NodeKey) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

func (n *NodeKey) UnmarshalText(text []byte) error {
	const longest = 80
	if len(text) > longest {
		return errors.New("the peer id is too long")
	}
	id, err := peer.Decode(string(text))
	if err == nil {
		*n, err = NodeOfPeer(id)
	}
	return err
}
