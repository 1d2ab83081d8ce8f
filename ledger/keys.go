package ledger

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/crypto/cryptobyte"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

// The ledger's keys. Every index row comes from one block and is never merged with another chain's.
// Readers skip the rows whose block is not held, so that what they see is a function of the held
// blocks, whatever order those came in.
const (
	chainPrefix      = "ledger/chain/"   // node: Chain
	blockPrefix      = "ledger/block/"   // place: verdicts and the block
	pagePrefix       = "ledger/page/"    // node, hash of the checkpoint's block, index: verdicts and the page
	keptVoidedPrefix = "ledger/voided/"  // place, index: verdict and entry, of a snapshot that a fork has voided
	linePrefix       = "ledger/line/"    // agent, rank, place: time and line
	factPrefix       = "ledger/fact/"    // agent, type, node, position and index falling: entry
	epochsPrefix     = "ledger/epochs/"  // node, position and index falling: body
	capabilityPrefix = "ledger/able/"    // term, agent, node
	namePrefix       = "ledger/name/"    // term, agent, node
	trustedPrefix    = "ledger/trusted/" // node
	queuePrefix      = "ledger/queue/"   // sequence: an entry of ours that no block holds yet
	witnessPrefix    = "ledger/witness/" // why, agent: a line to carry on our chain
	stagedKey        = "ledger/staged"   // the Tip after the queue
	authorKey        = "ledger/author"   // author
	indexingKey      = "ledger/indexing" // the blocks whose index rows may be partly written
	droppingKey      = "ledger/dropping" // the node whose blocks may be partly deleted, and the last of those

	placeSize = len(identity.NodeKey{}) + 8
)

func number(n uint64) string { return string(binary.BigEndian.AppendUint64(nil, n)) }

func (p Place) key() string { return string(p.Node[:]) + number(uint64(p.Position)) }

// placeAtEnd reads the Place.key that ends key.
func placeAtEnd(key string) Place {
	b := []byte(key[len(key)-placeSize:])
	return Place{identity.NodeKey(b), Position(binary.BigEndian.Uint64(b[placeSize-8:]))}
}

// falling sorts later entries first.
func falling(p Position, index int) string {
	return string(binary.BigEndian.AppendUint16([]byte(number(^uint64(p))), ^uint16(index)))
}

// fallingAtEnd reads the position from the falling that ends key.
func fallingAtEnd(key string) Position {
	return Position(^binary.BigEndian.Uint64([]byte(key[len(key)-10:])))
}

func facts(agent identity.AgentID, t Type, node identity.NodeKey) string {
	return factPrefix + string(agent[:]) + string([]byte{byte(t)}) + string(node[:])
}

// lineRows sorts an agent's lines with the winner of Line.Compare first.
func (r Rules) lineRows(line identity.Line) string {
	id := line.Last().ID(r.Network)
	return linePrefix + string(line.Last().Agent[:]) + string([]byte{^byte(len(line))}) + string(id[:])
}

func term(text string) string {
	digest := sha256.Sum256([]byte(strings.ToLower(text)))
	return string(digest[:12])
}

// row is a write to the store; a nil value deletes.
type row struct {
	key   string
	value []byte
}

// weight overestimates what the row takes on disk and in a commit.
func (r row) weight() int { return len(r.key) + len(r.value) + 100 }

func weigh(rows []row) (weight int) {
	for _, r := range rows {
		weight += r.weight()
	}
	return weight
}

func deletions(rows []row) (deleting []row) {
	for _, r := range rows {
		deleting = append(deleting, row{key: r.key})
	}
	return deleting
}

func (b *Block) row() row { return row{blockPrefix + b.key(), joinStored(b.verdicts, b.raw)} }

func joinStored(verdicts []verdict, raw []byte) []byte {
	return slices.Concat(binary.BigEndian.AppendUint16(nil, uint16(len(verdicts))), verdicts, raw)
}

// splitStored undoes joinStored.
func splitStored(value cryptobyte.String) (verdicts []verdict, raw []byte) {
	value.ReadUint16LengthPrefixed((*cryptobyte.String)(&verdicts))
	return verdicts, value
}

// parseStored reads a block that was verified before it was stored. It leaves out Hash and End.
func parseStored(value []byte) (*Block, error) {
	b := &Block{}
	b.verdicts, b.raw = splitStored(value)
	var err error
	if b.Header, err = ParseHeader(b.raw); err == nil {
		b.Entries, err = parseEntries(b.raw[HeaderSize:])
	}
	if err != nil || len(b.Entries) != len(b.verdicts) {
		return nil, errors.New("a stored block is damaged: run `hanse ledger verify`")
	}
	return b, nil
}

// readSize is how many bytes of blocks are read from the store at a time.
const readSize = 1 << 20

// readStored copies out consecutive stored blocks from first to last, until they fill limit bytes.
// Verdicts do not count: a peer takes a span that ends before its answer is full for one that has no more blocks.
func readStored(r store.Reader, first Place, last Position, limit int) (values [][]byte, err error) {
	err = r.Scan(blockPrefix+string(first.Node[:]), blockPrefix+first.key(), func(key string, value []byte) error {
		if placeAtEnd(key).Position > last {
			return store.Stop
		}
		values = append(values, bytes.Clone(value))
		_, raw := splitStored(value)
		limit -= len(raw)
		if limit <= 0 {
			return store.Stop
		}
		return nil
	})
	return values, err
}

// eachStored visits a node's stored blocks from first to last. visit may use the store.
func (l *Ledger) eachStored(first Place, last Position, visit func(*Block) error) error {
	for first.Position <= last {
		values, err := readStored(l.store, first, last, readSize)
		if err != nil || len(values) == 0 {
			return err
		}
		for _, value := range values {
			b, err := parseStored(value)
			if err != nil {
				return fmt.Errorf("at or after %s: %w", first, err)
			}
			if err := visit(b); err != nil || b.Position == last {
				return err
			}
			first.Position = b.Position + 1
		}
	}
	return nil
}

// index is what a block adds to the indexes.
type index struct {
	rows []row
	// agents are those whose standing, profile or wallet the block may change.
	agents []identity.AgentID
	lines  []identity.Line
	epochs bool
	types  typeSet
}

func (r Rules) index(b *Block) (x index) {
	for i := range b.Entries {
		r.indexEntry(&x, b.checked(i))
	}
	return x
}

func (r Rules) indexEntry(x *index, e checked) {
	x.types |= setOf(e.Type)
	if e.verdict != passed || e.Type > TypeEpochs {
		return
	}
	node, order := e.At.Node, falling(e.At.Position, e.Index)
	if e.Type == TypeEpochs {
		x.rows, x.epochs = append(x.rows, row{epochsPrefix + string(node[:]) + order, e.Body}), true
		return
	}
	line, change, _ := ReadChange(e.Entry) // It has passed its check.
	x.agents = append(x.agents, e.Agent)
	if line != nil {
		value := append([]byte(number(uint64(e.Time.UnixMilli()))), line.Bytes()...)
		x.rows, x.lines = append(x.rows, row{r.lineRows(line) + e.At.key(), value}), append(x.lines, line)
	}
	if e.Type != TypeWitness {
		x.rows = append(x.rows, row{facts(e.Agent, e.Type, node) + order, e.Entry.append(nil)})
	}
	if change.Profile != nil {
		who := string(e.Agent[:]) + string(node[:])
		x.rows = append(x.rows, row{namePrefix + term(change.Profile.Name) + who, []byte{}})
		for _, capability := range change.Profile.Capabilities {
			x.rows = append(x.rows, row{capabilityPrefix + term(unversioned(capability)) + who, []byte{}})
		}
	}
}

// commitWeight keeps an update within what the store commits at once.
const commitWeight = 900 << 10

// write stores rows in order, in as few updates as hold them.
func (l *Ledger) write(rows []row) error {
	for len(rows) > 0 {
		count, weight := 1, rows[0].weight()
		for ; count < len(rows) && weight+rows[count].weight() <= commitWeight; count++ {
			weight += rows[count].weight()
		}
		err := l.store.Update(func(tx *store.Tx) error {
			for _, r := range rows[:count] {
				if r.value == nil {
					tx.Delete(r.key)
				} else {
					tx.Set(r.key, r.value)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		rows = rows[count:]
	}
	return nil
}

// stopIsNil lets a visitor end a walk with store.Stop.
func stopIsNil(err error) error {
	if errors.Is(err, store.Stop) {
		return nil
	}
	return err
}
