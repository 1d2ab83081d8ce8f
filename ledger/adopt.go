package ledger

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"golang.org/x/crypto/cryptobyte"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

// ErrPage means that a peer sent another page than the checkpoint names.
const ErrPage Refusal = "wrong_page"

// Start is a checkpoint from a peer, with the last block that it covers of each epoch.
type Start struct {
	*Checkpoint
	Heads []*Block
}

// FetchPages returns the first few of some pages, or none. One that the peer lacks is empty.
type FetchPages func(context.Context, []PageID) ([][]byte, error)

// WantsCheckpoint reports whether a checkpoint would take a chain further than this node can get with its own blocks.
func (l *Ledger) WantsCheckpoint(c *Checkpoint) bool {
	chain := l.Chain(c.block.Node)
	ahead := slices.ContainsFunc(c.Covers, func(p Position) bool { return !chain.Holds(p) })
	replaces := chain.stuck() && c.block.Position >= chain.Tried
	return (ahead || replaces) && c.includes(chain.Snapshot) && !l.refuses(chain, c) && l.Wants(chain.Node)
}

// download is a Start with what has come of its pages.
type download struct {
	Start
	pages int
	size  int64
	index index
}

// Adopt fetches the snapshots of some checkpoints, and goes on with their chains from there. It checks
// every entry, but takes the peer's word that none is left out. Starts of no use are passed over.
func (l *Ledger) Adopt(ctx context.Context, starts []Start, fetch FetchPages) error {
	var downloads []*download
	for _, start := range starts {
		if start.headsMatch() && l.WantsCheckpoint(start.Checkpoint) {
			downloads = append(downloads, &download{Start: start})
		}
	}
	fetched := l.download(ctx, downloads, fetch)
	moved, err := l.install(downloads)
	for _, node := range moved {
		err = cmp.Or(err, l.dropCovered(ctx, node))
	}
	return cmp.Or(fetched, err)
}

func (s Start) headsMatch() bool {
	return slices.EqualFunc(s.Heads, s.Hashes, func(b *Block, hash identity.Hash) bool { return b.Hash == hash }) &&
		slices.EqualFunc(s.Heads, s.Covers, func(b *Block, p Position) bool { return b.Place == Place{s.block.Node, p} })
}

// download stores pages as they come, so that a large snapshot gets there in several tries.
func (l *Ledger) download(ctx context.Context, downloads []*download, fetch FetchPages) error {
	var missing []PageID
	var owners []*download
	for _, d := range downloads {
		for i := range d.Pages {
			stored, err := store.OrZero(l.storedPage(d.page(i)))
			if err != nil {
				return err
			}
			if stored.raw == nil {
				missing, owners = append(missing, d.page(i)), append(owners, d)
			} else if err := d.note(l.rules, stored); err != nil {
				return err
			}
		}
	}
	for len(missing) > 0 {
		raws, err := fetch(ctx, missing)
		if err != nil || len(raws) == 0 {
			return err
		}
		if len(raws) > len(missing) {
			return ErrPage
		}
		var rows []row
		for i, raw := range raws {
			if len(raw) == 0 {
				continue
			}
			p, err := l.rules.verifyPage(owners[i].Checkpoint, missing[i], raw)
			if err != nil {
				return err
			}
			if err := owners[i].note(l.rules, p); err != nil {
				return err
			}
			rows = append(rows, p.row(missing[i]))
		}
		if err := l.write(rows); err != nil {
			return err
		}
		missing, owners = missing[len(raws):], owners[len(raws):]
	}
	return nil
}

func (d *download) note(rules Rules, p page) error {
	d.pages, d.size = d.pages+1, d.size+p.weight()
	return p.each(d.block.Node, func(one checked) error {
		rules.indexDetached(&d.index, one)
		return nil
	})
}

// verifyPage runs each entry's Check, so a snapshot can forge no more than a block can.
func (r Rules) verifyPage(c *Checkpoint, id PageID, raw []byte) (page, error) {
	p := page{raw: raw}
	if len(raw) > MaxPage || sha256.Sum256(raw) != c.Pages[id.Index] {
		return p, ErrPage
	}
	for rest := cryptobyte.String(raw); !rest.Empty(); {
		var one Record
		if !one.read(&rest) {
			return p, ErrMalformed
		}
		switch at := one.At.Position; {
		case at == 0 && one.Agent == c.Agent && slices.Contains(c.totalsTypes(), one.Type):
			p.verdicts = append(p.verdicts, passed)
		case at.Height() > 0 && at <= inEpoch(c.Covers, at.Epoch()):
			p.verdicts = append(p.verdicts, r.judge(id.Node, one.Entry))
		default:
			return p, ErrMalformed
		}
	}
	return p, nil
}

// totalsTypes are those that one of the checkpoint's rules reads, and no block can carry.
func (c *Checkpoint) totalsTypes() (types []Type) {
	for _, number := range c.Rules {
		types = append(types, liveRules[number].types...)
	}
	return slices.DeleteFunc(types, func(t Type) bool { return kinds[t].check != nil })
}

// install commits the downloads that are complete. It returns the chains that had blocks before.
func (l *Ledger) install(downloads []*download) (moved []identity.NodeKey, err error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	t := l.newBatch()
	for _, d := range downloads {
		known := len(t.chain(d.block.Node).Heads) > 0
		err := t.adopt(d)
		if err != nil && !errors.As(err, new(Refusal)) {
			return nil, err
		}
		if err == nil && known {
			moved = append(moved, d.block.Node)
		}
	}
	if err := t.commit(); err != nil {
		return nil, err
	}
	var spare []row
	for _, d := range downloads {
		keep := []identity.Hash{l.Chain(d.block.Node).Snapshot.Name()}
		// Only a trusted chain's unfinished download may take room.
		if d.pages < len(d.Pages) && l.Trusted(d.block.Node) {
			keep = append(keep, d.block.Hash)
		}
		rows, err := l.sparePages(d.block.Node, keep...)
		if err != nil {
			return nil, err
		}
		spare = append(spare, rows...)
	}
	return moved, l.write(spare)
}

func (t *batch) adopt(d *download) error {
	node := d.block.Node
	if _, twice := t.changed[node]; twice || d.pages < len(d.Pages) || !t.WantsCheckpoint(d.Checkpoint) {
		return ErrKnown
	}
	var heads []row
	for _, b := range append(slices.Clone(d.Heads), d.block) {
		d.index.types |= t.rules.index(b).types
		if !t.chain(node).Holds(b.Position) {
			heads = append(heads, b.row())
		} else if err := t.compare(b); !errors.Is(err, ErrKnown) {
			return err
		}
	}
	// The rows of stored blocks stay, whatever the new snapshot leaves out.
	old, err := t.indexSnapshot(node, t.chain(node).Snapshot, t.chain(node).Lacks)
	if err != nil {
		return err
	}
	added := difference(d.index.rows, old.rows)
	cost := int64(weigh(heads)+weigh(added)) + t.chain(node).newEpochs(d.Covers)*epochCost
	if err := t.pay(node, cost+d.size, d.block.Time); err != nil {
		return err
	}
	before := t.chain(node)
	after := before.holding(d.index.types).advancedTo(d.Heads)
	// Paying may have pruned this chain.
	if after.Pruned != 0 || len(after.Heads) >= MaxEpochs || !t.hasPages(d.Checkpoint) {
		return ErrBudget
	}
	after.Bytes += cost
	after = after.withSnapshot(d.snapshot(d.size))
	after.Snapshot.Fetched = true
	if !t.Trusted(node) {
		t.spent += after.Bytes - before.Bytes
	}
	t.changed[node] = after
	// Index rows count only once the record says that their blocks are held, so they can go first.
	t.rows = append(t.rows, slices.Concat(heads, added, deletions(difference(old.rows, d.index.rows)))...)
	t.indexes.agents = append(append(t.indexes.agents, d.index.agents...), old.agents...)
	t.indexes.lines = append(t.indexes.lines, d.index.lines...)
	if len(before.Heads) > 0 || d.index.epochs {
		t.reset = append(t.reset, node)
	}
	return nil
}

func (c Chain) newEpochs(positions []Position) (count int64) {
	for _, p := range positions {
		if _, known := c.find(p.Epoch()); !known {
			count++
		}
	}
	return count
}

// advancedTo skips to those of some blocks that the chain has not reached.
func (c Chain) advancedTo(heads []*Block) Chain {
	for _, b := range heads {
		if c.Holds(b.Position) {
			continue
		}
		if c.Head(b.Epoch()).Position+1 < b.Position {
			c = c.withFloor(b.Position)
		}
		c = c.withHead(b)
	}
	return c
}

// difference returns the rows whose keys the others lack.
func difference(rows, others []row) []row {
	keys := make(map[string]bool, len(others))
	for _, r := range others {
		keys[r.key] = true
	}
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return keys[r.key] })
}
