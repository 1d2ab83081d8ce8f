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

const dumpHeaderSize = 14

func appendRecordKey(to []byte, key string, w write) []byte {
	order := binary.BigEndian
	to = order.AppendUint16(to, uint16(len(key)))
	to = order.AppendUint32(to, uint32(len(w.value)))
	return append(order.AppendUint64(to, w.expiresAt), key...)
}

// nextRecord returns io.EOF only between records.
func nextRecord(r io.Reader) (key []byte, w write, err error) {
	var header dumpHeader
	if err := binary.Read(r, binary.BigEndian, &header); err != nil {
		return nil, w, err
	}
	size := int64(header.KeySize) + int64(header.ValueSize)
	if size > valueLogSize {
		return nil, w, errors.New("the dump is damaged")
	}
	record := make([]byte, size)
	_, err = io.ReadFull(r, record)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return record[:header.KeySize], write{value: record[header.KeySize:], expiresAt: header.ExpiresAt}, err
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
	err := s.eachEntry(ctx, "", func(r snapshot, e entry) error {
		err := r.value(e, func(value []byte) error {
			// The writer's first error comes again from each later call.
			_, _ = w.Write(appendRecordKey(w.AvailableBuffer(), e.key, write{value: value, expiresAt: e.expiresAt}))
			_, err := w.Write(value)
			return err
		})
		if lenient && e.expiresAt != 0 && fault.Is(err, Damaged) {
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
			return s.showFilled()
		}
		if err := errors.Join(s.checkRoom(fillStep), ctx.Err()); err != nil {
			return err
		}
		if err := s.fillSome(r); err != nil {
			return err
		}
	}
}

// showFilled has the writer flush. The batches went past it, so it has yet to show them to readers and mark them.
func (s *Store) showFilled() error {
	filled := snapshot{base: newBase(s.db), recent: newRecent(), health: s.health}
	defer filled.base.txn.Discard()
	format, err := Load[int](filled, formatKey)
	if err == nil {
		err = s.Update(func(tx *Tx) error { return tx.SetFormat(format) })
	}
	if err != nil {
		return err
	}
	return s.Update(checkFormat)
}

// fillStep bounds a batch, in which Badger counts a large value as a few bytes.
const fillStep = 4 << 20

func (s *Store) fillSome(r io.Reader) error {
	batch := s.db.NewWriteBatch()
	defer batch.Cancel()
	for filled := int64(0); filled < fillStep; {
		key, w, err := nextRecord(r)
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = batch.SetEntry(&badger.Entry{Key: key, Value: w.value, ExpiresAt: w.expiresAt})
		}
		if err != nil {
			return err
		}
		filled += int64(len(key) + len(w.value))
	}
	return batch.Flush()
}
