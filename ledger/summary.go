package ledger

import (
	"crypto/sha256"

	"hanse/ledger/identity"
)

// Fanout is how many branches a part of the summary has: one for each next hex digit of a node's key.
const Fanout = 16

// Digest stands for the heads and forks of all chains whose keys start with some hex digits. It is
// zero for no chain, so two nodes find their differences by descending where digests differ.
type Digest [16]byte

// Digit returns the hex digit of a node's key at a depth.
func Digit(node identity.NodeKey, depth int) byte { return node[depth/2] >> (4 - 4*(depth%2)) & 0xf }

// Digest covers what two nodes must agree on: any proof of the same fork is as good as another.
func (c Chain) Digest() Digest {
	b := append(append([]byte{0}, c.Node[:]...), number(uint64(c.Fork))...)
	for _, head := range c.Heads {
		b = append(append(b, number(uint64(head.Position))...), head.Hash[:]...)
	}
	sum := sha256.Sum256(b)
	return Digest(sum[:])
}

// branch is a trie. With one chain it is a leaf, and has that chain's digest.
type branch struct {
	count    int
	node     identity.NodeKey
	digest   Digest
	children *[Fanout]branch
}

// set adds or replaces a chain, or removes one of no bytes.
func (b *branch) set(chain Chain, depth int) {
	switch {
	case b.children != nil:
	case b.count == 0 || b.node == chain.Node:
		*b = (branch{})
		if chain.Bytes > 0 {
			*b = branch{count: 1, node: chain.Node, digest: chain.Digest()}
		}
		return
	default:
		children := new([Fanout]branch)
		children[Digit(b.node, depth)] = *b
		b.children = children
	}
	b.children[Digit(chain.Node, depth)].set(chain, depth+1)
	digests := append(make([]byte, 0, 1+Fanout*len(Digest{})), 1)
	var last branch
	b.count = 0
	for _, child := range b.children {
		digests = append(digests, child.digest[:]...)
		if child.count > 0 {
			b.count, last = b.count+child.count, child
		}
	}
	sum := sha256.Sum256(digests)
	b.digest = Digest(sum[:])
	if b.count == 1 {
		*b = last
	}
}

func (b *branch) at(digits []byte) *branch {
	for depth, digit := range digits {
		switch {
		case b.children != nil:
			b = &b.children[digit]
		case Digit(b.node, depth) != digit:
			return &branch{}
		}
	}
	return b
}

func (b *branch) each(visit func(identity.NodeKey)) {
	if b.count == 1 {
		visit(b.node)
	}
	for i := 0; b.children != nil && i < Fanout; i++ {
		b.children[i].each(visit)
	}
}

// Digest returns the digest under a prefix of at most 64 hex digits.
func (l *Ledger) Digest(digits []byte) Digest {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.summary.at(digits).digest
}

// Part returns what lies under a prefix: the chains if there are at most few, which must be 1 or
// more, and else the digests of its branches.
func (l *Ledger) Part(digits []byte, few int) (chains []Chain, branches []Digest) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	b := l.summary.at(digits)
	if b.count <= few {
		b.each(func(node identity.NodeKey) { chains = append(chains, l.chains[node]) })
		return chains, nil
	}
	for _, child := range b.children {
		branches = append(branches, child.digest)
	}
	return nil, branches
}
