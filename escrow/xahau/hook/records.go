package hook

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"hanse/escrow/xahau"
)

// The structs in this file have the layouts of c/records.h.

// Payout is a payment whose result the desk has not booked yet.
type Payout struct {
	Hash              xahau.Hash
	DeskFee, PayeeFee xahau.Drops
	// LastLedger is zero where there is no payout.
	LastLedger uint32
	_          uint32
}

// InFlight reports whether the payout may still arrive, as of a validated ledger.
func (p Payout) InFlight(ledger uint32) bool { return p.LastLedger != 0 && ledger <= p.LastLedger }

// Totals is the desk's own record.
type Totals struct {
	Owed   xahau.Drops
	Worker xahau.Account
	_      uint32
}

// Agent is an agent's record.
type Agent struct {
	Payout               Payout
	Balance, Withdrawing xahau.Drops
	JobCap, DayCap       xahau.Drops
	// Released is what providers got on Day.
	Released  xahau.Drops
	Day, Jobs uint32
	Providers [MaxProviders]xahau.Account
	Issuer    xahau.Account
}

// ReleasedOn is what counts against a day cap at that time.
func (a Agent) ReleasedOn(now xahau.Time) xahau.Drops {
	if a.Day != now.Day() {
		return 0
	}
	return a.Released
}

// Terms are those for the agent's next job.
func (a Agent) Terms() Terms {
	named := slices.DeleteFunc(a.Providers[:], func(provider xahau.Account) bool { return provider == xahau.Account{} })
	return Terms{named, a.JobCap, a.DayCap, a.Issuer}
}

// Job is a job whose money the desk still holds.
type Job struct {
	Payout          Payout
	Amount          xahau.Drops
	JobCap, DayCap  xahau.Drops
	Hash            xahau.Hash
	Agent, Provider xahau.Account
	Deadline        xahau.Time
	OpenedLedger    uint32
	// Status is zero while the job is open.
	Proofs, Status, Reason uint8
	_                      [5]byte
}

// State is the job's state in the desk's API, as of a validated ledger.
func (j Job) State(ledger uint32) string {
	switch {
	case j.Status == 0:
		return "open"
	case j.Payout.InFlight(ledger):
		return "paying"
	}
	return "payout_failed"
}

// decode says whether data is a record of that kind.
func decode[T any](data []byte) (record T, ok bool) {
	n, err := binary.Decode(data, binary.LittleEndian, &record)
	return record, err == nil && n == len(data)
}

func read[T any](ctx context.Context, c *xahau.Client, d Desk, key []byte, ledger uint32) (T, error) {
	entry, err := xahau.Entry[xahau.StateEntry](ctx, c, xahau.StateIndex(d.Account(), xahau.StateKey(key), Namespace), ledger)
	record, ok := decode[T](entry.Data)
	if err == nil && !ok {
		err = xahau.ErrNoEntry
	}
	return record, err
}

// Job reads a job from a validated ledger, or fails with xahau.ErrNoEntry.
func (d Desk) Job(ctx context.Context, c *xahau.Client, cref xahau.Hash, ledger uint32) (Job, error) {
	return read[Job](ctx, c, d, cref[:], ledger)
}

// Agent reads an agent likewise.
func (d Desk) Agent(ctx context.Context, c *xahau.Client, agent xahau.Account, ledger uint32) (Agent, error) {
	return read[Agent](ctx, c, d, agent[:], ledger)
}

// Totals reads the desk's own record likewise.
func (d Desk) Totals(ctx context.Context, c *xahau.Client, ledger uint32) (Totals, error) {
	return read[Totals](ctx, c, d, []byte(DeskKey), ledger)
}

// Books is all of a desk's state.
type Books struct {
	Totals
	Agents map[xahau.Account]Agent
	Jobs   map[xahau.Hash]Job
	// foreign are the keys of entries that the hook cannot have written.
	foreign []xahau.Hash
}

// Books reads all of the desk's state in the numbered ledger.
func (d Desk) Books(ctx context.Context, c *xahau.Client, ledger uint32) (b Books, err error) {
	err = c.Namespace(ctx, d.Account(), Namespace, ledger, func(entry xahau.StateEntry) error {
		b.Add(entry)
		return nil
	})
	return b, err
}

// Add takes in one entry of the desk's state.
func (b *Books) Add(entry xahau.StateEntry) {
	if b.Agents == nil {
		b.Agents, b.Jobs = map[xahau.Account]Agent{}, map[xahau.Hash]Job{}
	}
	account := xahau.Account(entry.Key[len(entry.Key)-len(xahau.Account{}):])
	short := entry.Key == xahau.StateKey(account[:])
	if totals, ok := decode[Totals](entry.Data); ok && entry.Key == xahau.StateKey([]byte(DeskKey)) {
		b.Totals = totals
	} else if agent, ok := decode[Agent](entry.Data); ok && short && account != (xahau.Account{}) {
		b.Agents[account] = agent
	} else if job, ok := decode[Job](entry.Data); ok && !short {
		b.Jobs[entry.Key] = job
	} else {
		b.foreign = append(b.foreign, entry.Key)
	}
}

// Check says whether the records of the numbered ledger add up. Before it disabled its key, a desk's
// founder could have written any state with another hook, such as a balance that no deposit backs, or
// a payout that stays on its way for years and so blocks an agent's withdrawals.
func (b Books) Check(ledger uint32) error {
	if len(b.foreign) > 0 {
		return fmt.Errorf("the hook did not write the entry %s", b.foreign[0])
	}
	left, sound := b.Owed, b.Owed <= xahau.MaxDrops
	owes := func(p Payout, held, idle xahau.Drops) {
		sound = sound && p.PayeeFee <= held && p.LastLedger <= ledger+PayoutWindow && (p.LastLedger != 0 || p == Payout{})
		for _, amount := range []xahau.Drops{p.DeskFee, held, idle} {
			sound, left = sound && amount <= left, left.Minus(amount)
		}
	}
	jobs := map[xahau.Account]uint32{}
	for _, job := range b.Jobs {
		owes(job.Payout, job.Amount, 0)
		jobs[job.Agent]++
	}
	for account, agent := range b.Agents {
		owes(agent.Payout, agent.Withdrawing, agent.Balance)
		sound = sound && agent.Jobs == jobs[account]
		delete(jobs, account)
	}
	if !sound || left != 0 || len(jobs) > 0 {
		return errors.New("its records do not add up")
	}
	return nil
}
