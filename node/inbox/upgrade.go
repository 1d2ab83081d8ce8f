package inbox

import (
	"context"
	"encoding/binary"
	"errors"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

// singleMarkPrefix held a key for each mark, whose value began with the time of its reading.
const singleMarkPrefix = "inbox/mark/"

// PageMarks upgrades a store that has such keys. The events keep theirs.
func PageMarks(ctx context.Context, s *store.Store) error {
	for from := singleMarkPrefix; from != ""; {
		err := s.Update(func(tx *store.Tx) (err error) {
			from, err = pageSomeMarks(tx, from)
			return err
		})
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// pageSomeMarks returns the key at which to go on, if there is one.
func pageSomeMarks(tx *store.Tx, from string) (next string, err error) {
	left := 1000
	err = tx.Scan(singleMarkPrefix, from, func(key string, old []byte) error {
		if left == 0 {
			next = key
			return store.Stop
		}
		left--
		tx.Delete(key)
		place := key[len(singleMarkPrefix):]
		// A mark that has been read outlasts its event.
		event, err := store.OrZero(store.Load[Stored](tx, eventPrefix+place))
		if event.ID == "" || err != nil {
			return err
		}
		m := mark{
			Sequence: sequenceOf(place), Type: event.Type, Tail: tailOf(event.ID),
			Expires: event.Created.Add(EventsKept).Unix(), Read: int64(binary.BigEndian.Uint64(old)),
		}
		return m.append(tx, identity.AgentID([]byte(place)))
	})
	return next, err
}
