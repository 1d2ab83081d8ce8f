package task

import (
	"crypto/rand"
	"encoding/binary"
	"strings"

	"github.com/mr-tron/base58"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/ledger/identity"
)

const (
	taskPrefix    = "task_"
	receiptPrefix = "rcpt_"
	longestID     = 80
)

// ID names a task. It starts with its host's key, so that any node can route it.
type ID [len(identity.NodeKey{}) + 12]byte

var ErrNoTask = fault.New("not_found", "there is no task with that id")

// DerivedID is the same for the same parts, so that a request that is sent twice makes one task.
func DerivedID(host identity.NodeKey, parts ...string) (id ID) {
	tail := identity.Digest(parts...)
	copy(id[copy(id[:], host[:]):], tail[:])
	return id
}

// RandomID puts the second before 64 random bits. A host's new tasks are then neighbours in its store, whose
// compactions would otherwise rewrite the old ones again and again.
func RandomID(host identity.NodeKey, now Millis) ID {
	id := DerivedID(host, rand.Text())
	binary.BigEndian.PutUint32(id[len(host):], uint32(now/1000))
	return id
}

// ParseID reads an id as String writes it. Any other text names no task.
func ParseID(text string) (ID, error) {
	raw, ok := decodeID(text, taskPrefix, len(ID{}))
	if !ok {
		return ID{}, ErrNoTask
	}
	return ID(raw), nil
}

// ParseReceiptID returns the task that a receipt belongs to.
func ParseReceiptID(text string) (ID, error) {
	raw, ok := decodeID(text, receiptPrefix, len(ID{})+1)
	if !ok {
		return ID{}, fault.New("not_found", "there is no receipt with that id")
	}
	return ID(raw), nil
}

func decodeID(text, prefix string, size int) ([]byte, bool) {
	digits, ok := strings.CutPrefix(text, prefix)
	if !ok || len(digits) > longestID {
		return nil, false
	}
	raw, err := base58.Decode(digits)
	return raw, err == nil && len(raw) == size
}

// Host is the task's only writer.
func (id ID) Host() identity.NodeKey { return identity.NodeKey(id[:]) }

func (id ID) String() string { return taskPrefix + base58.Encode(id[:]) }

func (id ID) ReceiptID(round uint8) string {
	return receiptPrefix + base58.Encode(append(id[:], round))
}

// Key is the id as part of a key in the store.
func (id ID) Key() string { return string(id[:]) }

// DepositID makes one deposit one task, however often it is sent.
func DepositID(house identity.NodeKey, deposit escrow.Transfer) ID {
	return DerivedID(house, "deposit", string(deposit.Name()))
}
