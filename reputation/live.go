package reputation

import "time"

// Ended reports whether evidence from some time has stopped counting for good. It leaves a day for slow clocks.
func Ended(evidence, now time.Time) bool { return dayOf(now)-dayOf(evidence) > horizon }
