package ledger

import (
	"context"
	"errors"
	"slices"
	"sort"
	"time"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

// linksTimeout bounds the wait for all the old blocks that one call recalls.
const linksTimeout = 20 * time.Second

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
	ctx, cancel := context.WithTimeout(context.Background(), linksTimeout)
	defer cancel()
	links, start, err := l.epochLinks(ctx, node, head, first, last, detach)
	for _, earlier := range slices.Backward(chain.Heads) {
		if err != nil || first > start.Sequence || start.Sequence == 0 {
			break
		}
		if earlier.Position.Epoch() >= epoch {
			continue
		}
		var joint, more []Link
		if joint, _, err = l.epochLinks(ctx, node, earlier, start.Sequence, start.Sequence, detach); len(joint) == 1 && joint[0].Tip == start {
			more, start, err = l.epochLinks(ctx, node, earlier, first, min(last, start.Sequence), detach)
			links = append(more, links...)
		}
	}
	return links, err
}

// epochLinks reads within one epoch, and also returns where the blocks that it could read start.
// It recalls blocks that a snapshot has replaced. If no peer has them, the stored part of the range must do.
func (l *Ledger) epochLinks(ctx context.Context, node identity.NodeKey, head Head, first, last uint64, detach func(*Entry)) ([]Link, Tip, error) {
	chain, epoch := l.Chain(node), head.Position.Epoch()
	if head.Position.Height() == 0 || head.Position < chain.Pruned {
		return nil, Tip{}, nil
	}
	r := &epochReader{Ledger: l, node: node, head: head, detach: detach}
	lowest := max(chain.Pruned, inEpoch(chain.Floors, epoch), At(epoch, 1))
	links, start, err := r.links(ctx, lowest, first, last)
	if err != nil || first > start.Sequence || !chain.Lacks(At(epoch, 1)) {
		return links, start, err
	}
	all, origin, err := r.links(ctx, At(epoch, 1), first, last)
	if errors.Is(err, ErrNotRecalled) && len(links) > 0 {
		return links, Tip{}, nil
	}
	return all, origin, err
}

// epochReader reads the blocks of one epoch from the store, or else from peers.
type epochReader struct {
	*Ledger
	node   identity.NodeKey
	head   Head
	detach func(*Entry)
	// recalled is the last answer from a peer.
	recalled []*Block
}

// block also fetches up to some more, if it has to fetch.
func (r *epochReader) block(ctx context.Context, at Position, more Position) (*Block, error) {
	if len(r.recalled) > 0 && at >= r.recalled[0].Position && at <= r.recalled[len(r.recalled)-1].Position {
		return r.recalled[at-r.recalled[0].Position], nil
	}
	value, err := r.store.Get(blockPrefix + Place{r.node, at}.key())
	if err == nil {
		return parseStored(value)
	}
	if !errors.Is(err, store.ErrNotFound) || !r.Chain(r.node).Lacks(at) {
		return nil, err
	}
	r.recalled, err = r.Recall(ctx, Place{r.node, at}, min(at+more, r.head.Position))
	if err != nil {
		return nil, err
	}
	return r.recalled[0], nil
}

func (r *epochReader) links(ctx context.Context, lowest Position, first, last uint64) (links []Link, start Tip, err error) {
	startOf := func(at Position) Tip {
		var b *Block
		if err == nil {
			b, err = r.block(ctx, at, 0)
		}
		if err != nil {
			return Tip{}
		}
		return b.Start
	}
	start = startOf(lowest)
	at := lowest + Position(sort.Search(int(r.head.Position-lowest), func(i int) bool { return startOf(lowest+Position(i)+1).Sequence >= first }))
	for tip := startOf(at); err == nil && tip.Sequence < min(last, r.head.End.Sequence); at++ {
		var b *Block
		if b, err = r.block(ctx, at, Position(min(last-tip.Sequence, MaxEntries))); err != nil {
			break
		}
		for _, entry := range b.Entries {
			previous := tip.Hash
			if tip = tip.add(&entry); first <= tip.Sequence && tip.Sequence <= last {
				r.detach(&entry)
				entry.Nonce = slices.Clone(entry.Nonce)
				links = append(links, Link{entry, b.Place, tip, previous})
			}
		}
	}
	return links, start, err
}
