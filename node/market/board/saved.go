package board

import (
	"errors"
	"io"
	"math"
	"slices"

	"github.com/fxamacker/cbor/v2"

	"hanse/ledger/identity"
	"hanse/node/market/task"
)

// savedCard is all that Put needs.
type savedCard struct {
	Task       cbor.RawMessage `cbor:"1,keyasint"`
	Brief      []byte          `cbor:"2,keyasint,omitzero"`
	Signatures task.Signatures `cbor:"3,keyasint,omitzero"`
}

// Len counts the tasks, escrowed calls too.
func (b *Board) Len() int {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return len(b.slots)
}

// Save writes every task, oldest first.
func (b *Board) Save(out *cbor.Encoder) error {
	for _, c := range slices.Backward(b.newest(math.MaxInt, func(*card) bool { return true })) {
		if err := out.Encode(savedCard{c.task, c.text.raw, c.signatures}); err != nil {
			return err
		}
	}
	return nil
}

// Load reads what Save wrote, and takes the tasks of some hosts.
func (b *Board) Load(in *cbor.Decoder, wanted func(host identity.NodeKey) bool) error {
	for {
		var saved savedCard
		err := in.Decode(&saved)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		t, err := task.Decode[task.Task](saved.Task)
		if err != nil {
			return err
		}
		if wanted(t.ID.Host()) {
			b.Put(&t, saved.Brief, saved.Signatures)
		}
	}
}
