package reputation

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	cachedPrefix = "reputation-cache/chain/" // node: cachedChain
	packPrefix   = "reputation-cache/pack/"  // node, index: a pack
	// cacheFormat rises when an entry comes to be read differently.
	cacheFormat = 1
	// cacheAfter is how many reports and jobs of one chain are worth a pack.
	cacheAfter    = 64
	cacheInterval = 5 * time.Second
)

// cache stores what busy chains say, packed, so that a start need not decode each report and task again.
// It is made anew with each snapshot, and can always be made again from the ledger.
type cache struct {
	ledger *ledger.Ledger
	store  *store.Store
	// using is held while packs are written or read.
	using sync.Mutex

	mu sync.Mutex
	// due has the chains to bring up to date. One is true if its packs must go first.
	due map[identity.NodeKey]bool
}

// cachedChain says what a chain's packs hold.
type cachedChain struct {
	Node     identity.NodeKey `json:"node"`
	Format   int              `json:"format"`
	Types    []ledger.Type    `json:"types"`
	Snapshot identity.Hash    `json:"snapshot"`
	Cursor   ledger.Cursor    `json:"cursor"`
	Packs    uint32           `json:"packs"`
}

func (c *cachedChain) resume(feed *ledger.Feed) bool {
	return c.Format == cacheFormat && slices.Equal(c.Types, followedTypes()) && feed.Resume(c.Node, c.Cursor)
}

func packKey(node identity.NodeKey, index uint32) string {
	return packPrefix + string(binary.BigEndian.AppendUint32(node[:], index))
}

func (c *cache) request(node identity.NodeKey, anew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.due[node] = c.due[node] || anew
}

// load visits the claims of each chain that the feed can then skip.
func (c *cache) load(feed *ledger.Feed, visit func(chain identity.NodeKey, one *claim)) error {
	c.using.Lock()
	defer c.using.Unlock()
	chains, err := store.LoadAll[cachedChain](c.store, cachedPrefix)
	if err != nil {
		return err
	}
	for _, chain := range chains {
		if !chain.resume(feed) {
			c.request(chain.Node, true)
			continue
		}
		for i := range chain.Packs {
			pack, err := c.store.Get(packKey(chain.Node, i))
			if err == nil {
				err = unpack(pack, func(one *claim) { visit(chain.Node, one) })
			}
			if err != nil {
				return errors.Join(err, c.discard(chain.Node))
			}
		}
	}
	return nil
}

// flush deals with the chains that are due.
func (c *cache) flush(ctx context.Context) error {
	c.using.Lock()
	defer c.using.Unlock()
	c.mu.Lock()
	due := maps.Clone(c.due)
	clear(c.due)
	c.mu.Unlock()
	var failure error
	for node, anew := range due {
		if anew {
			failure = errors.Join(failure, c.discard(node))
		}
		if ctx.Err() == nil && failure == nil {
			failure = c.update(ctx, node)
		}
	}
	return failure
}

// discard deletes a chain's record before its packs.
func (c *cache) discard(node identity.NodeKey) error {
	keys := []string{cachedPrefix + string(node[:])}
	err := c.store.Scan(packPrefix+string(node[:]), "", func(key string, _ []byte) error {
		keys = append(keys, key)
		return nil
	})
	if err != nil || len(keys) == 1 {
		return err
	}
	for some := range slices.Chunk(keys, 1024) {
		err := c.store.Update(func(tx *store.Tx) error {
			for _, key := range some {
				tx.Delete(key)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// update writes a chain's record after its packs.
func (c *cache) update(ctx context.Context, node identity.NodeKey) error {
	feed := c.ledger.FollowChain(node, followedTypes()...)
	defer feed.Close()
	key, snapshot := cachedPrefix+string(node[:]), c.ledger.Chain(node).Snapshot.Name()
	chain, err := store.Load[cachedChain](c.store, key)
	if errors.Is(err, store.ErrNotFound) || err == nil && (chain.Snapshot != snapshot || !chain.resume(feed)) {
		chain, err = cachedChain{Node: node, Format: cacheFormat, Types: followedTypes(), Snapshot: snapshot}, c.discard(node)
	}
	if err != nil {
		return err
	}
	var p packer
	costly, forgotten := 0, false
	putPack := func(tx *store.Tx) error {
		tx.Set(packKey(node, chain.Packs), p.take())
		chain.Packs++
		return nil
	}
	add := func(one *claim) {
		p.add(one)
		if len(p.b) >= fullPack && err == nil {
			err = c.store.Update(putPack)
		}
	}
	failure := feed.Read(ledger.Follower{
		Forget: func(identity.NodeKey) { forgotten = true },
		Add: func(r ledger.Record) {
			if isCostly(r.Type) {
				costly++
			}
			if err == nil && ctx.Err() == nil {
				readClaims(r, add)
			}
		},
	})
	switch {
	case failure != nil || err != nil || ctx.Err() != nil:
		return errors.Join(failure, err)
	case forgotten || chain.Packs == 0 && costly < cacheAfter:
		return c.discard(node)
	}
	chain.Cursor = feed.Cursor(node)
	return c.store.Update(func(tx *store.Tx) error {
		_ = putPack(tx)
		return tx.Save(key, chain)
	})
}

// isCostly is true of the entries that checkpoints keep whole, and that a start would decode one by one.
func isCostly(t ledger.Type) bool {
	return t == TypeReport || t > typeTotals
}

func (e *Engine) keepCache(ctx context.Context) {
	for rest := cacheInterval; ctx.Err() == nil; {
		pause(ctx, rest, nil)
		started := time.Now()
		if err := e.cache.flush(ctx); err != nil {
			e.config.Log.Warn("cannot store what the chains say, so the next start will be slower", "error", err)
		}
		rest = max(cacheInterval, restFactor*time.Since(started))
	}
}
