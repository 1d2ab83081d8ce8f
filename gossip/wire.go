package gossip

import (
	"encoding/binary"
	"errors"
	"slices"

	"golang.org/x/crypto/cryptobyte"

	"hanse/ledger"
	"hanse/ledger/identity"
)

// The first byte of a request in the pull protocol.
const (
	askParts  = 1
	askBlocks = 2
	askLines  = 3
	// Nodes of the first release know none of these.
	askCheckpoints = 4
	askPages       = 5
	askDisputes    = 6
	askSnapshots   = 7
)

// The first byte of one part in the answer to askParts.
const (
	partChains   = 0
	partBranches = 1
)

const (
	// maxItems is how many prefixes, ranges or agents a request may name.
	maxItems   = 256
	maxRequest = 32 << 10
	// An answer stops growing at fullAnswer, so its last item takes it to maxAnswer at most, with the framing of a compressed one.
	fullAnswer = 1 << 20
	maxAnswer  = fullAnswer + ledger.MaxPage + 1<<10
	// fewChains is the most chains that one part lists.
	fewChains = 8
	keyDigits = 2 * len(identity.NodeKey{})
)

var (
	errRequest = errors.New("the request is malformed")
	errAnswer  = errors.New("the peer's answer is malformed")
)

// span asks for the blocks of one epoch from Position to last.
type span struct {
	ledger.Place
	last ledger.Position
}

func (s span) bytes() []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(s.Node[:], uint64(s.Position)), uint64(s.last))
}

func parseSpan(s cryptobyte.String) (want span, ok bool) {
	ok = s.CopyBytes(want.Node[:]) && s.ReadUint64((*uint64)(&want.Position)) && s.ReadUint64((*uint64)(&want.last)) && s.Empty()
	return want, ok
}

func pageBytes(id ledger.PageID) []byte {
	return binary.BigEndian.AppendUint16(slices.Concat(id.Node[:], id.Block[:]), id.Index)
}

// appendItem adds one item of a request or an answer: its length in four bytes, then itself.
func appendItem(b, item []byte) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(len(item))), item...)
}

func splitItems(s cryptobyte.String) (items [][]byte, ok bool) {
	for !s.Empty() {
		var length uint32
		var item []byte
		if !s.ReadUint32(&length) || !s.ReadBytes(&item, int(length)) {
			return nil, false
		}
		items = append(items, item)
	}
	return items, true
}

// answers has, for each kind of request, the function that appends the answer to one of its items.
var answers = map[byte]func(l *ledger.Ledger, answer, item []byte) ([]byte, error){
	askParts: appendPart, askBlocks: appendBlocks, askLines: appendLine,
	askCheckpoints: appendCheckpoint, askPages: appendPage, askDisputes: appendDisputes, askSnapshots: appendSnapshotName,
}

// Answer serves one request of the pull protocol.
func Answer(l *ledger.Ledger, request []byte) (answer []byte, err error) {
	if len(request) == 0 || len(request) > maxRequest {
		return nil, errRequest
	}
	items, ok := splitItems(request[1:])
	serve := answers[request[0]]
	if !ok || len(items) > maxItems || serve == nil {
		return nil, errRequest
	}
	for i := 0; i < len(items) && len(answer) < fullAnswer && err == nil; i++ {
		answer, err = serve(l, answer, items[i])
	}
	return answer, err
}

func appendPart(l *ledger.Ledger, answer, digits []byte) ([]byte, error) {
	if len(digits) > keyDigits || slices.ContainsFunc(digits, func(digit byte) bool { return digit >= ledger.Fanout }) {
		return nil, errRequest
	}
	chains, branches := l.Part(digits, fewChains)
	part := []byte{partChains}
	for _, digest := range branches {
		part = append(part, digest[:]...)
		part[0] = partBranches
	}
	for _, chain := range chains {
		part = append(binary.BigEndian.AppendUint16(append(part, chain.Node[:]...), uint16(len(chain.Proof))), chain.Proof...)
		part = binary.BigEndian.AppendUint16(part, uint16(len(chain.Heads)))
		for _, head := range chain.Heads {
			part = append(binary.BigEndian.AppendUint64(part, uint64(head.Position)), head.Hash[:]...)
		}
	}
	return appendItem(answer, part), nil
}

// parsePart reads what appendPart wrote. The chains have only a node, an unverified proof, and heads
// with a position and a hash.
func parsePart(s cryptobyte.String) (chains []ledger.Chain, branches []ledger.Digest, err error) {
	var kind uint8
	switch {
	case !s.ReadUint8(&kind):
		return nil, nil, errAnswer
	case kind == partBranches && len(s) == ledger.Fanout*len(ledger.Digest{}):
		for digest := range slices.Chunk(s, len(ledger.Digest{})) {
			branches = append(branches, ledger.Digest(digest))
		}
		return nil, branches, nil
	case kind != partChains:
		return nil, nil, errAnswer
	}
	for !s.Empty() {
		var chain ledger.Chain
		var count uint16
		if len(chains) == fewChains || !s.CopyBytes(chain.Node[:]) || !s.ReadUint16LengthPrefixed((*cryptobyte.String)(&chain.Proof)) ||
			!s.ReadUint16(&count) || count > ledger.MaxEpochs {
			return nil, nil, errAnswer
		}
		for range count {
			var head ledger.Head
			if !s.ReadUint64((*uint64)(&head.Position)) || !s.CopyBytes(head.Hash[:]) || head.Position.Height() == 0 {
				return nil, nil, errAnswer
			}
			chain.Heads = append(chain.Heads, head)
		}
		chains = append(chains, chain)
	}
	return chains, nil, nil
}

func appendBlocks(l *ledger.Ledger, answer, item []byte) ([]byte, error) {
	want, ok := parseSpan(item)
	if !ok {
		return nil, errRequest
	}
	blocks, err := l.Blocks(want.Place, want.last, fullAnswer-len(answer))
	for _, block := range blocks {
		answer = appendItem(answer, block)
	}
	return answer, err
}

func appendLine(l *ledger.Ledger, answer, agent []byte) ([]byte, error) {
	if len(agent) != len(identity.AgentID{}) {
		return nil, errRequest
	}
	standing, err := l.Standing(identity.AgentID(agent))
	if standing.Known() {
		answer = appendItem(answer, standing.Line.Bytes())
	}
	return answer, err
}

func appendCheckpoint(l *ledger.Ledger, answer, node []byte) ([]byte, error) {
	if len(node) != len(identity.NodeKey{}) {
		return nil, errRequest
	}
	block, err := l.CheckpointBlock(identity.NodeKey(node))
	return appendItem(answer, block), err
}

func appendSnapshotName(l *ledger.Ledger, answer, node []byte) ([]byte, error) {
	if len(node) != len(identity.NodeKey{}) {
		return nil, errRequest
	}
	chain := l.Chain(identity.NodeKey(node))
	if len(chain.Heads) == 0 || chain.Pruned != 0 {
		return appendItem(answer, nil), nil
	}
	name := chain.Snapshot.Name()
	return appendItem(answer, name[:]), nil
}

func appendPage(l *ledger.Ledger, answer, item []byte) ([]byte, error) {
	var id ledger.PageID
	s := cryptobyte.String(item)
	if !s.CopyBytes(id.Node[:]) || !s.CopyBytes(id.Block[:]) || !s.ReadUint16(&id.Index) || !s.Empty() {
		return nil, errRequest
	}
	page, err := l.Page(id)
	return appendItem(answer, page), err
}

func appendDisputes(l *ledger.Ledger, answer, _ []byte) ([]byte, error) {
	for _, at := range l.Disputed(maxItems) {
		answer = appendItem(answer, span{at, at.Position}.bytes())
	}
	return answer, nil
}
