// Package network holds the signed file that defines a network, and the ticket that leads to it.
package network

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"hanse/ledger/identity"
)

const (
	// MaxBytes bounds a network file with all its versions.
	MaxBytes = 1 << 20
	// DefaultWorkBits is the proof of work that BasedAgents asks for.
	DefaultWorkBits = 22
	// MaxWorkBits is the most that BasedAgents' Python client will do.
	MaxWorkBits = 28

	idPurpose      identity.Purpose = "network-id"
	versionPurpose identity.Purpose = "network-version"
)

// Terms is one version of what the admins decided.
type Terms struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	// Salt tells apart two networks that were founded alike.
	Salt   string             `json:"salt"`
	Admins []identity.AgentID `json:"admins"`
	// Bootstrap holds multiaddrs that end in /p2p/ and a peer id.
	Bootstrap []string           `json:"bootstrap"`
	Anchors   []identity.AgentID `json:"anchors"`
	// WorkBits is the proof of work that a join needs.
	WorkBits int `json:"work_bits"`
	// Houses are the nodes that members trust to hold bounties, best first.
	Houses []identity.NodeKey `json:"houses,omitempty"`
	// Desk is nil where the network names none.
	Desk *Desk `json:"desk,omitzero"`
	// Payment is nil where services are all free.
	Payment *Chain `json:"payment,omitzero"`
}

// Network is a verified network file. Terms are those of its latest version.
type Network struct {
	ID identity.NetworkID
	Terms
	bootstrap []peer.AddrInfo
	raw       []byte
}

type file struct {
	Versions []version `json:"versions"`
}

type version struct {
	Terms     jsontext.Value   `json:"terms"`
	Admin     identity.AgentID `json:"admin"`
	Signature []byte           `json:"signature"`
}

// Found makes the first version of a network, with founder as its admin and anchor.
func Found(terms Terms, founder ed25519.PrivateKey) (*Network, error) {
	admin := identity.AgentOf(founder)
	terms.Version, terms.Salt = 1, rand.Text()
	terms.Admins, terms.Anchors = []identity.AgentID{admin}, []identity.AgentID{admin}
	first := version{Admin: admin}
	var err error
	if first.Terms, err = json.Marshal(terms); err != nil {
		return nil, err
	}
	if err = first.Terms.Canonicalize(); err != nil {
		return nil, err
	}
	first.Signature = versionPurpose.Sign(founder, idOf(first.Terms), first.Terms)
	raw, err := json.Marshal(file{[]version{first}}, jsontext.WithIndent("  "))
	if err != nil {
		return nil, err
	}
	return Parse(append(raw, '\n'))
}

func idOf(firstTerms []byte) identity.NetworkID {
	return idPurpose.Digest(identity.NetworkID{}, firstTerms)
}

// Parse verifies a network file: each version is signed by an admin of the one before.
func Parse(raw []byte) (*Network, error) {
	var f file
	if err := json.Unmarshal(raw, &f); err != nil {
		return nil, fmt.Errorf("not a network file: %w", err)
	}
	if len(f.Versions) == 0 {
		return nil, errors.New("not a network file: it has no versions")
	}
	n := &Network{raw: raw}
	for i, v := range f.Versions {
		var terms Terms
		if err := errors.Join(v.Terms.Canonicalize(), json.Unmarshal(v.Terms, &terms)); err != nil {
			return nil, fmt.Errorf("version %d of the network file: %w", i+1, err)
		}
		if i == 0 {
			n.ID, n.Admins = idOf(v.Terms), terms.Admins
		}
		if terms.Version != i+1 || !slices.Contains(n.Admins, v.Admin) || !versionPurpose.Verify(v.Admin, n.ID, v.Terms, v.Signature) {
			return nil, fmt.Errorf("version %d of the network file is not what an admin signed; to change a setting for one node, edit its config.toml", i+1)
		}
		n.Terms = terms
	}
	if n.WorkBits < 0 || n.WorkBits > MaxWorkBits {
		return nil, fmt.Errorf("the proof of work must be 0 to %d bits", MaxWorkBits)
	}
	var err error
	if n.bootstrap, err = ParsePeers(n.Bootstrap); err != nil {
		return nil, err
	}
	return n, nil
}

// Bytes is the file as it was received.
func (n *Network) Bytes() []byte { return n.raw }

// Ticket leads a newcomer to this network.
func (n *Network) Ticket() Ticket { return Ticket{Network: n.ID, Bootstrap: n.bootstrap} }

// IsAnchor reports whether the network names the agent as a trust anchor.
func (n *Network) IsAnchor(agent identity.AgentID) bool { return slices.Contains(n.Anchors, agent) }

// ParsePeers groups multiaddrs by the peer id that each ends in, keeping their order.
func ParsePeers(addresses []string) (peers []peer.AddrInfo, err error) {
	for _, text := range addresses {
		address, err := multiaddr.NewMultiaddr(text)
		transport, id := peer.SplitAddr(address)
		if err != nil || id == "" || transport == nil {
			return nil, fmt.Errorf("%q is not a peer's address such as /dns/node.example.org/tcp/7440/p2p/12D3…", text)
		}
		if _, err := identity.NodeOfPeer(id); err != nil {
			return nil, err
		}
		at := slices.IndexFunc(peers, func(known peer.AddrInfo) bool { return known.ID == id })
		if at < 0 {
			at, peers = len(peers), append(peers, peer.AddrInfo{ID: id})
		}
		peers[at].Addrs = append(peers[at].Addrs, transport)
	}
	return peers, nil
}
