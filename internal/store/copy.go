package store

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/dgraph-io/badger/v4/pb"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/badger/v4/y"
	"google.golang.org/protobuf/proto"

	"hanse/internal/fault"
)

// WithCopy lends out a temporary copy of a closed store. Badger cannot open one on a read-only disk
// after a crash, since it must cut its logs.
func WithCopy(dir string, use func(*Store) error) error {
	if err := inspect(dir, checkOnly); err != nil {
		return err
	}
	return inTempDir(append(dataFiles(dir), filepath.Join(dir, badger.ManifestFilename)), func(temp string) error {
		s, err := Open(temp, slog.New(slog.DiscardHandler))
		if err != nil {
			return err
		}
		return errors.Join(use(s), s.Close())
	})
}

// Salvage dumps a damaged store as of the last commit before the damage, less the expiring values that it
// cannot read, such as results, events and ended channel calls. It fails, with the code Damaged, if no such state
// is left, as when a table is damaged: records with holes in them would have the node pay the wrong amounts.
func Salvage(ctx context.Context, dir string, to io.Writer) error {
	tables, logs, err := soundFiles(dir)
	if err != nil {
		return err
	}
	return inTempDir(slices.Concat(tables, logs, filesOf(dir, valueLogExt), filesOf(dir, journalExt)), func(temp string) error {
		if err := errors.Join(writeManifest(temp, tables), mendLogs(temp)); err != nil {
			return err
		}
		s, err := open(diskOptions(temp).WithLogger(nil), nil)
		if err != nil {
			return err
		}
		return errors.Join(s.dump(ctx, to, true), s.Close())
	})
}

// soundFiles returns the tables, and the write-ahead logs that continue them with no gap.
func soundFiles(dir string) (tables, logs []string, err error) {
	if err := refuseKeptTables(dir); err != nil {
		return nil, nil, err
	}
	// A MANIFEST that is short or unreadable still leaves the tables themselves.
	listed, _ := listedTables(dir)
	var reached, inListed uint64
	for _, path := range listed {
		last, err := readTable(path, checkOnly)
		if err != nil {
			return nil, nil, err
		}
		tables, inListed = append(tables, path), max(inListed, last)
	}
	reached = inListed
	for _, path := range filesOf(dir, tableExt) {
		if slices.Contains(listed, path) {
			continue
		}
		last, err := readTable(path, checkOnly)
		if err != nil && listed == nil {
			return nil, nil, err
		}
		if last > inListed {
			tables, reached = append(tables, path), max(reached, last)
		}
	}
	mark, marked := readMark(dir)
	reached = max(reached, mark.Since)
	for _, path := range filesOf(dir, writeAheadExt) {
		held, err := readCommits(path)
		if err != nil && !fault.Is(err, Damaged) {
			return nil, nil, err
		}
		if held.first == 0 && err != nil || marked && held.first > reached+1 {
			break
		}
		logs, reached = append(logs, path), max(reached, held.last)
		if err != nil {
			break
		}
	}
	if len(tables)+len(logs) == 0 {
		return nil, nil, damage(dir, "holds no sound table or log")
	}
	return tables, logs, nil
}

// writeManifest puts every table in the top level, where they may overlap.
func writeManifest(dir string, tables []string) error {
	var set pb.ManifestChangeSet
	for _, path := range tables {
		id, _ := table.ParseFileID(path)
		set.Changes = append(set.Changes, &pb.ManifestChange{Id: id, Op: pb.ManifestChange_CREATE, Compression: uint32(options.Snappy)})
	}
	changes, err := proto.Marshal(&set)
	if err != nil {
		return err
	}
	const magic = "Bdgr\x00\x00\x00\x08"
	header := binary.BigEndian.AppendUint32([]byte(magic), uint32(len(changes)))
	header = binary.BigEndian.AppendUint32(header, crc32.Checksum(changes, y.CastagnoliCrcTable))
	return os.WriteFile(filepath.Join(dir, badger.ManifestFilename), append(header, changes...), 0o600)
}

// mendLogs clears the value logs' headers, and adds an empty last log so that Badger cuts none of the others.
func mendLogs(dir string) error {
	for _, path := range append(filesOf(dir, valueLogExt), filepath.Join(dir, "999999"+valueLogExt)) {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		_, err = file.Write(make([]byte, logHeaderSize))
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return removeEmptyFiles(dir)
}

func inTempDir(files []string, use func(temp string) error) error {
	temp, err := os.MkdirTemp("", "hanse-store-")
	if err == nil {
		defer os.RemoveAll(temp)
	}
	for _, path := range files {
		if err == nil {
			err = copyFile(path, filepath.Join(temp, filepath.Base(path)))
		}
	}
	if err != nil {
		return errors.Join(errors.New("cannot make a temporary copy of the store; set TMPDIR to a folder with room for one"), err)
	}
	return use(temp)
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

func sizeOf(path string) (int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
