package buy

import (
	"crypto/sha256"
	"errors"

	lru "github.com/hashicorp/golang-lru/v2"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

// manifestPrefix holds, by hash, the manifests that open purchases were made under.
const manifestPrefix = "purchase-manifest/"

// manifests stores each one once, since it can be far longer than the rest of a purchase.
type manifests struct {
	// stored are some that are known to be on disk.
	stored *lru.Cache[identity.Hash, struct{}]
}

func newManifests() manifests {
	stored, _ := lru.New[identity.Hash, struct{}](targetsRemembered) // It fails only for a size below one.
	return manifests{stored}
}

// save stores a delivery, with a hash in place of its manifest.
func (m manifests) save(tx *store.Tx, id string, d *delivery) error {
	if d.Manifest != nil {
		d.ManifestHash = sha256.Sum256(d.Manifest)
		if !m.stored.Contains(d.ManifestHash) {
			tx.Set(manifestPrefix+d.ManifestHash.String(), d.Manifest)
		}
	}
	stored := *d
	stored.Manifest = nil
	return tx.Save(deliveryPrefix+id, stored)
}

// committed hears that what save wrote is on disk.
func (m manifests) committed(d delivery) { m.stored.Add(d.ManifestHash, struct{}{}) }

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
