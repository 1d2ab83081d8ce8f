package store

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"

	"github.com/dgraph-io/badger/v4"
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
func (s *Store) Dump(ctx context.Context, to io.Writer) error {
	w := bufio.NewWriterSize(to, 64<<10)
	return s.View(func(r Reader) error {
		items := r.(snapshot).txn.NewIterator(badger.IteratorOptions{})
		defer items.Close()
		for items.Rewind(); items.Valid(); items.Next() {
			item := items.Item()
			err := item.Value(func(value []byte) error {
				// The writer's first error comes again from each later call.
				_ = binary.Write(w, binary.BigEndian, dumpHeader{uint16(len(item.Key())), uint32(len(value)), item.ExpiresAt()})
				_, _ = w.Write(item.Key())
				_, err := w.Write(value)
				return err
			})
			if err = errors.Join(err, ctx.Err()); err != nil {
				return err
			}
		}
		return w.Flush()
	})
}

// Fill reads a dump into a new store that nothing else uses yet.
func (s *Store) Fill(ctx context.Context, from io.Reader) error {
	for r := bufio.NewReader(from); ; {
		if _, err := r.Peek(1); errors.Is(err, io.EOF) {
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
