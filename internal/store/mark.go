package store

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/dgraph-io/ristretto/v2/z"
)

// markName is a file that holds the number of the last commit, so that a log that has lost its end can be
// told from one that ends there. It is written after each sync and is not synced itself, so a power cut
// can leave it behind the data, but never ahead.
const markName = "COMMITTED"

type mark struct {
	// Since is the last commit before the file was made. Later ones leave no gap in the numbers.
	Since, Last uint64
	// Journaled counts the journal's commits after Last, which is Badger's.
	Journaled uint32
}

// readMark finds none in a store of an earlier release. One that is itself damaged has lost no data.
func readMark(dir string) (m mark, ok bool) {
	raw, _ := os.ReadFile(filepath.Join(dir, markName))
	_, err := binary.Decode(raw, binary.BigEndian, &m)
	if err != nil || string(raw) != string(m.encode()) {
		return mark{}, false
	}
	return m, true
}

func (m mark) encode() []byte {
	raw := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 24), m.Since), m.Last)
	raw = binary.BigEndian.AppendUint32(raw, m.Journaled)
	return binary.BigEndian.AppendUint32(raw, crc32.ChecksumIEEE(raw))
}

// marker keeps the file up to date. It is nil for a store in memory.
type marker struct {
	mark
	// file is mapped, which spares each commit a system call.
	file *z.MmapFile
}

func openMarker(dir string, last uint64) (*marker, error) {
	m, ok := readMark(dir)
	if !ok {
		m.Since = last
	}
	file, err := os.OpenFile(filepath.Join(dir, markName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	// On a full disk this fails, where a first write through the map would kill the process.
	_, err = file.WriteAt(m.encode(), 0)
	if err = errors.Join(err, file.Truncate(int64(len(m.encode())))); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	mapped, err := z.OpenMmapFileUsing(file, 0, true)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &marker{m, mapped}, nil
}

func (m *marker) set(last journalHeader) {
	if m != nil {
		m.Last, m.Journaled = last.Base, last.Number
		copy(m.file.Data, m.encode())
	}
}

func (m *marker) close() error {
	if m == nil {
		return nil
	}
	return m.file.Close(-1)
}
