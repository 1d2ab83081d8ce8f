package network

import (
	"cmp"
	"crypto/ed25519"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"hanse/ledger/identity"
)

// The longest that each list may grow.
const (
	MaxBootstrap = 128
	MaxAdmins    = 64
	MaxAnchors   = 1024
	MaxHouses    = 64
	MaxMembers   = 4096
	MaxBlocked   = 10_000
)

// Lists is what a Change adds or removes. A bootstrap node may be removed by its peer id alone.
type Lists struct {
	Admins    []identity.AgentID `json:"admins,omitempty"`
	Anchors   []identity.AgentID `json:"anchors,omitempty"`
	Bootstrap []string           `json:"bootstrap,omitempty"`
	Houses    []identity.NodeKey `json:"houses,omitempty"`
	Members   []identity.NodeKey `json:"members,omitempty"`
	Blocked   []Party            `json:"blocked,omitempty"`
}

func (t Terms) lists() Lists {
	return Lists{t.Admins, t.Anchors, t.Bootstrap, t.Houses, t.Members, t.Blocked}
}

// Change is the difference between two versions. Removals come first.
type Change struct {
	Add    Lists `json:"add,omitzero"`
	Remove Lists `json:"remove,omitzero"`
	// Desk and Payment replace the network's. An empty one removes it.
	Desk    *Desk  `json:"desk,omitzero"`
	Payment *Chain `json:"payment,omitzero"`
	// ShortEntries turns them on or off.
	ShortEntries *bool `json:"short_entries,omitzero"`
}

// step is a Change as it is signed.
type step struct {
	Version  uint32        `json:"version"`
	Previous identity.Hash `json:"previous"`
	Time     time.Time     `json:"time"`
	Change
}

// ErrNotAdmin refuses a change by any other key.
var ErrNotAdmin = errors.New("only an admin can change the network; `hanse network show` lists them")

// Amend signs the next version. A change that changes nothing returns n.
func (n *Network) Amend(change Change, admin ed25519.PrivateKey, now time.Time) (*Network, error) {
	self, gone := identity.AgentOf(admin), change.Remove
	if !slices.Contains(n.Admins, self) {
		return nil, ErrNotAdmin
	}
	if slices.Contains(gone.Admins, self) {
		return nil, errors.New("an admin cannot remove itself: have another do it, which proves that a working key remains")
	}
	// A mistyped removal must not pass for a success.
	err := cmp.Or(absent("an admin", n.Admins, gone.Admins), absent("an anchor", n.Anchors, gone.Anchors), absent("a house", n.Houses, gone.Houses),
		absent("a member", n.Members, gone.Members), absent("blocked by the network", n.Blocked, gone.Blocked))
	for _, address := range gone.Bootstrap {
		if !slices.ContainsFunc(n.Bootstrap, namedBy(address)) {
			err = fmt.Errorf("%.200s is not a bootstrap address or node", address)
		}
	}
	if err != nil {
		return nil, err
	}
	return n.sign(change, admin, now)
}

func absent[T comparable](role string, list, removed []T) error {
	for _, item := range removed {
		if !slices.Contains(list, item) {
			return fmt.Errorf("%v is not %s", item, role)
		}
	}
	return nil
}

func (n *Network) sign(change Change, admin ed25519.PrivateKey, at time.Time) (*Network, error) {
	head := n.Head()
	v := version{Admin: identity.AgentOf(admin)}
	var err error
	if v.Change, err = json.Marshal(step{head.Version + 1, head.Hash, at.UTC().Truncate(time.Second), change}); err != nil {
		return nil, err
	}
	if err := v.read(n.ID); err != nil {
		return nil, err
	}
	v.Signature = versionPurpose.Sign(admin, n.ID, v.Change)
	next, err := build(n.founding, append(slices.Clip(n.versions), v), n.Version)
	if err != nil {
		return nil, err
	}
	if len(next.Bootstrap) == 0 {
		return nil, errors.New("that would leave the network without a bootstrap node; add another first, or in the same update")
	}
	same := next.Terms
	same.Version = n.Version
	if reflect.DeepEqual(same, n.Terms) {
		return n, nil
	}
	return next, nil
}

// apply changes a Network that is still being built.
func (n *Network) apply(c Change) error {
	added, err := ParsePeers(c.Add.Bootstrap[:min(len(c.Add.Bootstrap), MaxBootstrap+1)])
	if err != nil {
		return err
	}
	if !n.Closed && len(c.Add.Members) > 0 {
		return errors.New("this network is open, so it has no list of members: its ticket is enough to join")
	}
	if n.Closed {
		c.Add.Members = slices.Concat(c.Add.Members, c.Add.Houses)
		for _, info := range added {
			node, _ := identity.NodeOfPeer(info.ID) // ParsePeers has checked it.
			c.Add.Members = append(c.Add.Members, node)
		}
	}
	for _, member := range c.Remove.Members {
		n.Bootstrap = slices.DeleteFunc(n.Bootstrap, namedBy(member.String()))
	}
	for _, address := range c.Remove.Bootstrap {
		n.Bootstrap = slices.DeleteFunc(n.Bootstrap, namedBy(address))
	}
	err = cmp.Or(
		edit(&n.Admins, c.Remove.Admins, c.Add.Admins, MaxAdmins, "admins"),
		edit(&n.Anchors, c.Remove.Anchors, c.Add.Anchors, MaxAnchors, "anchors"),
		edit(&n.Bootstrap, nil, c.Add.Bootstrap, MaxBootstrap, "bootstrap addresses"),
		edit(&n.Houses, slices.Concat(c.Remove.Houses, c.Remove.Members), c.Add.Houses, MaxHouses, "houses"),
		edit(&n.Members, c.Remove.Members, c.Add.Members, MaxMembers, "members"),
		edit(&n.Blocked, c.Remove.Blocked, c.Add.Blocked, MaxBlocked, "blocked agents, nodes and wallets"),
	)
	n.formerAdmins = without(append(n.formerAdmins, c.Remove.Admins...), c.Add.Admins)
	n.Removed = without(append(n.Removed, c.Remove.Members...), c.Add.Members)
	if c.ShortEntries != nil {
		n.ShortEntries = *c.ShortEntries
	}
	replace(&n.Desk, c.Desk)
	replace(&n.Payment, c.Payment)
	return err
}

func namedBy(addressOrPeer string) func(address string) bool {
	return func(address string) bool {
		return address == addressOrPeer || strings.HasSuffix(address, "/p2p/"+addressOrPeer)
	}
}

func without[T comparable](list, removed []T) []T {
	if len(removed) == 0 {
		return list
	}
	return slices.DeleteFunc(list, func(item T) bool { return slices.Contains(removed, item) })
}

func edit[T comparable](list *[]T, removed, added []T, limit int, name string) error {
	*list = without(*list, removed)
	for _, item := range added {
		if slices.Contains(*list, item) {
			continue
		}
		if len(*list) == limit {
			return fmt.Errorf("a network has at most %d %s", limit, name)
		}
		*list = append(*list, item)
	}
	return nil
}

func replace[T comparable](current **T, next *T) {
	var empty T
	switch {
	case next == nil:
	case *next == empty:
		*current = nil
	default:
		*current = next
	}
}

// Update is one version after the first, for people to read.
type Update struct {
	Version uint32           `json:"version"`
	Time    time.Time        `json:"time"`
	Admin   identity.AgentID `json:"admin"`
	Change
}

// Updates lists every change since the founding, oldest first.
func (n *Network) Updates() []Update {
	updates := make([]Update, 0, n.Version-1)
	for _, v := range n.versions[1:] {
		updates = append(updates, Update{v.step.Version, v.step.Time, v.Admin, v.step.Change})
	}
	return updates
}
