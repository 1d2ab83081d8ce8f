package task

import (
	"crypto/sha256"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"hanse/ledger/identity"
)

// goodSignatures spares a node from checking one again. The same proofs come with each answer, notice and entry of a task.
var goodSignatures, _ = lru.New[identity.Hash, struct{}](8192) // Only a size below 1 fails.

// signature is an Ed25519 signature with what it is said to cover.
type signature struct {
	key            [32]byte
	message, bytes []byte
}

func (s signature) name() identity.Hash {
	message := sha256.Sum256(s.message)
	return sha256.Sum256(slices.Concat(s.key[:], message[:], s.bytes))
}

func (s signature) remember() { goodSignatures.Add(s.name(), struct{}{}) }

func (s signature) good() bool {
	if goodSignatures.Contains(s.name()) {
		return true
	}
	good := identity.AgentID(s.key).Signed(s.message, s.bytes)
	if good {
		s.remember()
	}
	return good
}
