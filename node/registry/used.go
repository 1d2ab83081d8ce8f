package registry

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

const (
	// usedPrefix holds lists of the signatures that have been honoured, by the period of time that each names.
	usedPrefix = "registry/honoured/"
	// undatedKey lists those that an upgrade found, which may name any time.
	undatedKey = usedPrefix + "undated"
	// A signature is fresh for RequestSkew either side of its time. The rest allows for a clock that is set back.
	usedFor = 5 * identity.RequestSkew

	periodSeconds, usedPerList = 10, 64
)

// fingerprint can be short, since two requests that share one only make the later sign again.
type fingerprint [8]byte

// usedSignatures keeps in memory the periods for which requests can still come.
type usedSignatures struct {
	store   *store.Store
	mu      sync.Mutex
	periods map[int64]map[fingerprint]struct{}
}

// use is one request's entry among the used signatures.
type use struct {
	fingerprint fingerprint
	period      int64
	list        string
}

func periodPrefix(period int64) string { return fmt.Sprintf("%s%d/", usedPrefix, period) }

// take refuses a signature that has been taken before. The caller then stores its use.
func (u *usedSignatures) take(f fingerprint, signed, now time.Time) (use, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	period := signed.Unix() / periodSeconds
	if u.periods[period] == nil {
		if err := u.load(period, now); err != nil {
			return use{}, err
		}
	}
	taken := u.periods[period]
	if _, replayed := taken[f]; replayed {
		return use{}, errReplayed
	}
	taken[f] = struct{}{}
	return use{f, period, fmt.Sprint(periodPrefix(period), len(taken)/usedPerList)}, nil
}

// load also drops the periods that are over.
func (u *usedSignatures) load(period int64, now time.Time) error {
	lists, err := store.OrZero(u.store.Get(undatedKey))
	if err != nil {
		return err
	}
	err = u.store.Scan(periodPrefix(period), "", func(_ string, list []byte) error {
		lists = append(lists, list...)
		return nil
	})
	if err != nil {
		return err
	}
	oldest := now.Add(-identity.RequestSkew).Unix()/periodSeconds - 1
	maps.DeleteFunc(u.periods, func(period int64, _ map[fingerprint]struct{}) bool { return period < oldest })
	u.periods[period] = map[fingerprint]struct{}{}
	for f := range slices.Chunk(lists, len(fingerprint{})) {
		u.periods[period][fingerprint(f)] = struct{}{}
	}
	return nil
}

func (s use) save(tx *store.Tx) error {
	_, err := tx.Append(s.list, s.fingerprint[:], usedFor)
	return err
}

func (s use) unsave(tx *store.Tx) error {
	list, err := store.OrZero(tx.Get(s.list))
	var others []byte
	for f := range slices.Chunk(list, len(fingerprint{})) {
		if !bytes.Equal(f, s.fingerprint[:]) {
			others = append(others, f...)
		}
	}
	tx.SetFor(s.list, others, usedFor)
	return err
}

// forget is for a use that is not on disk.
func (u *usedSignatures) forget(s use) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.periods[s.period], s.fingerprint)
}

// ListUsedSignatures upgrades a store that has a key for each. Those keys soon expire.
func ListUsedSignatures(s *store.Store) error {
	digests, err := store.Keys(s, "registry/used/")
	if err != nil || digests == nil {
		return err
	}
	var list []byte
	for _, digest := range digests {
		list = append(list, digest[:len(fingerprint{})]...)
	}
	return s.SetFor(undatedKey, list, usedFor)
}
