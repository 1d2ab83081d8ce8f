package backup

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"

	"filippo.io/age"
	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/channel"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/textfile"
	"hanse/ledger"
	"hanse/ledger/network"
	"hanse/node/config"
	"hanse/node/market/host"
	"hanse/node/people"
	"hanse/node/role/gateway"
	"hanse/node/tokens"
	"hanse/node/upkeep/copies"
	"hanse/node/upkeep/upgrade"
)

// maxFile bounds each member but the store.
const maxFile = network.MaxBytes

// Restore makes a node in a folder that holds none. A config.toml that is there already is kept.
// The node starts a new epoch, and reads what its wallet has paid since before it pays anything.
// Unless the node was moved, no token works as before, since any may have been revoked after the backup.
func Restore(ctx context.Context, folder config.Folder, path string, identities ...age.Identity) (Summary, error) {
	file, err := os.Open(path)
	if err != nil {
		return Summary{}, err
	}
	defer file.Close()
	archive, err := openArchive(file, identities)
	if fault.Is(err, "encrypted_backup") {
		return Summary{}, err
	}
	if err != nil {
		return Summary{}, damaged(path, err)
	}
	summary, files, err := readFiles(archive)
	if err != nil {
		return summary, damaged(path, err)
	}
	if summary.Format != format {
		return summary, fmt.Errorf("%s has format %d and this hanse reads format %d: run a newer hanse", path, summary.Format, format)
	}

	unlock, err := folder.Lock(ctx)
	if err != nil {
		return summary, err
	}
	defer unlock()
	for _, name := range []string{"keys", "data", "network.json"} {
		if _, err := os.Lstat(filepath.Join(string(folder), name)); !errors.Is(err, fs.ErrNotExist) {
			return summary, fault.New("folder_in_use",
				"%s holds a node already, whose keys may hold money; restore into another --dir, or move this one aside", folder)
		}
	}
	draft := folder.DataPath() + ".restoring"
	if err := os.RemoveAll(draft); err != nil {
		return summary, err
	}
	defer os.RemoveAll(draft)
	if err := restoreStore(ctx, archive, draft, summary); err != nil {
		return summary, fmt.Errorf("restore the store from %s: %w", path, err)
	}
	// The store goes first: with it and no keys a node refuses to start, but with keys alone it would
	// start afresh and know nothing of its payments.
	if err := rename(draft, folder.DataPath()); err != nil {
		return summary, err
	}
	if !summary.Moved {
		delete(files, "keys/api.token") // The first start makes another.
	}
	for name, content := range files {
		if err := textfile.Create(filepath.Join(string(folder), name), content); err != nil && !errors.Is(err, fs.ErrExist) {
			return summary, err
		}
	}
	return summary, nil
}

// EndAccess is for a store that is older than what the node has done, and so may hold what was revoked since.
func EndAccess(s *store.Store) error {
	return errors.Join(tokens.SuspendAll(s), gateway.EndSecrets(s), people.EndSessions(s), host.UnpublishAll(s))
}

func damaged(path string, why error) error {
	return fault.New("bad_backup", "%s is not a whole hanse backup, and nothing was restored: %v", path, why)
}

// readFiles reads all but the store. The archive's checksums are checked as each member ends.
func readFiles(archive fs.FS) (summary Summary, files map[string][]byte, err error) {
	files = map[string][]byte{}
	for _, name := range append(matching(archive), summaryName) {
		member, err := archive.Open(name)
		if err != nil {
			return summary, nil, err
		}
		files[name], err = io.ReadAll(http.MaxBytesReader(nil, member, maxFile))
		if err = errors.Join(err, member.Close()); err != nil {
			return summary, nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	if err := json.Unmarshal(files[summaryName], &summary); err != nil {
		return summary, nil, err
	}
	delete(files, summaryName)
	for _, key := range []string{"node", "agent", "wallet", "gas"} {
		if summary.Format == format && files["keys/"+key+".key"] == nil {
			return summary, nil, fmt.Errorf("it lacks keys/%s.key", key)
		}
	}
	return summary, files, nil
}

func restoreStore(ctx context.Context, archive fs.FS, dir string, summary Summary) (err error) {
	dump, err := archive.Open(storeName)
	if err != nil {
		return err
	}
	defer dump.Close()
	s, err := store.Open(dir, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if err := s.Fill(ctx, dump); err != nil {
		return err
	}
	if err := upgrade.Run(ctx, s, upgrade.Steps, nil, slog.New(slog.DiscardHandler)); err != nil {
		return err
	}
	complete := summary.Created
	if summary.Salvaged {
		if complete, err = copies.LastRan(s); err != nil {
			return err
		}
	}
	if !summary.Moved {
		if err := errors.Join(EndAccess(s), copies.NoteRestore(s)); err != nil {
			return err
		}
	}
	return errors.Join(ledger.NewEpoch(s), escrow.NoteRestore(s, common.HexToAddress(summary.Wallet), complete, summary.Moved), channel.NoteRestore(s, complete))
}
