package store

import (
	"bytes"
	"encoding/json/v2"
	"slices"
	"time"
)

// Tx is one update. Get sees its own writes and those of earlier updates; Scan sees only the latter.
type Tx struct {
	snapshot
	writes map[string]change
	// remembered is the writer's.
	remembered remembered
	// collecting lets the garbage collector write a pack's key.
	collecting bool
}

type change struct {
	write
	// record is what the value encodes, if Remember saved it.
	record any
}

// Get returns a copy of the value, or ErrNotFound.
func (tx *Tx) Get(key string) ([]byte, error) {
	own, ok := tx.writes[key]
	switch {
	case !ok:
		return tx.snapshot.Get(key)
	case own.isGone():
		return nil, ErrNotFound
	}
	return bytes.Clone(own.value), nil
}

// Set stores value, which the caller must not change until the update has returned.
func (tx *Tx) Set(key string, value []byte) { tx.SetFor(key, value, 0) }

// SetFor stores a value that vanishes after lifetime; zero means never.
func (tx *Tx) SetFor(key string, value []byte, lifetime time.Duration) {
	// A value that goes to the journal stays in memory after its commit.
	if len(value) < bulk {
		value = bytes.Clone(value)
	}
	tx.writes[key] = change{write: write{value: slices.Clip(value), expiresAt: expiry(lifetime)}}
}

// Append adds to the end of a value, which may be absent, and gives it a new lifetime. It returns the whole value,
// which nobody may change. Each key costs the store more as it grows, so many small items do better in one.
func (tx *Tx) Append(key string, more []byte, lifetime time.Duration) (value []byte, err error) {
	if last, ok := tx.recent.get(key, tx.commit); ok && !last.isGone() && !tx.wrote(key) {
		value = last.value // Its readers look no further than its length, so it can grow in place.
	} else if value, err = OrZero(tx.Get(key)); err != nil {
		return nil, err
	}
	value = append(value, more...)
	tx.writes[key] = change{write: write{value: value, expiresAt: expiry(lifetime)}}
	return value, nil
}

func (tx *Tx) wrote(key string) bool {
	_, ok := tx.writes[key]
	return ok
}

func expiry(lifetime time.Duration) uint64 {
	if lifetime <= 0 {
		return 0
	}
	return uint64(time.Now().Add(lifetime).Unix())
}

// Delete removes the key, if it is there.
func (tx *Tx) Delete(key string) { tx.writes[key] = change{write: write{expiresAt: deleted}} }

// Save stores a record as JSON.
func (tx *Tx) Save(key string, record any) error { return tx.SaveFor(key, record, 0) }

// SaveFor stores a record that vanishes after lifetime; zero means never.
func (tx *Tx) SaveFor(key string, record any, lifetime time.Duration) error {
	value, err := json.Marshal(record)
	if err == nil {
		tx.writes[key] = change{write: write{value: value, expiresAt: expiry(lifetime)}}
	}
	return err
}
