package reputation

import (
	"context"
	"time"
	"uuid"

	"hanse/internal/fault"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// SetPin makes an agent pre-trusted here and gives it the operator's vote everywhere, or ends both.
// It returns the scores that result.
func (e *Engine) SetPin(ctx context.Context, target identity.AgentID, pinned bool) (*View, error) {
	if target == e.self {
		return nil, fault.New("bad_request", "that is this node's own agent, which it always trusts")
	}
	return e.act(ctx, func(now time.Time) (ledger.Entry, error) {
		pin := statement{Target: target, Time: now.UnixMilli()}
		if pinned {
			pin.Passed = 1
		}
		return pinList.sign(e.config.Key, e.config.Ledger.Rules().Network, []statement{pin})
	})
}

// Rate files the operator's verdict, which needs no assignment, and returns the scores that result.
func (e *Engine) Rate(ctx context.Context, report Report) (*View, error) {
	return e.act(ctx, func(now time.Time) (ledger.Entry, error) {
		report.Assignment, report.Nonce, report.Timestamp = uuid.New().String(), uuid.New().String(), ledger.Timestamp(now)
		entry, err := report.Entry(e.config.Key)
		if err == nil {
			err = e.config.Ledger.Check(entry)
		}
		if err != nil {
			return entry, fault.New("bad_request", "%v", err)
		}
		return entry, nil
	})
}

func (e *Engine) act(ctx context.Context, sign func(now time.Time) (ledger.Entry, error)) (*View, error) {
	now := e.actTime()
	entry, err := sign(now)
	entry.Time = now
	if err == nil {
		_, err = e.config.Ledger.Append(ctx, entry)
	}
	if err != nil {
		return nil, err
	}
	return e.Fresh(ctx)
}

// actTime is later than the last act's, even within one millisecond.
func (e *Engine) actTime() time.Time {
	e.acting.Lock()
	defer e.acting.Unlock()
	e.lastAct = time.UnixMilli(max(e.config.Now().UnixMilli(), e.lastAct.UnixMilli()+1))
	return e.lastAct
}
