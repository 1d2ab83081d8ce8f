// Package hub downloads pinned models from a Hugging Face hub, and finds them on disk.
package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"hanse/internal/fault"
	"hanse/internal/lazy"
	"hanse/internal/textfile"
)

// Ref names a model at one commit.
type Ref struct {
	Model    string `json:"model"`
	Revision string `json:"revision"`
}

func (r Ref) String() string { return r.Model + "@" + r.Revision }

var (
	modelName = lazy.Regexp(`^(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}$`)
	commitID  = lazy.Regexp(`^[0-9a-f]{40}$`)
	fileHash  = lazy.Regexp(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
	// wanted matches the files that running a model takes.
	wanted = regexp.MustCompile(`^((generation_|tokenizer_)?config\.json|tokenizer\.json|chat_template\.jinja|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?)$`)
)

// Check refuses a Ref that is not a model's name with a full commit id.
func (r Ref) Check() error {
	if err := checkName(r.Model); err != nil {
		return err
	}
	if !commitID.MatchString(r.Revision) {
		return fault.New("bad_model", "revision %.80q is not a commit id of 40 lower-case hex digits", r.Revision)
	}
	return nil
}

func checkName(model string) error {
	if !modelName.MatchString(model) {
		return fault.New("bad_model", "model %.80q is not a name like %s", model, Default.Model)
	}
	return nil
}

// File is one file of a model. Its hash is a SHA-256 or, if 40 digits long, a git blob id.
type File struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
	Hash string `json:"hash"`
}

// Default is the model that the Xahau desk names. Its hashes are built in, so no hub is trusted for it.
var Default = Ref{"HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"}

var defaultFiles = []File{
	{"config.json", 861, "36293b6099200eb8aeb55ae2c01bca2ba46d80d0"},
	{"generation_config.json", 132, "da6c4d71a43aa7e6f785bdbb28ea5025438a73fa"},
	{"model.safetensors", 269060552, "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"},
	{"tokenizer.json", 2104556, "f922b1797f0c88e71addc8393787831f2477a4bd"},
	{"tokenizer_config.json", 3764, "8c7b22013909450429303ed10be4398bd63f5457"},
}

// recordName is the file that says which model a folder holds.
const recordName = ".hanse-model.json"

// Snapshot is a model on disk. As a file system it shows only the files whose hashes it knows.
type Snapshot struct {
	Ref
	Files  []File `json:"files"`
	Folder string `json:"-"`
}

// Open implements fs.FS.
func (s *Snapshot) Open(name string) (fs.File, error) {
	if !slices.ContainsFunc(s.Files, func(f File) bool { return f.Name == name }) {
		return nil, &fs.PathError{Op: "open", Path: filepath.Join(s.Folder, name), Err: fs.ErrNotExist}
	}
	return os.DirFS(s.Folder).Open(name)
}

// Find looks for a model in the folder or, if that is "", in the cache. It reads no model file.
func Find(ref Ref, folder string) (*Snapshot, error) {
	if err := ref.Check(); err != nil {
		return nil, err
	}
	advice := fmt.Sprintf("run `hanse model pull %s --revision %s`", ref.Model, ref.Revision)
	if folder != "" {
		advice += " with the same --model-dir, or `hanse model add` for a model of your own"
	}
	s := &Snapshot{Ref: ref, Files: defaultFiles, Folder: cmp.Or(folder, snapshotFolder(ref))}
	missing := fault.New("model_missing", "%s is not in %s; %s", ref.Model, s.Folder, advice)
	if ref != Default {
		recorded, err := readRecord(s.Folder)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil, missing
		case err != nil:
			return nil, fmt.Errorf("%w; %s", err, advice)
		case recorded.Ref != ref:
			return nil, fault.New("model_missing", "%s holds %s, not %s", s.Folder, recorded.Ref, ref)
		}
		s = recorded
	}
	for _, file := range s.Files {
		if _, err := os.Stat(filepath.Join(s.Folder, file.Name)); errors.Is(err, fs.ErrNotExist) {
			return nil, missing
		}
	}
	return s, nil
}

// Verify checks every file against its hash.
func (s *Snapshot) Verify(ctx context.Context) error {
	for _, file := range s.Files {
		path := filepath.Join(s.Folder, file.Name)
		if err := file.verify(ctx, path); errors.Is(err, errWrongHash) {
			return fault.New("model_damaged",
				"%s is damaged or belongs to another model; `hanse model pull %s --revision %s` restores it", path, s.Model, s.Revision)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// Add records that the folder holds the named model, with its files' hashes as they are now.
func Add(ctx context.Context, ref Ref, folder string) (*Snapshot, error) {
	entries, err := os.ReadDir(folder)
	if err = cmp.Or(ref.Check(), err); err != nil {
		return nil, err
	}
	if ref == Default {
		s := &Snapshot{ref, defaultFiles, folder}
		return s, s.Verify(ctx)
	}
	s := &Snapshot{Ref: ref, Folder: folder}
	for _, entry := range entries {
		if wanted.MatchString(entry.Name()) {
			hash, size, err := hashFile(ctx, filepath.Join(folder, entry.Name()), false)
			if err != nil {
				return nil, err
			}
			s.Files = append(s.Files, File{entry.Name(), size, hash})
		}
	}
	if err := s.checkComplete(); err != nil {
		return nil, err
	}
	return s, s.writeRecord()
}

func (s *Snapshot) checkComplete() error {
	for _, names := range [][]string{{"config.json"}, {"tokenizer.json"}, {"tokenizer_config.json"}, {"model.safetensors", "model.safetensors.index.json"}} {
		if !slices.ContainsFunc(s.Files, func(f File) bool { return slices.Contains(names, f.Name) }) {
			return fault.New("bad_model", "%s has no %s, so hanse cannot run it", s.Model, names[0])
		}
	}
	return nil
}

func readRecord(folder string) (*Snapshot, error) {
	path := filepath.Join(folder, recordName)
	text, err := textfile.Read(path, 1<<20)
	if err != nil {
		return nil, err
	}
	s := &Snapshot{Folder: folder}
	if err := json.Unmarshal(text, s); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

func (s *Snapshot) writeRecord() error {
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	path := filepath.Join(s.Folder, recordName)
	if err := textfile.Write(path, text); err != nil {
		return err
	}
	// A cache is often filled by one user and read by another.
	return os.Chmod(path, 0o644)
}

var errWrongHash = errors.New("its hash is not the expected one")

func (f File) verify(ctx context.Context, path string) error {
	hash, _, err := hashFile(ctx, path, len(f.Hash) == 2*sha1.Size)
	if err == nil && hash != f.Hash {
		return errWrongHash
	}
	return err
}

func hashFile(ctx context.Context, path string, asGitBlob bool) (string, int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", 0, err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	hash := sha256.New()
	if asGitBlob {
		info, err := file.Stat()
		if err != nil {
			return "", 0, err
		}
		hash = sha1.New()
		fmt.Fprintf(hash, "blob %d\x00", info.Size())
	}
	size, err := io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), size, cmp.Or(ctx.Err(), err)
}
