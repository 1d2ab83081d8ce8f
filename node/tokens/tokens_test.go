package tokens

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/store"
	"hanse/internal/work"
)

func TestARestoreSuspendsMoreTokensThanOneCommitHolds(t *testing.T) {
	db, err := store.OpenMemory()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	records := make([]record, 6000)
	for i := range records {
		records[i] = record{Name: fmt.Sprintf("%040d", i), Hash: hashOf("secret")}
	}
	require.NoError(t, work.InBatches(db.Update, 1000, records, func(tx *store.Tx, r record) error { return tx.Save(recordPrefix+r.Name, r) }))

	require.NoError(t, SuspendAll(db))
	after, err := store.LoadAll[record](db, recordPrefix)
	require.NoError(t, err)
	require.Len(t, after, len(records))
	for _, r := range after {
		require.True(t, r.Suspended, r.Name)
	}
}
