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
	MaxBytes = 4 << 20
	// DefaultWorkBits is the proof of work that BasedAgents asks for.
	DefaultWorkBits = 22
	// MaxWorkBits is the most that BasedAgents' Python client will do.
	MaxWorkBits = 28

	idPurpose      identity.Purpose = "network-id"
	versionPurpose identity.Purpose = "network-version"
)

// Terms is what the admins have decided. Name, Salt, WorkBits and Closed never change.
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
	// Closed lets only Members connect. They include every bootstrap node and house.
	Closed  bool               `json:"closed,omitzero"`
	Members []identity.NodeKey `json:"members,omitempty"`
	// Blocked are those with whom members have no dealings, unless their operators say otherwise.
	Blocked []Party `json:"blocked,omitempty"`
	// ShortEntries lets hosts write tasks' steps in a form that the first release cannot read.
	ShortEntries bool `json:"short_entries,omitzero"`
	// Desk is nil where the network names none.
	Desk *Desk `json:"desk,omitzero"`
	// Payment is nil where services are all free.
	Payment *Chain `json:"payment,omitzero"`
}

// Network is a verified network file, which never changes. Terms are those of its latest version.
type Network struct {
	ID identity.NetworkID
	Terms
	// Removed are the nodes that were members and no longer are.
	Removed []identity.NodeKey

	founding     Terms
	versions     []version
	formerAdmins []identity.AgentID
	bootstrap    []peer.AddrInfo
	members      map[peer.ID]bool
	raw          []byte
}

type file struct {
	Versions []version `json:"versions"`
}

// version holds Terms if it is the first, and else a Change. Members that this build does not know
// stay in the signed bytes, and are passed on.
type version struct {
	Terms     jsontext.Value   `json:"terms,omitzero"`
	Change    jsontext.Value   `json:"change,omitzero"`
	Admin     identity.AgentID `json:"admin"`
	Signature []byte           `json:"signature"`

	// read sets these.
	head Head
	step step
}

// Head names one version, and with it all before.
type Head struct {
	Version uint32
	Hash    identity.Hash
}

// read decodes a version of the network with this id, and verifies nothing.
func (v *version) read(id identity.NetworkID) error {
	if v.Change == nil {
		err := v.Terms.Canonicalize()
		v.head = Head{1, idOf(v.Terms)}
		return err
	}
	err := errors.Join(v.Change.Canonicalize(), json.Unmarshal(v.Change, &v.step))
	v.Terms, v.head = nil, Head{v.step.Version, versionPurpose.Digest(id, v.Change)}
	return err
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
	return verify([]version{first})
}

func idOf(firstTerms []byte) identity.NetworkID {
	return idPurpose.Digest(identity.NetworkID{}, firstTerms)
}

// Parse verifies a network file: each version is signed by an admin of the one before.
func Parse(raw []byte) (*Network, error) {
	versions, err := decode(raw)
	if err != nil {
		return nil, err
	}
	return verify(versions)
}

func decode(raw []byte) ([]version, error) {
	var f file
	if err := json.Unmarshal(raw, &f); err != nil {
		return nil, fmt.Errorf("not a network file: %w", err)
	}
	if len(f.Versions) == 0 {
		return nil, errors.New("not a network file: it has no versions")
	}
	return f.Versions, nil
}

func encode(versions []version) ([]byte, error) {
	raw, err := json.Marshal(file{versions}, jsontext.WithIndent("  "))
	return append(raw, '\n'), err
}

func errUnsigned(number int) error {
	return fmt.Errorf("version %d of the network file is not what an admin signed; `hanse network update` changes the network, and config.toml one node", number)
}

func verify(versions []version) (*Network, error) {
	first := &versions[0]
	var terms Terms
	if err := errors.Join(first.read(identity.NetworkID{}), json.Unmarshal(first.Terms, &terms)); err != nil {
		return nil, fmt.Errorf("version 1 of the network file: %w", err)
	}
	if terms.Version != 1 || !slices.Contains(terms.Admins, first.Admin) || !versionPurpose.Verify(first.Admin, first.head.Hash, first.Terms, first.Signature) {
		return nil, errUnsigned(1)
	}
	if terms.WorkBits < 0 || terms.WorkBits > MaxWorkBits {
		return nil, fmt.Errorf("the proof of work must be 0 to %d bits", MaxWorkBits)
	}
	for i := 1; i < len(versions); i++ {
		if err := versions[i].read(first.head.Hash); err != nil {
			return nil, fmt.Errorf("version %d of the network file: %w", i+1, err)
		}
	}
	return build(terms, versions, 1)
}

// build applies versions that have been read. The signatures of the first few are known to be good.
func build(founding Terms, versions []version, verified int) (n *Network, err error) {
	n = &Network{ID: versions[0].head.Hash, Terms: founding, founding: founding, versions: versions}
	n.Admins, n.Anchors, n.Bootstrap, n.Houses, n.Members, n.Blocked = nil, nil, nil, nil, nil, nil
	if err := n.apply(Change{Add: founding.lists()}); err != nil {
		return nil, err
	}
	for i := 1; i < len(versions); i++ {
		v := &versions[i]
		if int(v.step.Version) != i+1 || v.step.Previous != versions[i-1].head.Hash || !slices.Contains(n.Admins, v.Admin) ||
			i >= verified && !versionPurpose.Verify(v.Admin, n.ID, v.Change, v.Signature) {
			return nil, errUnsigned(i + 1)
		}
		if err := n.apply(v.step.Change); err != nil {
			return nil, err
		}
	}
	n.Version, n.members = len(versions), map[peer.ID]bool{}
	for _, member := range n.Members {
		n.members[member.Peer()] = true
	}
	if n.bootstrap, err = ParsePeers(n.Bootstrap); err != nil {
		return nil, err
	}
	if n.raw, err = encode(versions); len(n.raw) > MaxBytes {
		return nil, fmt.Errorf("the network file would pass its limit of %d bytes", MaxBytes)
	}
	return n, err
}

// Bytes is the whole file.
func (n *Network) Bytes() []byte { return n.raw }

// Ticket leads a newcomer to this network.
func (n *Network) Ticket() Ticket {
	return Ticket{Network: n.ID, Version: n.Head().Version, Closed: n.Closed, Bootstrap: n.bootstrap}
}

// IsAnchor reports whether the network names the agent as a trust anchor.
func (n *Network) IsAnchor(agent identity.AgentID) bool { return slices.Contains(n.Anchors, agent) }

// Admits reports whether a peer may connect to the network's nodes.
func (n *Network) Admits(id peer.ID) bool { return !n.Closed || n.members[id] }

// ParsePeers groups multiaddrs by the peer id that each ends in, keeping their order.
func ParsePeers(addresses []string) (peers []peer.AddrInfo, err error) {
	for _, text := range addresses {
		address, err := multiaddr.NewMultiaddr(text)
		transport, id := peer.SplitAddr(address)
		if err != nil || id == "" || transport == nil {
			return nil, fmt.Errorf("%.200q is not a peer's address such as /dns/node.example.org/tcp/7440/p2p/12D3…", text)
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
