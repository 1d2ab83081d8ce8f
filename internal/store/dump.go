package store

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"

	"github.com/dgraph-io/badger/v4"

	"hanse/internal/fault"
)

// dumpHeader comes before each key and value in a dump, big-endian.
type dumpHeader struct {
	KeySize   uint16
	ValueSize uint32
	// ExpiresAt is in Unix seconds; zero means never.
	ExpiresAt uint64
}

// Dump writes one consistent snapshot while updates go on. Badger's own Backup reads each key range
// at another instant, which could tear an update in two.
// It fails if any of the store is damaged.
func (s *Store) Dump(ctx context.Context, to io.Writer) error {
	if s.health != nil {
		if err := s.health.checkTables(ctx); err != nil {
			return err
		}
	}
	return s.dump(ctx, to, false)
}

// dump leaves out the unreadable values that would expire anyway, if it is lenient.
func (s *Store) dump(ctx context.Context, to io.Writer, lenient bool) error {
	w := bufio.NewWriterSize(to, 64<<10)
	err := s.eachItem(ctx, func(r snapshot, item *badger.Item) error {
		err := r.value(item, func(value []byte) error {
			// The writer's first error comes again from each later call.
			_ = binary.Write(w, binary.BigEndian, dumpHeader{uint16(len(item.Key())), uint32(len(value)), item.ExpiresAt()})
			_, _ = w.Write(item.Key())
			_, err := w.Write(value)
			return err
		})
		if lenient && item.ExpiresAt() != 0 && fault.Is(err, Damaged) {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	return w.Flush()
}

// CheckDump reads a dump to its end, and fails if that is in the middle of a record.
func CheckDump(from io.Reader) error {
	for r := bufio.NewReader(from); ; {
		var header dumpHeader
		err := binary.Read(r, binary.BigEndian, &header)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			_, err = r.Discard(int(header.KeySize) + int(header.ValueSize))
		}
		if err != nil {
			return err
		}
	}
}

// Fill reads a dump into a new store that nothing else uses yet.
func (s *Store) Fill(ctx context.Context, from io.Reader) error {
	for r := bufio.NewReader(from); ; {
		if _, err := r.Peek(1); errors.Is(err, io.EOF) {
			// The batches went past the writer, whose next commit shows them to readers and marks them.
			return s.Update(checkFormat)
		}
		if err := errors.Join(s.checkRoom(fillStep), ctx.Err()); err != nil {
			return err
		}
		if err := s.fillSome(r); err != nil {
			return err
		}
	}
}

// fillStep bounds a batch, in which Badger counts a large value as a few bytes.
const fillStep = 4 << 20

func (s *Store) fillSome(r io.Reader) error {
	batch := s.db.NewWriteBatch()
	defer batch.Cancel()
	for filled := int64(0); filled < fillStep; {
		var header dumpHeader
		if err := binary.Read(r, binary.BigEndian, &header); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		size := int64(header.KeySize) + int64(header.ValueSize)
		if size > s.db.Opts().ValueLogFileSize {
			return errors.New("the dump is damaged")
		}
		record := make([]byte, size)
		if _, err := io.ReadFull(r, record); err != nil {
			return err
		}
		entry := badger.NewEntry(record[:header.KeySize], record[header.KeySize:])
		entry.ExpiresAt = header.ExpiresAt
		if err := batch.SetEntry(entry); err != nil {
			return err
		}
		filled += size
	}
	return batch.Flush()
}
