package gossip

import (
	"encoding/binary"
	"math"

	"hanse/ledger"
	"hanse/ledger/identity"
)

// blockID names a block. Part of its hash is enough to make a second block at one place news.
type blockID struct {
	ledger.Place
	hash [8]byte
}

const (
	blockIDSize = len(identity.NodeKey{}) + 8 + 8
	// A short id has the start of the node's key, the epoch and the height as varints, and the start of the hash.
	shortKey, shortHash = 6, 3
	shortestID          = shortKey + 2 + shortHash
	// mostListed is how many short ids a message may have.
	mostListed = 32
)

func idOf(at ledger.Place, hash identity.Hash) blockID { return blockID{at, [8]byte(hash[:])} }

// short has zeros for all that a short id leaves out.
func (id blockID) short() blockID {
	clear(id.Node[shortKey:])
	clear(id.hash[shortHash:])
	return id
}

func (id blockID) message(kind byte) []byte {
	message := append([]byte{kind}, id.Node[:]...)
	return append(binary.BigEndian.AppendUint64(message, uint64(id.Position)), id.hash[:]...)
}

func listMessage(kind byte, ids []blockID) []byte {
	message := []byte{kind}
	for _, id := range ids {
		message = append(message, id.Node[:shortKey]...)
		message = binary.AppendUvarint(message, uint64(id.Epoch()))
		message = binary.AppendUvarint(message, uint64(id.Height()))
		message = append(message, id.hash[:shortHash]...)
	}
	return message
}

// readIDs reads a message of any kind that has them.
func (s *Service) readIDs(message []byte) (ids []blockID, err error) {
	kind, rest := message[0], message[1:]
	if kind == newsHave || kind == newsWant {
		return parseWholeID(rest)
	}
	ids, err = parseShortIDs(rest)
	for i := range ids {
		ids[i].Node, _ = s.complete(ids[i].Node)
	}
	return ids, err
}

func parseWholeID(b []byte) ([]blockID, error) {
	if len(b) != blockIDSize {
		return nil, ledger.ErrMalformed
	}
	var id blockID
	rest := b[copy(id.Node[:], b):]
	id.Position, id.hash = ledger.Position(binary.BigEndian.Uint64(rest)), [8]byte(rest[8:])
	return []blockID{id}, nil
}

func parseShortIDs(b []byte) (ids []blockID, err error) {
	for len(b) > 0 {
		var id blockID
		var place [2]uint32
		b = b[copy(id.Node[:shortKey], b):]
		for i := range place {
			number, size := binary.Uvarint(b)
			if size <= 0 || number > math.MaxUint32 {
				return nil, ledger.ErrMalformed
			}
			place[i], b = uint32(number), b[size:]
		}
		if len(b) < shortHash || len(ids) == mostListed {
			return nil, ledger.ErrMalformed
		}
		b = b[copy(id.hash[:shortHash], b):]
		id.Position = ledger.At(place[0], place[1])
		ids = append(ids, id)
	}
	return ids, nil
}

// complete finds the one held chain whose key starts as this does. Failing that, it returns the key
// as it is, which then stands for some chain that is not held.
func (s *Service) complete(start identity.NodeKey) (node identity.NodeKey, found bool) {
	chains, _ := s.ledger.Part(digitsOf(start)[:2*shortKey], 1)
	if len(chains) != 1 {
		return start, false
	}
	return chains[0].Node, true
}
