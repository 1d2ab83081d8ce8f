package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/y"
)

// Exists reports whether dir holds any of a store's data.
func Exists(dir string) bool {
	_, marked := readMark(dir)
	return marked || slices.ContainsFunc(dataFiles(dir), func(path string) bool {
		size, _ := sizeOf(path) // Whatever opens it next reports that it is unreadable.
		return size > 0
	})
}

func dataFiles(dir string) []string {
	return slices.Concat(filesOf(dir, tableExt), filesOf(dir, valueLogExt), filesOf(dir, writeAheadExt), filesOf(dir, journalExt))
}

// inspect reads a closed store for the damage that Badger, in opening it, would tidy away or panic on.
// It changes nothing. It reads the tables' blocks only if visitBlock is not nil.
func inspect(dir string, visitBlock func([]byte)) error {
	if !Exists(dir) {
		return nil
	}
	if err := refuseKeptTables(dir); err != nil {
		return err
	}
	if err := inspectKeyRegistry(filepath.Join(dir, badger.KeyRegistryFileName)); err != nil {
		return err
	}
	tables, err := listedTables(dir)
	if err != nil {
		return err
	}
	var inTables uint64
	for _, path := range tables {
		last, err := readTable(path, visitBlock)
		if err != nil {
			return err
		}
		inTables = max(inTables, last)
	}
	logs, err := inspectCommits(dir, inTables)
	if err != nil {
		return err
	}
	if err := inspectUnlisted(dir, tables, inTables, logs); err != nil {
		return err
	}
	return inspectValueLogs(dir, tables)
}

// inspectKeyRegistry expects what Badger writes for a store that is not encrypted. It makes a missing one anew.
func inspectKeyRegistry(path string) error {
	const randomBytes, greeting = 16, "Hello Badger"
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && string(content[min(len(content), randomBytes):]) != greeting {
		return damage(path, "cannot be read")
	}
	return err
}

// inspectCommits makes sure that the write-ahead logs and the journal hold every commit that the tables lack.
func inspectCommits(dir string, inTables uint64) (logs commits, err error) {
	mark, marked := readMark(dir)
	reached := max(inTables, mark.Since)
	for _, path := range filesOf(dir, writeAheadExt) {
		held, err := readCommits(path)
		if err != nil {
			return logs, err
		}
		if marked && held.first > reached+1 {
			return logs, errLacksCommits(dir, reached+1, held.first-1)
		}
		reached = max(reached, held.last)
		if logs.first == 0 {
			logs.first = held.first
		}
		logs.last = max(logs.last, held.last)
	}
	if reached < mark.Last {
		return logs, errLacksCommits(dir, reached+1, mark.Last)
	}
	return logs, inspectJournal(dir, reached)
}

func errLacksCommits(dir string, first, last uint64) error {
	return damage(dir, "lacks commits %d to %d: its MANIFEST or a log was cut short, or a file is missing", first, last)
}

// inspectUnlisted looks at the tables that Badger would delete. A crash leaves some, whose commits are elsewhere too.
func inspectUnlisted(dir string, listed []string, inTables uint64, logs commits) error {
	for _, path := range filesOf(dir, tableExt) {
		if slices.Contains(listed, path) {
			continue
		}
		last, err := readTable(path, nil)
		if err == nil && last > inTables && (last < logs.first || last > logs.last) {
			return damage(filepath.Join(dir, badger.ManifestFilename), "was cut short, and does not name %s", filepath.Base(path))
		}
	}
	return nil
}

// inspectValueLogs lets Badger cut the last value log only where no commit points past the cut.
func inspectValueLogs(dir string, tables []string) error {
	paths := filesOf(dir, valueLogExt)
	if len(paths) == 0 {
		return nil
	}
	for _, path := range paths {
		if err := checkLogHeader(path); err != nil {
			return err
		}
	}
	path := paths[len(paths)-1]
	end, err := readLog(path, func(logRecord) {})
	if err != nil || end.clean {
		return err
	}
	number, _ := strconv.Atoi(strings.TrimSuffix(filepath.Base(path), valueLogExt)) // Badger refuses any other name.
	needed := false
	err = eachPointer(dir, tables, func(p pointer) {
		needed = needed || int(p.file) == number && int64(p.offset) >= end.offset
	})
	if err == nil && needed {
		return damage(path, "has a bad record at byte %d", end.offset)
	}
	return err
}

func eachPointer(dir string, tables []string, visit func(pointer)) error {
	consider := func(flags byte, value []byte) {
		if p, ok := parsePointer(flags, value); ok {
			visit(p)
		}
	}
	for _, path := range tables {
		_, err := readTable(path, func(block []byte) {
			eachValue(block, func(v y.ValueStruct) { consider(v.Meta, v.Value) })
		})
		if err != nil {
			return err
		}
	}
	for _, path := range filesOf(dir, writeAheadExt) {
		if _, err := readLog(path, func(r logRecord) { consider(r.flags, r.value) }); err != nil {
			return err
		}
	}
	return nil
}

// removeEmptyFiles clears what a crash leaves while Badger makes or deletes a log, which it refuses to
// open, and its tally of garbage if that is too short to use.
func removeEmptyFiles(dir string) (err error) {
	const tallySize = 1 << 20
	remove := func(path string, below int64) {
		if size, missing := sizeOf(path); missing == nil && size < below {
			err = errors.Join(err, os.Remove(path))
		}
	}
	for _, path := range slices.Concat(filesOf(dir, writeAheadExt), filesOf(dir, valueLogExt)) {
		remove(path, logHeaderSize)
	}
	remove(filepath.Join(dir, "DISCARD"), tallySize)
	return err
}

// isSmall is true of a store whose every byte can be checked while the node starts.
func isSmall(dir string) bool {
	var total int64
	for _, path := range slices.Concat(filesOf(dir, tableExt), filesOf(dir, valueLogExt)) {
		size, _ := sizeOf(path) // One that cannot be read is reported by the check.
		total += min(size, valueLogSize)
	}
	return total <= 128<<20
}
