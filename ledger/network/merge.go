package network

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"

	"hanse/ledger/identity"
)

var (
	// ErrOlder refuses a file that the held one has overtaken.
	ErrOlder = errors.New("that network file is older than the one that this node holds")
	// ErrOtherNetwork refuses a file with another id.
	ErrOtherNetwork = errors.New("that is the file of another network")
)

// Head names the latest version.
func (n *Network) Head() Head { return n.versions[len(n.versions)-1].head }

// Holds reports whether a version is in this file. Version 0 is that of a node with no file yet.
func (n *Network) Holds(h Head) bool {
	return h.Version == 0 || int64(h.Version) <= int64(n.Version) && n.versions[h.Version-1].head == h
}

// After returns what Merge needs at a node with that head: the later versions, or all if the two have parted.
func (n *Network) After(h Head) ([]byte, error) {
	if h.Version == 0 || !n.Holds(h) {
		return n.raw, nil
	}
	return encode(n.versions[h.Version:])
}

// Merge verifies a file, or the end of one, and returns the file to hold from now on.
func (n *Network) Merge(raw []byte) (*Network, error) {
	news, err := decode(raw)
	if err != nil {
		return nil, err
	}
	for i := range news {
		if err := news[i].read(n.ID); err != nil {
			return nil, fmt.Errorf("not a network file: %w", err)
		}
	}
	last := news[len(news)-1].head
	for len(news) > 0 && n.Holds(news[0].head) && news[0].head.Version > 0 {
		news = news[1:]
	}
	switch {
	case len(news) == 0 && last == n.Head():
		return n, nil
	case len(news) == 0:
		return nil, ErrOlder
	case news[0].head.Version <= 1:
		return nil, ErrOtherNetwork
	}
	// The first signature is checked before anything that costs as much as the file is long.
	first, shared := news[0], int(news[0].head.Version-1)
	if !n.Holds(Head{first.head.Version - 1, first.step.Previous}) || !slices.Contains(slices.Concat(n.Admins, n.formerAdmins), first.Admin) ||
		!versionPurpose.Verify(first.Admin, n.ID, first.Change, first.Signature) {
		return nil, errUnsigned(shared + 1)
	}
	next, err := build(n.founding, slices.Concat(n.versions[:shared], news), shared)
	if err != nil || shared == n.Version {
		return next, err
	}
	return next.ifPreferred(n, shared)
}

// ifPreferred settles two lines of versions that part after a shared start, as when two admins sign at once.
// Length alone would let a removed admin write a longer past in which it stayed.
func (n *Network) ifPreferred(held *Network, shared int) (*Network, error) {
	own, other := n.Head().Hash, held.Head().Hash
	switch {
	case held.ousts(n.versions[shared:]):
		return nil, errors.New("that network file was signed by an admin who has since been removed")
	case n.ousts(held.versions[shared:]), cmp.Or(cmp.Compare(n.Version, held.Version), bytes.Compare(other[:], own[:])) > 0:
		return n, nil
	}
	return nil, ErrOlder
}

func (n *Network) ousts(line []version) bool {
	return slices.ContainsFunc(line, func(v version) bool { return slices.Contains(n.formerAdmins, v.Admin) })
}

// Redo signs again those of an admin's changes in an earlier file that lost to this one, so that none
// is dropped unseen. The error names those that no longer apply.
func (n *Network) Redo(earlier *Network, admin ed25519.PrivateKey) (_ *Network, lost error) {
	self, winner := identity.AgentOf(admin), n
	for _, v := range earlier.versions {
		if v.Admin != self || winner.Holds(v.head) {
			continue
		}
		next, err := n.sign(v.step.Change, admin, v.step.Time)
		if !slices.Contains(n.Admins, self) {
			err = ErrNotAdmin
		}
		if err != nil {
			lost = errors.Join(lost, fmt.Errorf("what was version %d: %w", v.head.Version, err))
			continue
		}
		n = next
	}
	return n, lost
}
