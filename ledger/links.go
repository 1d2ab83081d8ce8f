package ledger

import (
	"errors"
	"slices"
	"sort"

	"hanse/ledger/identity"
)

// Link is an entry as the BasedAgents chain shows it.
type Link struct {
	Entry
	At Place
	// Tip is the entry's sequence number and entry_hash.
	Tip      Tip
	Previous identity.Hash
}

// Links returns the entries numbered first to last that lead up to an epoch's head. An epoch that
// began with a restore goes on from the backup's last entry, so the lower numbers are an earlier epoch's.
func (l *Ledger) Links(node identity.NodeKey, epoch uint32, first, last uint64) ([]Link, error) {
	// A body that is not copied would keep its whole block.
	return l.links(node, epoch, first, last, func(e *Entry) { e.Body = slices.Clone(e.Body) })
}

// BareLinks is Links with each body's hash as the Subject, and no body, so its size does not depend on theirs.
func (l *Ledger) BareLinks(node identity.NodeKey, epoch uint32, first, last uint64) ([]Link, error) {
	return l.links(node, epoch, first, last, func(e *Entry) { e.Subject, e.Body = e.ProfileHash(), nil })
}

func (l *Ledger) links(node identity.NodeKey, epoch uint32, first, last uint64, detach func(*Entry)) ([]Link, error) {
	chain := l.Chain(node)
	head := chain.Head(epoch)
	links, start, err := l.epochLinks(node, head, first, last, detach)
	for _, earlier := range slices.Backward(chain.Heads) {
		if err != nil || first > start.Sequence || start.Sequence == 0 {
			break
		}
		if earlier.Position.Epoch() >= epoch {
			continue
		}
		var joint, more []Link
		if joint, _, err = l.epochLinks(node, earlier, start.Sequence, start.Sequence, detach); len(joint) == 1 && joint[0].Tip == start {
			more, start, err = l.epochLinks(node, earlier, first, min(last, start.Sequence), detach)
			links = append(more, links...)
		}
	}
	return links, err
}

// epochLinks reads within one epoch, and also returns where that starts.
func (l *Ledger) epochLinks(node identity.NodeKey, head Head, first, last uint64, detach func(*Entry)) (links []Link, start Tip, err error) {
	pruned := l.Chain(node).Pruned
	if head.Position.Height() == 0 || head.Position < pruned {
		return nil, start, nil
	}
	lowest := int(max(pruned, At(head.Position.Epoch(), 1)).Height())
	place := func(height int) Place { return Place{node, At(head.Position.Epoch(), uint32(height))} }
	startOf := func(height int) Tip {
		value, getErr := l.store.Get(blockPrefix + place(height).key())
		_, raw := splitStored(value)
		header, parseErr := ParseHeader(raw)
		err = errors.Join(err, getErr, parseErr)
		return header.Start
	}
	start = startOf(lowest)
	height := max(lowest, sort.Search(int(head.Position.Height()), func(i int) bool { return i+1 >= lowest && startOf(i+1).Sequence >= first }))
	for tip := startOf(height); err == nil && tip.Sequence < min(last, head.End.Sequence); height++ {
		var b *Block
		if b, err = l.Block(place(height)); err != nil {
			break
		}
		for _, entry := range b.Entries {
			previous := tip.Hash
			if tip = tip.add(&entry); first <= tip.Sequence && tip.Sequence <= last {
				detach(&entry)
				entry.Nonce = slices.Clone(entry.Nonce)
				links = append(links, Link{entry, b.Place, tip, previous})
			}
		}
	}
	return links, start, err
}
