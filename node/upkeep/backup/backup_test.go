package backup_test

import (
	"context"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/stretchr/testify/require"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/config"
	"hanse/node/role/gateway"
	"hanse/node/tokens"
	"hanse/node/upkeep/backup"
)

// newNode returns a folder with keys, and its open store with one record.
func newNode(t *testing.T) (config.Folder, *store.Store) {
	folder := config.Folder(t.TempDir())
	_, err := folder.Keys()
	require.NoError(t, err)
	s := openStore(t, folder)
	require.NoError(t, set("kept")(t.Context(), s))
	return folder, s
}

func openStore(t *testing.T, folder config.Folder) *store.Store {
	s, err := backup.OpenStore(t.Context(), folder, quiet)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func begin(t *testing.T, folder config.Folder) (*backup.Draft, string) {
	path := filepath.Join(t.TempDir(), "node.zip")
	draft, err := backup.Begin(folder, path)
	require.NoError(t, err)
	t.Cleanup(draft.Discard)
	return draft, path
}

func backUp(t *testing.T, folder config.Folder, s *store.Store, moved bool, to ...age.Recipient) string {
	draft, path := begin(t, folder)
	draft.Recipients = to
	_, err := draft.Finish(moved, func(w io.Writer) error { return s.Dump(t.Context(), w) })
	require.NoError(t, err)
	return path
}

func restore(t *testing.T, path string, with ...age.Identity) config.Folder {
	folder := config.Folder(t.TempDir())
	_, err := backup.Restore(t.Context(), folder, path, with...)
	require.NoError(t, err)
	return folder
}

func TestAnEncryptedBackupOpensWithItsKeyAlone(t *testing.T) {
	folder, s := newNode(t)
	plain, err := age.GenerateX25519Identity() //nolint:staticcheck // Most age keys in use are still X25519.
	require.NoError(t, err)
	hybrid, err := age.GenerateHybridIdentity()
	require.NoError(t, err)
	passphrase, err := age.NewScryptRecipient("open sesame")
	require.NoError(t, err)
	passphrase.SetWorkFactor(4)
	spoken, err := age.NewScryptIdentity("open sesame")
	require.NoError(t, err)
	stranger, err := age.GenerateX25519Identity() //nolint:staticcheck // Most age keys in use are still X25519.
	require.NoError(t, err)

	for to, with := range map[age.Recipient]age.Identity{plain.Recipient(): plain, hybrid.Recipient(): hybrid, passphrase: spoken} {
		path := backUp(t, folder, s, false, to)
		whole, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NotContains(t, string(whole), "wallet.key")
		for _, wrong := range [][]age.Identity{nil, {stranger}} {
			_, err := backup.Restore(t.Context(), config.Folder(t.TempDir()), path, wrong...)
			require.True(t, fault.Is(err, "encrypted_backup"), err)
		}
		require.Equal(t, "kept", record(t, openStore(t, restore(t, path, with))))
	}
}

func TestABackupThatDoesNotReadBackIsNotKept(t *testing.T) {
	folder, s := newNode(t)
	for name, spoil := range map[string]func(dir string, w io.Writer) error{
		"a dump that ends inside a record": func(_ string, w io.Writer) error {
			_, err := w.Write([]byte{0, 9})
			return err
		},
		"a disk that changes what it was given": func(dir string, w io.Writer) error {
			if err := s.Update(func(tx *store.Tx) error { return tx.Save("noise", noise(1<<20)) }); err != nil {
				return err
			}
			if err := s.Dump(t.Context(), w); err != nil {
				return err
			}
			drafts, _ := filepath.Glob(filepath.Join(dir, ".*"))
			file, err := os.OpenFile(drafts[0], os.O_WRONLY, 0)
			require.NoError(t, err)
			defer file.Close()
			_, err = file.WriteAt([]byte("rot"), 50_000)
			return err
		},
	} {
		draft, path := begin(t, folder)
		_, err := draft.Finish(false, func(w io.Writer) error { return spoil(filepath.Dir(path), w) })
		require.ErrorContains(t, err, "did not read back", name)
		require.NoFileExists(t, path)
	}
}

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.Read(b)
	return b
}

func TestARestoreRevivesNoToken(t *testing.T) {
	folder, s := newNode(t)
	keys, err := folder.Keys()
	require.NoError(t, err)
	held, err := tokens.Open(s, keys.Token)
	require.NoError(t, err)
	token, err := held.Create("leaked", tokens.Limits{})
	require.NoError(t, err)

	const account, session = "hosted/account/0x0000000000000000000000000000000000000000", "people/session/1"
	require.NoError(t, s.Update(func(tx *store.Tx) error {
		tx.Set(session, []byte("{}"))
		return tx.Save(account, gateway.Account{Secrets: make([]identity.Hash, 1), Kept: true})
	}))

	for _, moved := range []bool{false, true} {
		restored := restore(t, backUp(t, folder, s, moved))
		after, err := restored.Keys()
		require.NoError(t, err)
		require.Equal(t, moved, after.Token == keys.Token)
		db := openStore(t, restored)
		wallet, err := store.Load[gateway.Account](db, account)
		require.NoError(t, err)
		require.Equal(t, moved, len(wallet.Secrets) > 0)
		_, err = db.Get(session)
		require.Equal(t, moved, err == nil)
		held, err := tokens.Open(db, after.Token)
		require.NoError(t, err)
		_, err = held.Authenticate(token.Secret)
		require.Equal(t, !moved, fault.Is(err, "token_suspended"), err)
		_, err = held.Resume("leaked")
		require.NoError(t, err)
		_, err = held.Authenticate(token.Secret)
		require.NoError(t, err)
	}
}

func TestALostStoreIsRefusedAndItsKeysAreSalvaged(t *testing.T) {
	for lose, storeLost := range map[string]bool{"MANIFEST": false, "000001.sst": true, "": true} {
		folder, s := newNode(t)
		require.NoError(t, s.Close())
		require.NoError(t, os.RemoveAll(filepath.Join(folder.DataPath(), lose)))
		_, err := backup.OpenStore(t.Context(), folder, quiet)
		require.True(t, fault.Is(err, store.Damaged), err)
		err = backup.ReadStore(t.Context(), folder, func(*store.Store) error { return nil })
		require.ErrorContains(t, err, "--salvage")

		draft, path := begin(t, folder)
		_, lost, err := draft.Salvage(t.Context())
		require.NoError(t, err)
		require.Equal(t, storeLost, lost != nil, lose)
		_, err = openStore(t, restore(t, path)).Get("record")
		require.Equal(t, storeLost, err != nil, lose)
	}
}

func TestAScheduleKeepsTheNewestOfItsOwnFiles(t *testing.T) {
	folder, s := newNode(t)
	key, err := age.GenerateX25519Identity() //nolint:staticcheck // Most age keys in use are still X25519.
	require.NoError(t, err)
	schedule := &backup.Schedule{Folder: folder, Store: s, Log: quiet, Settings: config.Backup{
		Every: config.Duration{Duration: time.Hour}, Keep: 2, Dir: t.TempDir(), EncryptTo: []string{key.Recipient().String()},
	}}
	id := schedule.Node.String()
	named := func(age time.Duration) string {
		return "scheduled-" + id[len(id)-8:] + "-" + backup.FileName(time.Now().Add(-age), true)
	}
	oldest, older, byHand := named(3*time.Hour), named(2*time.Hour), "hanse-20200101-000000.zip"
	for _, name := range []string{oldest, older, byHand} {
		require.NoError(t, os.WriteFile(filepath.Join(schedule.Settings.Dir, name), nil, 0o600))
	}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { schedule.Run(ctx) })
	require.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(schedule.Settings.Dir, oldest))
		return err != nil
	}, time.Minute, 10*time.Millisecond)
	stop()
	running.Wait()

	left, err := os.ReadDir(schedule.Settings.Dir)
	require.NoError(t, err)
	require.Len(t, left, 3)
	require.Equal(t, []string{byHand, older}, []string{left[0].Name(), left[1].Name()})
	require.Equal(t, "kept", record(t, openStore(t, restore(t, filepath.Join(schedule.Settings.Dir, left[2].Name()), key))))
	require.Empty(t, schedule.Notices())
}
