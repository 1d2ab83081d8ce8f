package backup

import (
	"context"
	"io"
	"os"
	"path/filepath"

	"hanse/internal/fault"
	"hanse/internal/store"
)

// Salvage is Finish for a stopped node whose store is damaged. It saves the last state that is whole. If none
// is, it saves the keys and settings alone, and lost says why.
func (d *Draft) Salvage(ctx context.Context) (summary Summary, lost, err error) {
	if d.folder.Running() {
		return summary, nil, fault.New("running", "a node is running in %s; stop it first", d.folder)
	}
	d.salvaged = true
	summary, err = d.Finish(false, func(w io.Writer) error { return store.Salvage(ctx, d.folder.DataPath(), w) })
	if !fault.Is(err, store.Damaged) {
		return summary, nil, err
	}
	lost = err
	d.Discard()
	if d.file, err = os.CreateTemp(filepath.Dir(d.path), draftPattern); err != nil {
		return summary, lost, err
	}
	summary, err = d.Finish(false, func(io.Writer) error { return nil })
	return summary, lost, err
}
