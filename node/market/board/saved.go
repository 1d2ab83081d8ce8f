package board

import (
	"errors"
	"io"
	"slices"

	"github.com/fxamacker/cbor/v2"

	"hanse/ledger/identity"
)

// Len counts the tasks, escrowed calls too.
func (b *Board) Len() int {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return len(b.slots)
}

// Save writes every task, oldest first.
func (b *Board) Save(out *cbor.Encoder) error {
	b.mu.RLock()
	slots := slices.Clone(b.byAge)
	b.mu.RUnlock()
	for _, s := range slots {
		b.mu.RLock()
		c := b.cards[s]
		b.mu.RUnlock()
		if c.dropped() {
			continue
		}
		if err := out.Encode(&c); err != nil {
			return err
		}
	}
	return nil
}

// Load reads what Save wrote, and takes the tasks of some hosts.
func (b *Board) Load(in *cbor.Decoder, wanted func(host identity.NodeKey) bool) error {
	for {
		var saved card
		err := in.Decode(&saved)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if wanted(saved.ID.Host()) {
			b.restore(&saved)
		}
	}
}

// restore decodes a task only if the board has heard of it since the start.
func (b *Board) restore(c *card) {
	if _, found := b.card(c.ID); !found {
		b.place(*c)
		return
	}
	file := c.file()
	b.Put(&file.Task, file.RawBrief, file.Signatures)
}
