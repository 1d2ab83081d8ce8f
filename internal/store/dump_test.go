package store

import (
	"bytes"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/stretchr/testify/require"
)

// interrupted runs an update in the middle of the dump.
type interrupted struct {
	bytes.Buffer
	update func()
}

func (w *interrupted) Write(p []byte) (int, error) {
	w.update()
	return w.Buffer.Write(p)
}

func TestADumpIsOneInstant(t *testing.T) {
	open := func() *Store {
		s, err := Open(t.TempDir(), slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, s.Close()) })
		return s
	}
	source, round := open(), byte(0)
	dump := &interrupted{update: func() {
		round++
		require.NoError(t, source.Update(func(tx *Tx) error {
			for i := range 4 {
				tx.SetFor(fmt.Sprint("key", i), bytes.Repeat([]byte{round}, 40<<10), time.Hour)
			}
			return nil
		}))
	}}
	dump.update()
	require.NoError(t, source.Dump(t.Context(), dump))
	require.Greater(t, round, byte(2))

	require.Error(t, open().Fill(t.Context(), bytes.NewReader(dump.Bytes()[:dump.Len()-1])))
	restored := open()
	require.NoError(t, restored.Fill(t.Context(), dump))
	value, err := restored.Get("key3")
	require.NoError(t, err)
	require.Equal(t, bytes.Repeat([]byte{1}, 40<<10), value)
	require.NoError(t, restored.db.View(func(txn *badger.Txn) error {
		item, err := txn.Get([]byte("key3"))
		require.NotZero(t, item.ExpiresAt())
		return err
	}))
}
