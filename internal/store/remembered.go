package store

// remembered is the records that the writer keeps decoded, by key.
type remembered map[string]any

const mostRemembered = 4096

// Remember is Save for a record that many updates change, such as a running total. The writer keeps it
// decoded for Recall. Its maps, slices and pointers are then shared, so nobody may change them in place.
func (tx *Tx) Remember(key string, record any) error {
	if err := tx.Save(key, record); err != nil {
		return err
	}
	tx.writes[key] = change{tx.writes[key].write, record}
	return nil
}

// Recall is Load for a record that never expires. Inside an update, it neither reads nor decodes one that was
// recalled before or saved by Remember.
func Recall[T any](r Reader, key string) (T, error) {
	tx, inUpdate := r.(*Tx)
	if !inUpdate {
		return Load[T](r, key)
	}
	if record, ok := tx.recall(key).(T); ok {
		return record, nil
	}
	record, err := Load[T](tx, key)
	if err == nil && !tx.wrote(key) {
		tx.remembered.set(key, record)
	}
	return record, err
}

func (tx *Tx) recall(key string) any {
	if own, ok := tx.writes[key]; ok {
		return own.record
	}
	return tx.remembered[key]
}

// set follows each write that joins a commit, with a nil record unless Remember made it.
func (r remembered) set(key string, record any) {
	if record == nil {
		delete(r, key)
		return
	}
	if len(r) == mostRemembered {
		clear(r)
	}
	r[key] = record
}
