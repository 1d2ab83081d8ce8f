package backup

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"hanse/internal/store"
	"hanse/node/config"
	"hanse/node/upkeep/upgrade"
)

// Upgrade brings the folder's open store up to date. If that takes any step, a backup goes into backups/ first.
func Upgrade(ctx context.Context, folder config.Folder, s *store.Store, steps []upgrade.Step, log *slog.Logger) error {
	return upgrade.Run(ctx, s, steps, func(format int) (string, error) {
		path := filepath.Join(string(folder), "backups", fmt.Sprintf("format-%d-%s.zip", format, time.Now().UTC().Format("20060102-150405.000")))
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return "", err
		}
		draft, err := Begin(folder, path)
		if err != nil {
			return "", err
		}
		defer draft.Discard()
		_, err = draft.Finish(false, func(w io.Writer) error { return s.Dump(ctx, w) })
		return path, err
	}, log)
}
