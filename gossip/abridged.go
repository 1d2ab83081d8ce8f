package gossip

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/ledger"
	"hanse/ledger/identity"
)

// Over half of a header follows from the parent block and from the entries. A peer that holds the parent
// is sent the rest, and puts the signed bytes together again before it checks anything.

const (
	// blockVersion is the one whose layout is known here. A header has it, the node's key, and then
	// ownFields: the position, the proof of work and the time.
	blockVersion = 1
	ownFieldsAt  = 1 + len(identity.NodeKey{})
	ownFields    = 3 * 8
	signatureAt  = ledger.HeaderSize - ed25519.SignatureSize
)

func abridge(block []byte) []byte {
	return slices.Concat([]byte{newsAbridged}, block[1:][:shortKey], block[ownFieldsAt:][:ownFields], block[signatureAt:])
}

// parentOf returns the head that a block would follow, if it is held.
func (s *Service) parentOf(at ledger.Place) (parent ledger.Head, held bool) {
	parent = s.ledger.Chain(at.Node).Head(at.Epoch())
	return parent, parent.Position.Height() > 0 && parent.Position+1 == at.Position
}

// restore returns the message with the whole block, or nil if the chain has moved on.
func (s *Service) restore(abridged []byte) ([]byte, error) {
	if len(abridged) < shortKey+ownFields+ed25519.SignatureSize {
		return nil, ledger.ErrMalformed
	}
	var start identity.NodeKey
	rest := abridged[copy(start[:shortKey], abridged):]
	own, signed := rest[:ownFields], rest[ownFields:]
	node, _ := s.complete(start)
	parent, held := s.parentOf(ledger.Place{Node: node, Position: ledger.Position(binary.BigEndian.Uint64(own))})
	if !held {
		return nil, nil
	}
	sequence := binary.BigEndian.AppendUint64(nil, parent.End.Sequence)
	entriesHash := sha256.Sum256(signed[ed25519.SignatureSize:])
	return slices.Concat([]byte{newsBlock, blockVersion}, node[:], own, parent.Hash[:], sequence, parent.End.Hash[:], entriesHash[:], signed), nil
}

// receiveAbridged blames nobody for a bad signature: the peer may hold another parent. A round then finds the fork.
func (s *Service) receiveAbridged(from peer.ID, abridged []byte) error {
	message, err := s.restore(abridged)
	if message != nil && s.receive(from, message) != nil {
		s.peers.add(from)
	}
	return err
}
