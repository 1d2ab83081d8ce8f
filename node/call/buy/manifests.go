package buy

import (
	"crypto/sha256"
	"errors"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

// manifestPrefix holds, by hash, the manifests that open purchases were made under.
const manifestPrefix = "purchase-manifest/"

// saveDelivery stores each manifest once, under its hash, since it can be far longer than the rest of a purchase.
func (p *paidCall) saveDelivery(tx *store.Tx) error {
	d := &p.delivery
	if d.Manifest != nil {
		d.ManifestHash = sha256.Sum256(d.Manifest)
		if !p.manifests.Contains(d.ManifestHash) {
			tx.Set(manifestPrefix+d.ManifestHash.String(), d.Manifest)
		}
	}
	stored := *d
	stored.Manifest = nil
	return tx.Save(deliveryPrefix+p.id, stored)
}

func loadDelivery(r store.Reader, id string) (delivery, error) {
	d, err := store.Load[delivery](r, deliveryPrefix+id)
	if err != nil || d.ManifestHash == (identity.Hash{}) {
		return d, err
	}
	d.Manifest, err = r.Get(manifestPrefix + d.ManifestHash.String())
	if errors.Is(err, store.ErrNotFound) {
		// That error would say that the purchase has ended.
		return d, errors.New("the purchase's manifest is missing from the store")
	}
	return d, err
}

// dropUnusedManifests must come before the first call.
func dropUnusedManifests(db *store.Store) error {
	hashes, err := store.Keys(db, manifestPrefix)
	if err != nil || len(hashes) == 0 {
		return err
	}
	open, err := store.LoadAll[struct {
		Hash string `json:"manifest_hash"`
	}](db, deliveryPrefix)
	if err != nil {
		return err
	}
	used := map[string]bool{}
	for _, d := range open {
		used[d.Hash] = true
	}
	var unused []string
	for _, hash := range hashes {
		if !used[hash] {
			unused = append(unused, manifestPrefix+hash)
		}
	}
	// What does not fit a commit waits for the next start, as all does on a full disk.
	const mostAtOnce = 4096
	_ = db.Delete(unused[:min(len(unused), mostAtOnce)]...)
	return nil
}
