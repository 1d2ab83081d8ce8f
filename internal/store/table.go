package store

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/fb"
	"github.com/dgraph-io/badger/v4/pb"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/badger/v4/y"
	"github.com/klauspost/compress/s2"
	"google.golang.org/protobuf/proto"
)

// Badger's own reader panics on a damaged table, so this file reads them. A table is compressed blocks,
// an index, the index's length, its checksum, and the checksum's length. A block ends in the same way.

// listedTables returns the paths of the tables that the MANIFEST names.
func listedTables(dir string) (paths []string, err error) {
	path := filepath.Join(dir, badger.ManifestFilename)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, damage(path, "is missing")
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	manifest, _, err := badger.ReplayManifestFile(file, 0, badger.Options{})
	if err != nil {
		return nil, damage(path, "cannot be read (%.60v)", err)
	}
	for _, id := range slices.Sorted(maps.Keys(manifest.Tables)) {
		paths = append(paths, table.NewFilename(id, dir))
	}
	return paths, nil
}

// findDamagedTable may run beside Badger, which deletes a table once the MANIFEST no longer names it.
func findDamagedTable(ctx context.Context, dir string) (path string, err error) {
	paths, err := listedTables(dir)
	if err != nil {
		return "", err
	}
	for _, path := range paths {
		if err := ctx.Err(); err != nil {
			return "", err
		}
		if _, err := readTable(path, checkOnly); err != nil {
			if listed, _ := listedTables(dir); slices.Contains(listed, path) {
				return path, err
			}
		}
	}
	return "", nil
}

func checkOnly([]byte) {}

// readTable returns the last commit that a table holds. It checks the index, and unless visit is nil each block.
func readTable(path string, visit func(block []byte)) (lastCommit uint64, err error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, damage(path, "is missing")
	}
	if err != nil {
		return 0, err
	}
	defer file.Close()
	index, ok := readIndex(file)
	if !ok {
		return 0, damage(path, "has a bad index, or was cut short")
	}
	var place fb.BlockOffset
	var packed, block []byte
	for i := 0; visit != nil && i < index.OffsetsLength(); i++ {
		index.Offsets(&place, i)
		packed = slices.Grow(packed[:0], int(place.Len()))[:place.Len()]
		_, err := file.ReadAt(packed, int64(place.Offset()))
		if err == nil {
			block, ok = unpack(packed, block)
		}
		if err != nil || !ok {
			return 0, damage(path, "has a bad block at byte %d", place.Offset())
		}
		visit(block)
	}
	return index.MaxVersion(), nil
}

func readIndex(file *os.File) (*fb.TableIndex, bool) {
	info, err := file.Stat()
	if err != nil {
		return nil, false
	}
	end := info.Size()
	previous := func() (part []byte) {
		var length [4]byte
		_, err := file.ReadAt(length[:], end-4)
		size := int64(binary.BigEndian.Uint32(length[:]))
		end -= 4 + size
		if err != nil || end < 0 {
			return nil
		}
		part = make([]byte, size)
		_, _ = file.ReadAt(part, end) // What was not read fails the checksum.
		return part
	}
	checksum := previous()
	index := previous()
	if len(index) == 0 || !matches(index, checksum) {
		return nil, false
	}
	return fb.GetRootAsTableIndex(index, 0), true
}

// unpack returns a block without its checksum.
func unpack(packed, buffer []byte) (block []byte, ok bool) {
	const largest = 4 << 20
	if size, err := s2.DecodedLen(packed); err != nil || size < 4 || size > largest {
		return nil, false
	}
	block, err := s2.Decode(buffer[:cap(buffer)], packed)
	if err != nil {
		return nil, false
	}
	end := len(block) - 4
	start := end - int(binary.BigEndian.Uint32(block[end:]))
	if start < 4 {
		return nil, false
	}
	return block[:start], matches(block[:start], block[start:end])
}

func matches(data, checksum []byte) bool {
	var want pb.Checksum
	return proto.Unmarshal(checksum, &want) == nil && want.Algo == pb.Checksum_CRC32C && want.Sum == uint64(crc32.Checksum(data, y.CastagnoliCrcTable))
}

// eachValue visits the values of a sound block, which ends with where each entry starts and their count.
func eachValue(block []byte, visit func(y.ValueStruct)) {
	count := int(binary.BigEndian.Uint32(block[len(block)-4:]))
	end := len(block) - 4 - 4*count
	for _, start := range slices.Backward(y.BytesToU32Slice(block[end : len(block)-4])) {
		entry := block[start:end]
		keySize := int(binary.NativeEndian.Uint16(entry[2:]))
		var value y.ValueStruct
		value.Decode(entry[4+keySize:])
		visit(value)
		end = int(start)
	}
}
