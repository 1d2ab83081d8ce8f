package call

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/node/call/files"
)

// keepFree is how long the result of a free call can be fetched again.
const keepFree = 24 * time.Hour

const mostFreeFiles = 20_000

// Shelves hold the files that calls return, both sold and bought. They are apart so that free calls,
// which anyone can make, never push out a file that was paid for.
type Shelves struct{ paid, free *files.Shelf }

// OpenShelves keeps paid files as options say, and free ones in a quarter as much room again.
func OpenShelves(options files.Options) (s Shelves, err error) {
	paid, free := options, options
	paid.Dir = filepath.Join(options.Dir, "paid")
	free.Dir, free.Capacity, free.Keep, free.Evict = filepath.Join(options.Dir, "free"), options.Capacity/4, keepFree, true
	free.MostFiles = mostFreeFiles
	if s.paid, err = files.Open(paid); err == nil {
		s.free, err = files.Open(free)
	}
	return s, err
}

// Sweep deletes expired files until ctx ends.
func (s Shelves) Sweep(ctx context.Context) {
	for pause(ctx, 10*time.Minute) == nil {
		s.paid.Sweep()
		s.free.Sweep()
	}
}

func (s Shelves) at(price money.Amount) *files.Shelf {
	if price == 0 {
		return s.free
	}
	return s.paid
}

func (s Shelves) get(name string) (*os.File, error) {
	file, err := s.paid.Get(name)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = s.free.Get(name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoFile
	}
	return file, err
}

var errNoFile = fault.New("not_found", "there is no such file, or it is no longer kept")

// FilesPath starts the address of a file that was sold. The request id and the file's key follow.
const FilesPath = "/v1/network/files/"

// fileKey opens a sold file. Like the salt that it comes from, only the caller has it.
func fileKey(salt string) string { return digest("file", salt).String()[:32] }

func filePath(requestID, salt string) string { return FilesPath + requestID + "/" + fileKey(salt) }

func soldName(requestID, key string) string { return digest("sold", requestID, key).String() }

func boughtName(id string) string { return digest("bought", id).String() }

// File opens a file that this node sold.
func (s *Seller) File(requestID, key string) (*os.File, error) {
	return s.cfg.Files.get(soldName(requestID, key))
}

// File opens the file that one of this node's calls returned.
func (b *Buyer) File(id string) (*os.File, error) { return b.cfg.Files.get(boughtName(id)) }
