package reputation

import (
	"crypto/sha256"
	"encoding/binary"
	"time"

	"hanse/ledger"
	"hanse/ledger/identity"
)

// Ending is how a Job ended.
type Ending uint8

const (
	// Accepted is the buyer's own act, and the only ending that earns a vote.
	Accepted Ending = iota + 1
	// AutoAccepted is acceptance by a timer. It counts half.
	AutoAccepted
	// Proven is acceptance by a machine that checked the work.
	Proven
	// Rejected is a delivery that was disputed and then cancelled, or that failed its check.
	Rejected
	// Missed is a deadline that passed with no delivery.
	Missed
)

// Job is the outcome of a task, an escrowed job or a desk's inference.
type Job struct {
	// ID names the job. A later outcome with the same ID, buyer and worker replaces this one.
	ID            string
	Buyer, Worker identity.AgentID
	Ending        Ending
	// Rating is from 1 to 5, or 0 for none.
	Rating int
	// Vouched is the buyer's home and where its chain stood, if the entry's Check verified that home's
	// signature on the buyer's last act. If it is zero, the entry itself must be on the home's chain.
	Vouched ledger.Place
}

const bestRating = 5

// Learn makes every Engine take outcomes from an entry type. Call it to initialise a package-level
// variable. The function must depend on the record alone.
func Learn(entries ledger.Type, read func(ledger.Record) (Job, bool)) ledger.Type {
	readers[entries] = func(r ledger.Record) (testimony, error) {
		job, ok := read(r)
		if !ok {
			return testimony{}, nil
		}
		return testimony{[]Observation{job.Observation(r.Time)}, job.Vouched}, nil
	}
	return entries
}

// Observation returns the job as its buyer's word on its worker.
func (j Job) Observation(ended time.Time) Observation {
	id := sha256.Sum256([]byte(j.ID))
	o := Observation{Author: j.Buyer, Target: j.Worker, Kind: task, Time: ended, job: binary.BigEndian.Uint32(id[:])}
	switch j.Ending {
	case Accepted:
		o.Passed, o.marks = 1, deliberate
	case AutoAccepted:
		o.Passed, o.marks = 1, unreviewed
	case Proven:
		o.Passed = 1
	case Rejected:
		o.Failed = 1
	case Missed:
		o.TimedOut = 1
	}
	if j.Rating >= 1 && j.Rating <= bestRating {
		o.Coherence = new(float64(j.Rating-1) / (bestRating - 1))
	}
	return o
}
