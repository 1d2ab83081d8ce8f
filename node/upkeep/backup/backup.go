// Package backup puts a node's keys, settings and store into one file, and makes a node from it.
package backup

import (
	"archive/zip"
	"bytes"
	"compress/flate"
	"context"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"filippo.io/age"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/textfile"
	"hanse/ledger/identity"
	"hanse/node/config"
)

// The members of the ZIP file, besides the folder's own files.
const (
	summaryName = "backup.json"
	storeName   = "store.dump"
)

const format = 1

// Summary says whose backup a file is.
type Summary struct {
	Format  int              `json:"format"`
	Created time.Time        `json:"created"`
	Peer    identity.NodeKey `json:"peer_id"`
	Agent   identity.AgentID `json:"agent_id"`
	Wallet  string           `json:"wallet"`
	// Moved says that the source was retired.
	Moved bool `json:"moved"`
	// Salvaged says that the store was damaged, and may be older than the backup.
	Salvaged bool `json:"salvaged,omitzero"`
}

// folderFiles matches what is copied from the folder as it is.
var folderFiles = []string{"config.toml", "network.json", "agreed.json", "keys/[^.]*"}

// Draft is a backup that is not in its place yet.
type Draft struct {
	// Recipients, if there are any, are the only ones who can open it.
	Recipients []age.Recipient

	folder   config.Folder
	path     string
	file     *os.File
	salvaged bool
}

const draftPattern = ".hanse-backup-*"

// Begin makes sure that the folder has a node and that path can be written, and is new.
func Begin(folder config.Folder, path string) (*Draft, error) {
	if _, err := os.Stat(filepath.Join(string(folder), "keys")); err != nil {
		return nil, fmt.Errorf("there is no node in %s to back up; name its folder with --dir", folder)
	}
	if _, err := os.Lstat(path); err == nil {
		return nil, fmt.Errorf("%s exists already; name a new file", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), draftPattern)
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	return &Draft{folder: folder, path: path, file: file}, nil
}

// Discard removes what an unfinished backup has written.
func (d *Draft) Discard() {
	_ = d.file.Close()
	_ = os.Remove(d.file.Name())
}

// Finish writes the backup, with the store as dump gives it. It puts the file in place once that is on disk
// and has been read back.
func (d *Draft) Finish(moved bool, dump func(io.Writer) error) (Summary, error) {
	keys, err := d.folder.Keys()
	if err != nil {
		return Summary{}, err
	}
	summary := Summary{
		Format: format, Created: time.Now().UTC(), Moved: moved, Salvaged: d.salvaged,
		Peer: identity.NodeOf(keys.Node), Agent: identity.AgentOf(keys.Agent), Wallet: keys.WalletAddress().Hex(),
	}
	dumped := sha256.New()
	identities, err := d.write(summary, func(w io.Writer) error { return dump(io.MultiWriter(w, dumped)) })
	if err != nil {
		return summary, err
	}
	if err := d.file.Sync(); err != nil {
		return summary, err
	}
	if err := readBack(d.file, identities, dumped.Sum(nil)); err != nil {
		return summary, fmt.Errorf("%s did not read back as it was written, and was not kept; check that disk: %w", d.path, err)
	}
	if err := d.file.Close(); err != nil {
		return summary, err
	}
	return summary, rename(d.file.Name(), d.path)
}

// write returns the identities that open the file.
func (d *Draft) write(summary Summary, dump func(io.Writer) error) ([]age.Identity, error) {
	if len(d.Recipients) == 0 {
		return nil, d.writeArchive(d.file, summary, dump)
	}
	encrypted, opener, err := encrypt(d.file, d.Recipients)
	if err != nil {
		return nil, err
	}
	if err := d.writeArchive(encrypted, summary, dump); err != nil {
		return nil, err
	}
	return []age.Identity{opener}, encrypted.Close()
}

func (d *Draft) writeArchive(to io.Writer, summary Summary, dump func(io.Writer) error) error {
	archive := zip.NewWriter(to)
	archive.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, flate.BestSpeed) })
	add := func(name string, write func(io.Writer) error) error {
		header := &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: summary.Created}
		header.SetMode(0o600)
		w, err := archive.CreateHeader(header)
		if err != nil {
			return err
		}
		return write(w)
	}
	if err := add(summaryName, func(w io.Writer) error { return json.MarshalWrite(w, summary) }); err != nil {
		return err
	}
	files := os.DirFS(string(d.folder))
	for _, name := range matching(files) {
		content, err := fs.ReadFile(files, name)
		if err == nil {
			err = add(name, func(w io.Writer) error { _, err := w.Write(content); return err })
		}
		if err != nil {
			return err
		}
	}
	if err := add(storeName, dump); err != nil {
		return err
	}
	return archive.Close()
}

// readBack reads the file as a restore would.
func readBack(file *os.File, identities []age.Identity, dumpHash []byte) error {
	archive, err := openArchive(file, identities)
	if err != nil {
		return err
	}
	if _, _, err := readFiles(archive); err != nil {
		return err
	}
	dump, err := archive.Open(storeName)
	if err != nil {
		return err
	}
	defer dump.Close()
	read := sha256.New()
	if err := store.CheckDump(io.TeeReader(dump, read)); err != nil {
		return err
	}
	if !bytes.Equal(read.Sum(nil), dumpHash) {
		return errors.New("its store differs")
	}
	return nil
}

func matching(files fs.FS) (names []string) {
	for _, pattern := range folderFiles {
		matches, _ := fs.Glob(files, pattern) // Only a malformed pattern fails.
		for _, name := range matches {
			if info, err := fs.Stat(files, name); err != nil || !info.IsDir() {
				names = append(names, name)
			}
		}
	}
	return names
}

func rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	textfile.SyncFolder(filepath.Dir(to))
	return nil
}

// Salvage is Finish for a stopped node whose store is damaged. It saves the last state that is whole. If none
// is, it saves the keys and settings alone, and lost says why.
func (d *Draft) Salvage(ctx context.Context) (summary Summary, lost, err error) {
	if d.folder.Running() {
		return summary, nil, fault.New("running", "a node is running in %s; stop it first", d.folder)
	}
	d.salvaged = true
	summary, err = d.Finish(false, func(w io.Writer) error { return store.Salvage(ctx, d.folder.DataPath(), w) })
	if !fault.Is(err, store.Damaged) {
		return summary, nil, err
	}
	lost = err
	d.Discard()
	if d.file, err = os.CreateTemp(filepath.Dir(d.path), draftPattern); err != nil {
		return summary, lost, err
	}
	summary, err = d.Finish(false, func(io.Writer) error { return nil })
	return summary, lost, err
}
