package call

import (
	"time"
)

// quickCall is the time within which a call's index entries need not be written again at its end.
const quickCall = time.Minute

// IndexLifetime is for the index entries of a call that begins, whose record will be kept for lifetime after
// its end. Zero is for good.
func IndexLifetime(lifetime time.Duration) time.Duration {
	if lifetime == 0 {
		return 0
	}
	return lifetime + quickCall
}

// NeedsNewIndex reports whether those entries could expire before the record of a call that ends now.
func NeedsNewIndex(began time.Time) bool { return time.Since(began) > quickCall }
