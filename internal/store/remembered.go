package store

// mostRemembered bounds the records that the writer keeps decoded.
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

// Recall is Load, but inside an update it neither reads nor decodes a record that was saved by Remember.
func Recall[T any](r Reader, key string) (T, error) {
	if tx, ok := r.(*Tx); ok {
		if record, ok := tx.recall(key).(T); ok {
			return record, nil
		}
	}
	return Load[T](r, key)
}

func (tx *Tx) recall(key string) any {
	if own, ok := tx.writes[key]; ok {
		return own.record
	}
	return tx.remembered[key]
}

// remember follows each write that joins a commit.
func (w *writer) remember(key string, record any) {
	if record == nil {
		delete(w.remembered, key)
		return
	}
	if len(w.remembered) == mostRemembered {
		clear(w.remembered)
	}
	w.remembered[key] = record
}
