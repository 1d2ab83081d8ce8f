package store

import (
	"os"
	"path/filepath"
	"unsafe"

	"hanse/internal/textfile"
)

const diskBlock = 4096

// journalFile is written in whole blocks from aligned memory, so that they need not pass through the kernel's cache.
type journalFile struct {
	*os.File
	// length is how much of the file exists.
	length int
	// blocks starts with what the last commit left in its last block.
	blocks []byte
}

func createJournalFile(dir string) (*journalFile, error) {
	file, err := os.OpenFile(filepath.Join(dir, journalName), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syncEachWrite, 0o600)
	if err != nil {
		return nil, err
	}
	textfile.SyncFolder(dir)
	bypassCache(file)
	return &journalFile{File: file}, nil
}

// write returns once the commit is on disk. It goes at the file's start, or at the end of the last one.
func (f *journalFile) write(commit []byte, at int) error {
	kept := at % diskBlock
	start, filled := at-kept, kept+len(commit)
	size := (filled + diskBlock - 1) / diskBlock * diskBlock
	if start+size > f.length {
		size += journalStep
		f.length = start + size
	}
	if size > len(f.blocks) {
		larger := alignedBytes(size)
		copy(larger, f.blocks[:kept])
		f.blocks = larger
	}
	copy(f.blocks[kept:], commit)
	clear(f.blocks[filled:size])
	_, err := f.WriteAt(f.blocks[:size], int64(start))
	copy(f.blocks, f.blocks[filled-filled%diskBlock:filled])
	return err
}

func alignedBytes(size int) []byte {
	room := make([]byte, size+diskBlock)
	misaligned := int(uintptr(unsafe.Pointer(&room[0])) % diskBlock)
	return room[diskBlock-misaligned:][:size]
}
