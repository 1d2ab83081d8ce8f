// Package upgrade brings a store that an older hanse wrote to the format that this one reads.
package upgrade

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"hanse/internal/store"
	"hanse/node/inbox"
	"hanse/node/registry"
)

// Step rewrites a store for the next format. After a crash it runs again, on what it left.
type Step func(context.Context, *store.Store) error

// Steps holds the step from format 1 first. Raising store.Format takes a step here, and a sample in node/testdata,
// which `go test ./node -run TestEveryFormat -write-sample` writes.
var Steps = []Step{keepRecords, gatherSmallRecords}

// keepRecords is the step to format 2, which reads all that format 1 wrote. It adds records, such as channels,
// that an older hanse would misread or ignore.
func keepRecords(context.Context, *store.Store) error { return nil }

// gatherSmallRecords is the step to format 3, in which those that come by the million share keys.
func gatherSmallRecords(ctx context.Context, s *store.Store) error {
	return errors.Join(registry.ListUsedSignatures(s), inbox.PageMarks(ctx, s))
}

// doneKey holds the format that the data really has, while the store already claims the target.
const doneKey = "format-done"

// Run takes the steps that the store lacks. backUp, unless it is nil, runs before the first write.
func Run(ctx context.Context, s *store.Store, steps []Step, backUp func(format int) (path string, err error), log *slog.Logger) error {
	target := len(steps) + 1
	done, err := store.Load[int](s, doneKey)
	resumed := err == nil
	if errors.Is(err, store.ErrNotFound) {
		done, err = s.StoredFormat()
	}
	if err != nil || done >= target {
		return err
	}
	if done < 1 {
		return fmt.Errorf("the data claims format %d, which no hanse has written; restore a backup", done)
	}
	if !resumed && backUp != nil {
		path, err := backUp(done)
		if err != nil {
			return fmt.Errorf("the data needs an upgrade, and nothing was changed because it could not be backed up first: %w", err)
		}
		log.Info("backed up before upgrading the data", "file", path)
	}
	// The format is raised first, so that an older hanse refuses data that is half rewritten.
	for ; ; done++ {
		err := s.Update(func(tx *store.Tx) error {
			tx.Delete(doneKey)
			if done == target {
				return nil
			}
			return errors.Join(tx.SetFormat(target), tx.Save(doneKey, done))
		})
		if err != nil || done == target {
			return err
		}
		log.Info("upgrading the data", "from", done, "to", done+1)
		if err := steps[done-1](ctx, s); err != nil {
			return fmt.Errorf("upgrade the data from format %d to %d; the next start tries again, and the backup in backups/ suits the older hanse: %w", done, done+1, err)
		}
	}
}
