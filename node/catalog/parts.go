package catalog

import (
	"context"
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/ledger/identity"
)

const (
	keptParts, keptPartBytes = 4096, 16 << 20
	partTimeout              = 10 * time.Second
	fetchAtOnce              = 16
)

// Parts fetches what a large agent's listing names only by hash, and keeps what was used last.
type Parts struct {
	fetch   FetchPart
	flights singleflight.Group

	mu    sync.Mutex
	kept  *simplelru.LRU[identity.Hash, *manifest.Manifest]
	bytes int
}

// FetchPart asks an agent's home for a part, of at most manifest.MaxPartBytes.
type FetchPart func(ctx context.Context, listing *dht.Listing, hash identity.Hash) ([]byte, error)

// NewParts makes an empty cache.
func NewParts(fetch FetchPart) *Parts {
	p := &Parts{fetch: fetch}
	p.kept, _ = simplelru.NewLRU(keptParts, func(_ identity.Hash, part *manifest.Manifest) { p.bytes -= len(part.Raw) }) // It fails only for a size below one.
	return p
}

func (p *Parts) get(ctx context.Context, listing *dht.Listing, hash identity.Hash) (*manifest.Manifest, error) {
	p.mu.Lock()
	part, ok := p.kept.Get(hash)
	p.mu.Unlock()
	if ok {
		return part, nil
	}
	// The agent is in the key, so that one that names another's hash cannot fail that one's buyers.
	flight := p.flights.DoChan(listing.Agent.String()+hash.String(), func() (any, error) { return p.load(listing, hash) })
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case done := <-flight:
		part, _ = done.Val.(*manifest.Manifest)
		return part, done.Err
	}
}

// load is shared by all who wait, so it takes none of their contexts.
func (p *Parts) load(listing *dht.Listing, hash identity.Hash) (*manifest.Manifest, error) {
	ctx, cancel := context.WithTimeout(context.Background(), partTimeout)
	defer cancel()
	raw, err := p.fetch(ctx, listing, hash)
	if err != nil {
		return nil, err
	}
	if sha256.Sum256(raw) != hash {
		return nil, errBadPart(listing)
	}
	part, err := manifest.Parse(raw)
	if err != nil {
		return nil, errBadPart(listing)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kept.Remove(hash)
	p.kept.Add(hash, part)
	for p.bytes += len(raw); p.bytes > keptPartBytes; {
		p.kept.RemoveOldest()
	}
	return part, nil
}

func errBadPart(listing *dht.Listing) error {
	return fault.New("bad_answer", "the home of %s sent a part of its manifest that the listing does not name", listing.Manifest.Name)
}

// under returns the listing with another manifest, which has the prices that a buyer pays.
func under(listing *dht.Listing, m *manifest.Manifest) *dht.Listing {
	changed := *listing
	changed.Manifest = m
	return &changed
}

// Whole returns a listing that has all of the agent's capabilities, at least in outline.
func (c Catalog) Whole(ctx context.Context, listing *dht.Listing) (*dht.Listing, error) {
	if !listing.Manifest.Partial() {
		return listing, nil
	}
	index, err := c.Parts.get(ctx, listing, listing.Manifest.Index)
	if err != nil {
		return nil, err
	}
	m, err := listing.Manifest.WithIndex(listing.Fee.Apply(index))
	if err != nil {
		return nil, errBadPart(listing)
	}
	return under(listing, m), nil
}

// widen makes whole each listing for which wanted is true. One whose home is slow stays as it is.
func (c Catalog) widen(ctx context.Context, listings []*dht.Listing, wanted func(*manifest.Manifest) bool) []*dht.Listing {
	if !slices.ContainsFunc(listings, func(l *dht.Listing) bool { return l.Manifest.Partial() && wanted(l.Manifest) }) {
		return listings
	}
	ctx, cancel := context.WithTimeout(ctx, confirmWait)
	defer cancel()
	listings = slices.Clone(listings)
	var fetching errgroup.Group
	fetching.SetLimit(fetchAtOnce)
	for i, listing := range listings {
		if !listing.Manifest.Partial() || !wanted(listing.Manifest) || ctx.Err() != nil {
			continue
		}
		fetching.Go(func() error {
			whole, err := c.Whole(ctx, listing)
			if err == nil {
				listings[i] = whole
			}
			return err
		})
	}
	_ = fetching.Wait() // A failure leaves its listing as it was.
	return listings
}

// Detail returns the offer with its schemas. Where they had to be fetched, its manifest has that capability alone.
func (c Catalog) Detail(ctx context.Context, offer Offer) (Offer, error) {
	if !offer.Capability.Outlined() {
		return offer, nil
	}
	part, err := c.Parts.get(ctx, offer.Listing, offer.Capability.Detail)
	if err != nil {
		return offer, err
	}
	m, err := offer.Manifest.WithDetail(offer.Capability, offer.Fee.Apply(part))
	if err != nil {
		return offer, errBadPart(offer.Listing)
	}
	offer.Listing, offer.Capability = under(offer.Listing, m), &m.Capabilities[0]
	return offer, nil
}

// mostDetailed bounds the parts that showing one agent fetches.
const mostDetailed = 32

// WithSchemas returns the listing's manifest with the schemas of the named capability. With no name it has
// them all, unless the agent has too many.
func (c Catalog) WithSchemas(ctx context.Context, listing *dht.Listing, name string) (*manifest.Manifest, error) {
	m := *listing.Manifest
	m.Capabilities = slices.Clone(m.Capabilities)
	named, _ := m.Capability(name)
	var fetching errgroup.Group
	fetching.SetLimit(fetchAtOnce)
	for i := range m.Capabilities {
		capability := &m.Capabilities[i]
		if capability.Outlined() && (capability == named || name == "" && len(m.Capabilities) <= mostDetailed) {
			fetching.Go(func() error {
				offer, err := c.Detail(ctx, Offer{Listing: listing, Capability: capability})
				*capability = *offer.Capability
				return err
			})
		}
	}
	return &m, fetching.Wait()
}

// sellersOf finds the listings that may have a capability: under its own key, and under the name in its id.
func (c Catalog) sellersOf(ctx context.Context, name string) ([]*dht.Listing, error) {
	var named []*dht.Listing
	var asking sync.WaitGroup
	if owner := manifest.OwnerName(name); slugForm.MatchString(owner) {
		// The other search reports a network that is out of reach.
		asking.Go(func() { named, _ = c.ask(ctx, question{text: owner, isName: true}) })
	}
	listings, err := c.ask(ctx, question{text: name})
	asking.Wait()
	if err != nil {
		return nil, err
	}
	for _, listing := range named {
		if listing.Manifest.Partial() && !slices.ContainsFunc(listings, func(l *dht.Listing) bool { return l.Agent == listing.Agent }) {
			listings = append(slices.Clip(listings), listing)
		}
	}
	return c.widen(ctx, listings, func(m *manifest.Manifest) bool {
		_, listed := m.Capability(name)
		return !listed
	}), nil
}
