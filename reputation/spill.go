package reputation

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math/bits"
	"os"
	"slices"
	"sync"
	"sync/atomic"
)

// spillAfter is how many bytes of long pairs stay in memory. Among 10,000 nodes a year's come to 85 MB.
const spillAfter = 8 << 20

// The file grows only while the disk has spareRoom beyond what the store needs. It looks again after each roomStep.
const spareRoom, roomStep = 256 << 20, 1 << 20

// spill holds packed pairs: the first in memory, and the rest in a file that has no name, and so goes with the process.
// A recompute reads only the pairs that have changed. The Book's lock guards it.
type spill struct {
	// dir is empty if all must stay in memory. memory is the room that is left there.
	dir    string
	memory int
	// room, if set, says why the disk cannot spare that much. cleared is how long it has let the file grow.
	room    func(size uint64) error
	cleared int64
	file    *os.File
	// The file is slots, each a power of two long. vacant has those that can be used again, by that power.
	end    int64
	vacant [bits.UintSize][]int64
	failed atomic.Pointer[error]
}

// stowed is some bytes, or else where the file has them.
type stowed struct {
	bytes     []byte
	at        int64
	size, sum uint32
}

func slotPower(size int) int { return bits.Len(uint(size)) }

// put copies b. A full disk costs only memory.
func (s *spill) put(b []byte) stowed {
	if s.dir != "" && s.memory < len(b) {
		at, err := s.write(b)
		if err == nil {
			return stowed{at: at, size: uint32(len(b)), sum: crc32.ChecksumIEEE(b)}
		}
		s.dir = ""
	}
	s.memory -= len(b)
	return stowed{bytes: slices.Clone(b)}
}

func (s *spill) write(b []byte) (at int64, err error) {
	if s.room != nil && s.end >= s.cleared {
		if err := s.room(spareRoom); err != nil {
			return 0, err
		}
		s.cleared = s.end + roomStep
	}
	if s.file == nil {
		s.file, err = namelessFile(s.dir)
		if err != nil {
			return 0, err
		}
	}
	power := slotPower(len(b))
	if vacant := s.vacant[power]; len(vacant) > 0 {
		at, s.vacant[power] = vacant[len(vacant)-1], vacant[:len(vacant)-1]
	} else {
		at, s.end = s.end, s.end+1<<power
	}
	_, err = s.file.WriteAt(b, at)
	return at, err
}

// namelessFile is closed by the collector, since Views outlive their Book. It fails where an open file cannot be removed.
func namelessFile(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, ".scores-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	return file, nil
}

func (s *spill) free(old stowed) {
	s.memory += len(old.bytes)
	if old.size > 0 {
		power := slotPower(int(old.size))
		s.vacant[power] = append(s.vacant[power], old.at)
	}
}

var spillBuffers = sync.Pool{New: func() any { return new([]byte) }}

// read visits nil if the file has failed, which err then says.
func (s *spill) read(held stowed, visit func([]byte)) {
	if held.size == 0 {
		visit(held.bytes)
		return
	}
	buffer := spillBuffers.Get().(*[]byte)
	defer spillBuffers.Put(buffer)
	*buffer = slices.Grow((*buffer)[:0], int(held.size))
	b := (*buffer)[:held.size]
	_, err := s.file.ReadAt(b, held.at)
	if err == nil && crc32.ChecksumIEEE(b) != held.sum {
		err = errors.New("the disk has changed it")
	}
	if err != nil {
		s.failed.Store(new(fmt.Errorf("read the scores' scratch file: %w", err)))
		b = nil
	}
	visit(b)
}

func (s *spill) err() error {
	if failure := s.failed.Load(); failure != nil {
		return *failure
	}
	return nil
}
