package task

import (
	"time"

	"hanse/ledger"
	"hanse/reputation"
)

// KeptWhole is how long after its last step a checkpoint keeps every entry of a finished task.
const KeptWhole = 30 * 24 * time.Hour

// Live says which entries a checkpoint keeps: all those of a task that is not finished, or only lately. Of the other
// tasks it keeps how they ended and where their money went, for as long as scores count that.
var Live = ledger.DefineRule(2, live, AllTypes...)

// history is what a checkpoint needs to know of one task.
type history struct {
	// unread counts the entries to come. The trail is let go after the last, so that memory follows the open tasks.
	unread int
	trail  *Trail

	lastStep Millis
	best     recordPlace
	finished bool
}

type recordPlace struct {
	position ledger.Position
	index    int
}

func placeOf(r ledger.Record) recordPlace { return recordPlace{r.At.Position, r.Index} }

func live(past ledger.Past) ledger.Live {
	histories := map[ID]*history{}
	for r := range past.Records {
		id := IDOf(r.Body)
		if histories[id] == nil {
			histories[id] = new(history)
		}
		histories[id].unread++
	}
	for r := range past.Records {
		e, _ := ReadEntry(r.Entry) // Its check has read it.
		histories[e.Task.ID].add(r, &e)
	}
	return ledger.Live{Keeps: func(r ledger.Record) bool {
		f := histories[IDOf(r.Body)]
		if !f.finished || past.Now.Sub(f.lastStep.Time()) < KeptWhole {
			return true
		}
		return !reputation.Ended(f.lastStep.Time(), past.Now) && (placeOf(r) == f.best || isEnding(r.Type))
	}}
}

func (f *history) add(r ledger.Record, e *Entry) {
	f.lastStep = max(f.lastStep, e.Task.Updated, MillisOf(r.Time))
	switch {
	case f.trail != nil:
		if f.trail.Add(e, r.At.Epoch()) {
			f.best = placeOf(r)
		}
	case !e.Short():
		f.trail, f.best = NewTrail(e, r.At.Epoch()), placeOf(r)
	}
	f.unread--
	if f.unread == 0 {
		// Short entries alone say nothing to any reader.
		f.finished, f.trail = f.trail == nil || f.trail.Finished(), nil
	}
}
