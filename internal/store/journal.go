package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/dgraph-io/badger/v4/y"
)

// The journal keeps on disk the commits that Badger has not been given yet. A commit of Badger's own costs several
// times as much, and most records change again within moments.
//
// Each commit is a header, its records as in a dump, and a checksum. After a flush the file is written again from
// its start, since a write that does not lengthen a file needs no sync of the file system's own records.
const (
	journalExt  = ".journal"
	journalName = "recent" + journalExt
	// journalSize is the most that is written between two flushes, and journalStep how the file grows to that.
	journalSize, journalStep = 4 << 20, 256 << 10
)

// journalHeader is big-endian.
type journalHeader struct {
	// Base is the number of Badger's commit that the journal continues.
	Base uint64
	// Salt is new after each flush, so that no value left from before can pass for a commit.
	Salt uint64
	// Number counts from 1.
	Number, Size uint32
}

func (h journalHeader) appendTo(to []byte) []byte {
	order := binary.BigEndian
	return order.AppendUint32(order.AppendUint32(order.AppendUint64(order.AppendUint64(to, h.Base), h.Salt), h.Number), h.Size)
}

const journalHeaderSize = 24

// journal writes nothing for a store in memory, which has no dir.
type journal struct {
	dir  string
	file *journalFile
	// last is the header of the last commit.
	last journalHeader
	// end is where the next commit goes.
	end    int
	buffer []byte
}

// restart follows a flush.
func (j *journal) restart(base uint64) {
	j.last, j.end = journalHeader{Base: base, Salt: rand.Uint64()}, 0
}

// append returns once the newest version of each key is on disk.
func (j *journal) append(keys []*versions) (err error) {
	commit := j.last.appendTo(j.buffer[:0]) // This keeps room for the header, which needs the size.
	for _, h := range keys {
		commit = append(appendRecordKey(commit, h.key, h.newest.write), h.newest.value...)
	}
	j.last.Number++
	j.last.Size = uint32(len(commit) - journalHeaderSize)
	j.last.appendTo(commit[:0])
	commit = binary.BigEndian.AppendUint32(commit, crc32.Checksum(commit, y.CastagnoliCrcTable))
	j.buffer = commit
	at := j.end
	j.end += len(commit)
	if j.dir == "" {
		return nil
	}
	if j.file == nil {
		if j.file, err = createJournalFile(j.dir); err != nil {
			return err
		}
	}
	return j.file.write(commit, at)
}

// close deletes the file if Badger has all that is in it.
func (j *journal) close() {
	if j.file == nil {
		return
	}
	_ = j.file.Close() // Each write was synced.
	if j.end == 0 {
		_ = os.Remove(j.file.Name()) // The next start ignores it.
	}
}

// journaled is the sound start of a journal.
type journaled struct {
	// last is the header of its last commit. Its number is zero if there is none.
	last    journalHeader
	records []byte
	rest    []byte
}

// isBroken says that a later commit follows a bad one. A crash tears only the one that was under way.
func (held journaled) isBroken() bool {
	afterNext := held.last
	afterNext.Number += 2
	return bytes.Contains(held.rest, afterNext.appendTo(nil)[:journalHeaderSize-4])
}

func readJournal(dir string) (held journaled, err error) {
	if dir == "" {
		return held, nil
	}
	rest, err := os.ReadFile(filepath.Join(dir, journalName))
	if errors.Is(err, fs.ErrNotExist) {
		return held, nil
	}
	for {
		var h journalHeader
		_, short := binary.Decode(rest, binary.BigEndian, &h)
		if short == nil && held.last.Number == 0 {
			held.last.Base, held.last.Salt = h.Base, h.Salt
		}
		follows := h.Number == held.last.Number+1 && h.Salt == held.last.Salt
		if short != nil || !follows || int64(h.Size) > int64(len(rest)-journalHeaderSize-crc32.Size) {
			break
		}
		end := journalHeaderSize + int(h.Size)
		if crc32.Checksum(rest[:end], y.CastagnoliCrcTable) != binary.BigEndian.Uint32(rest[end:]) {
			break
		}
		held.last, held.records = h, append(held.records, rest[journalHeaderSize:end]...)
		rest = rest[end+crc32.Size:]
	}
	held.rest = rest
	return held, err
}

// inspectJournal makes sure that the journal holds every commit made since Badger's last one.
func inspectJournal(dir string, last uint64) error {
	path := filepath.Join(dir, journalName)
	held, err := readJournal(dir)
	if err != nil {
		return err
	}
	if held.last.Base > last && held.last.Number > 0 {
		return errLacksCommits(dir, last+1, held.last.Base)
	}
	if held.last.Base != last {
		held = journaled{}
	}
	mark, _ := readMark(dir)
	if held.isBroken() || mark.Last == last && mark.Journaled > held.last.Number {
		return damage(path, "cannot be read past its first %d commits", held.last.Number)
	}
	return nil
}
