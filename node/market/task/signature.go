package task

import (
	"crypto/sha256"
	"slices"
	"sync"

	"hanse/ledger"
	"hanse/ledger/identity"
)

// goodSignatures spares a node from checking one again. The same proofs come with each answer, notice and entry of a task.
var goodSignatures recentNames

// recentNames holds at least the last ledger.MaxQueue names. With fewer, a node whose entries wait for their blocks
// would check each one again, and so fall further behind. Its maps hold no pointers for the garbage collector to follow.
type recentNames struct {
	mu           sync.Mutex
	newer, older map[identity.Hash]struct{}
}

func (r *recentNames) add(name identity.Hash) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.newer == nil || len(r.newer) == ledger.MaxQueue {
		r.newer, r.older = map[identity.Hash]struct{}{}, r.newer
	}
	r.newer[name] = struct{}{}
}

func (r *recentNames) has(name identity.Hash) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, inNewer := r.newer[name]
	_, inOlder := r.older[name]
	return inNewer || inOlder
}

// signature is an Ed25519 signature with what it is said to cover.
type signature struct {
	key            [32]byte
	message, bytes []byte
}

func (s signature) name() identity.Hash {
	message := sha256.Sum256(s.message)
	return sha256.Sum256(slices.Concat(s.key[:], message[:], s.bytes))
}

func (s signature) remember() { goodSignatures.add(s.name()) }

func (s signature) good() bool {
	if goodSignatures.has(s.name()) {
		return true
	}
	good := identity.AgentID(s.key).Signed(s.message, s.bytes)
	if good {
		s.remember()
	}
	return good
}
