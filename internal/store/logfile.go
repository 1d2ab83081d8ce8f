package store

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"github.com/dgraph-io/badger/v4/y"
)

// Badger takes any bad record in a log for the end that a crash tore, and cuts the file there. This file
// reads the write-ahead logs and the value logs, which have one format, to tell the two apart.

const (
	writeAheadExt, valueLogExt, tableExt = ".mem", ".vlog", ".sst"

	// logHeaderSize is a key id, which is zero, and twelve bytes that only encryption uses.
	logHeaderSize = 20
	// The flags of a record whose value is in a value log, and of the record that ends a commit.
	flagPointer, flagCommit = 1 << 1, 1 << 7
	// commitKey, and then the commit's number, is the key of the record that ends one.
	commitKey = "!badger!txn"
)

// logRecord is valid only during its visit.
type logRecord struct {
	flags      byte
	key, value []byte
}

// logEnd is where a log's sound records end.
type logEnd struct {
	offset int64
	// clean says that only zeros follow.
	clean bool
}

func checkLogHeader(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var keyID [8]byte
	_, _ = file.Read(keyID[:]) // A log that is shorter holds nothing.
	if !isZero(keyID[:]) {
		return damage(path, "has a bad header")
	}
	return nil
}

func readLog(path string, visit func(logRecord)) (end logEnd, err error) {
	if err := checkLogHeader(path); err != nil {
		return end, err
	}
	file, err := os.Open(path)
	if err != nil {
		return end, err
	}
	defer file.Close()
	end.offset = logHeaderSize
	r := bufio.NewReaderSize(io.NewSectionReader(file, end.offset, 1<<40), 256<<10)
	var raw []byte
	for {
		var record logRecord
		var ok bool
		if record, raw, ok = readRecord(r, raw); !ok {
			break
		}
		visit(record)
		end.offset += int64(len(raw))
	}
	end.clean, err = onlyZeros(io.NewSectionReader(file, end.offset, 1<<40))
	return end, err
}

// readRecord reads two bytes of flags, the key's size, the value's size, an expiry, the key, the value and a checksum.
func readRecord(r *bufio.Reader, buffer []byte) (record logRecord, raw []byte, ok bool) {
	const longestHeader = 22
	header, _ := r.Peek(longestHeader)
	start := 2
	var fields [3]uint64
	for i := range fields {
		var n int
		if fields[i], n = binary.Uvarint(header[min(start, len(header)):]); n <= 0 {
			return record, buffer, false
		}
		start += n
	}
	keySize, valueSize := fields[0], fields[1]
	if keySize == 0 || keySize > 1<<16 || valueSize > valueLogSize {
		return record, buffer, false
	}
	end := start + int(keySize+valueSize)
	raw = slices.Grow(buffer[:0], end+crc32.Size)[:end+crc32.Size]
	if _, err := io.ReadFull(r, raw); err != nil {
		return record, raw, false
	}
	record = logRecord{flags: raw[0], key: raw[start:][:keySize], value: raw[start+int(keySize) : end]}
	return record, raw, crc32.Checksum(raw[:end], y.CastagnoliCrcTable) == binary.BigEndian.Uint32(raw[end:])
}

func isZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }

func onlyZeros(r io.Reader) (bool, error) {
	buffer := make([]byte, 256<<10)
	for {
		n, err := r.Read(buffer)
		switch {
		case !isZero(buffer[:n]):
			return false, nil
		case errors.Is(err, io.EOF):
			return true, nil
		case err != nil:
			return false, err
		}
	}
}

// commits is the numbers of the first and last commit that a write-ahead log holds, or zeros.
type commits struct{ first, last uint64 }

// readCommits fails if a later commit follows a bad record. A crash tears only the one that was under way.
func readCommits(path string) (held commits, err error) {
	end, err := readLog(path, func(record logRecord) {
		if record.flags&flagCommit != 0 {
			held.last = y.ParseTs(record.key)
			if held.first == 0 {
				held.first = held.last
			}
		}
	})
	if err != nil || end.clean {
		return held, err
	}
	whole, err := os.ReadFile(path)
	if err != nil {
		return held, err
	}
	after := whole[end.offset:]
	// A commit's number is stored inverted, so it starts with bytes that no text in a value has.
	ends := bytes.Count(after, []byte(commitKey+"\xff\xff"))
	// A log's first commit can have any number.
	hasAfterNext := held.last > 0 && bytes.Contains(after, y.KeyWithTs([]byte(commitKey), held.last+2))
	if ends > 1 || hasAfterNext {
		return held, damage(path, "has a bad record at byte %d, with commits after it", end.offset)
	}
	return held, nil
}

// pointer is where a value lies in the value logs.
type pointer struct{ file, size, offset uint32 }

func parsePointer(flags byte, value []byte) (p pointer, ok bool) {
	if flags&flagPointer == 0 || len(value) != 12 {
		return p, false
	}
	order := binary.NativeEndian
	return pointer{order.Uint32(value), order.Uint32(value[4:]), order.Uint32(value[8:])}, true
}
