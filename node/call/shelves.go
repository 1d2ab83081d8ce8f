package call

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"mime"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"hanse/dht/manifest"
	"hanse/internal/money"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/call/files"
)

// FileResult is the Receipt.ResultKind of a call whose result is a File.
const FileResult = "file"

// File describes a reply that is not JSON, and stands for it as the call's result.
type File struct {
	Type   string `json:"type"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// IsShortText reports whether the file is one to show, rather than to fetch.
func (f File) IsShortText() bool {
	const longest = 32 << 10
	kind := manifest.BaseType(f.Type)
	isText := strings.HasPrefix(kind, "text/") || strings.HasSuffix(kind, "/xml") || strings.HasSuffix(kind, "yaml")
	return f.Size <= longest && isText && !IsEventStream(kind)
}

// ParseFile reads a result that describes a file.
func ParseFile(result jsontext.Value) (file File, err error) {
	err = json.Unmarshal(result, &file)
	return file, err
}

// KeepFree is how long the result of a free call can be fetched again.
const KeepFree = 24 * time.Hour

const mostFreeFiles = 20_000

// Shelves hold the files that calls return, both sold and bought, and those that this node's buyers send. They are
// apart so that free calls, which anyone can make, never push out a file that was paid for.
type Shelves struct{ paid, free, uploads *files.Shelf }

// OpenShelves keeps paid files as options say. Free ones and uploads each get a quarter as much room again, for
// a day, and the oldest go first.
func OpenShelves(options files.Options) (s Shelves, err error) {
	open := func(name string, o files.Options) *files.Shelf {
		o.Dir = filepath.Join(o.Dir, name)
		shelf, failure := files.Open(o)
		err = errors.Join(err, failure)
		return shelf
	}
	brief := options
	brief.Capacity, brief.Keep, brief.Evict, brief.MostFiles = options.Capacity/4, KeepFree, true, mostFreeFiles
	s = Shelves{open("paid", options), open("free", brief), open("uploads", brief)}
	return s, err
}

// Sweep deletes expired files until ctx ends.
func (s Shelves) Sweep(ctx context.Context) {
	for work.Sleep(ctx, 10*time.Minute) == nil {
		s.paid.Sweep()
		s.free.Sweep()
		s.uploads.Sweep()
	}
}

// HasRoom refuses, before payment, a call whose file might not fit.
func (s Shelves) HasRoom(capability *manifest.Capability) error {
	if !capability.Files.Declared {
		return nil
	}
	return s.paid.HasRoom(capability.Files.MaxBytes)
}

// At returns the shelf for a call at a price.
func (s Shelves) At(price money.Amount) *files.Shelf {
	if price == 0 {
		return s.free
	}
	return s.paid
}

// Get opens a call's file, paid or free.
func (s Shelves) Get(name string) (*os.File, error) {
	file, err := s.paid.Get(name)
	if errors.Is(err, files.ErrMissing) {
		return s.free.Get(name)
	}
	return file, err
}

// FilesPath starts the address of a file that was sold. The request id and the file's key follow.
const FilesPath = "/v1/network/files/"

// FileKey opens a sold file. Like the salt that it comes from, only the caller has it.
func FileKey(salt string) string { return identity.Digest("file", salt).String()[:32] }

// FilePath is where the caller fetches a sold file.
func FilePath(requestID, salt string) string { return FilesPath + requestID + "/" + FileKey(salt) }

// harmless are the extensions under which a seller's file is not taken for a program.
var harmless = []string{".csv", ".gif", ".jpg", ".json", ".md", ".mp3", ".mp4", ".pdf", ".png", ".txt", ".wav", ".webp", ".xml", ".zip"}

// Extension is what to save the file under: that of its type if that is harmless, and else ".bin".
func (f File) Extension() string {
	extensions, _ := mime.ExtensionsByType(f.Type) // An unknown type has none.
	for _, extension := range extensions {
		if slices.Contains(harmless, extension) {
			return extension
		}
	}
	return ".bin"
}
