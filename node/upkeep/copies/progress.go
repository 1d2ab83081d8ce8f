package copies

import (
	"errors"
	"time"

	"hanse/internal/store"
)

const progressKey = "copies/progress"

// farthestBack bounds how much of the wallet's past is read for a store that does not say how old it is.
const farthestBack = 30 * 24 * time.Hour

// progress is on disk before any peer hears of it. So a note with a higher stamp comes from a later state of the store.
type progress struct {
	// Stamp is Unix milliseconds, or more where that would not be an increase.
	Stamp int64 `json:"stamp"`
	// Time is when the stamp was given.
	Time time.Time `json:"time"`
}

func loadProgress(r store.Reader) (progress, error) {
	p, err := store.Load[progress](r, progressKey)
	if errors.Is(err, store.ErrNotFound) {
		return progress{Time: time.Now().Add(-farthestBack)}, nil
	}
	return p, err
}

func advance(db *store.Store, past int64) (p progress, err error) {
	now := time.Now()
	p = progress{Stamp: max(past+1, now.UnixMilli()), Time: now.UTC()}
	return p, db.Save(progressKey, p)
}

// LastRan returns a time at which the store was still in use.
func LastRan(db *store.Store) (time.Time, error) {
	p, err := loadProgress(db)
	return p.Time, err
}

// NoteRestore keeps a restored node from recovering again when it hears of the runs that it has lost.
func NoteRestore(db *store.Store) error {
	p, err := loadProgress(db)
	if err == nil {
		_, err = advance(db, p.Stamp)
	}
	return err
}
