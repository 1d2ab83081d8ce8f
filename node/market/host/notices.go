package host

import (
	"context"
	"encoding/binary"
	"slices"
	"strings"

	"hanse/internal/outbox"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// noticePrefix is the host's outbox, by home and then by time.
const noticePrefix = "market/notice/"

// noticesOf says who hears of a step, and under what name.
func noticesOf(before *task.Task, s *task.Step, c *change) (notices []wire.Notice) {
	t := &s.Task
	add := func(name string, parties ...*task.Proof) {
		for _, to := range parties {
			if to != nil {
				notices = append(notices, wire.Notice{Type: name, Task: *t, To: *to})
			}
		}
	}
	poster, worker := &t.Poster, t.Worker
	// A poster is not told what it did itself.
	var unawarePoster *task.Proof
	if t.Automatic {
		unawarePoster = poster
	}
	switch {
	case s.Kind == task.TypeDisputed && t.Contest != nil:
		add("task.contested", poster, &task.Proof{Agent: t.Judging.Judge})
		return notices
	case s.Kind == task.TypeDelivered && t.Contest != nil:
		return nil
	case t.Ruling != nil && before.Ruling == nil:
		add("task.ruled", poster, worker)
	}
	switch s.Kind {
	case task.TypeClaimed:
		add("task.claimed", poster)
	case task.TypeDelivered:
		if strings.HasSuffix(c.act.Request.Path, "/submit") {
			add("task.submitted", poster)
		} else {
			add("task.delivered", poster)
		}
	case task.TypeVerified:
		add("task.verified", worker, unawarePoster)
		if t.Automatic && t.PaymentDue() {
			add("task.payment_due", poster)
		}
	case task.TypeRevised:
		add("task.revision_requested", worker)
	case task.TypeDisputed:
		add("task.disputed", worker)
	case task.TypeCancelled:
		add("task.cancelled", worker, unawarePoster)
	case task.TypeExpired:
		add("task."+t.ShownStatus().String(), poster, worker)
	case task.TypeClaimExpired:
		add("task.claim_expired", poster, before.Worker)
	case task.TypeSettled:
		switch {
		case t.Payout == nil:
			add("task.escrow_funded", poster)
		case t.Payout.Refund:
			add("task.escrow_refunded", poster)
		default:
			add("task.payment_settled", poster, worker)
		}
	case task.TypePaymentFailed:
		add("task.payment_failed", poster)
		if t.Status == task.Verified {
			add("task.payment_failed", worker)
		}
	}
	return notices
}

// tell passes on a step's notices inside its commit.
func (h *Host) tell(tx *store.Tx, before *task.Task, s *task.Step, file *task.File, c *change) error {
	t := &s.Task
	for i, n := range noticesOf(before, s, c) {
		switch s.Kind {
		case task.TypeDelivered:
			n.Text = c.text
		case task.TypeRevised, task.TypeDisputed:
			n.Text = c.act.Note
		case task.TypeVerified:
			n.Verified = file.Verified
		}
		home := n.To.HomeOf(t.ID)
		if standing, _ := h.env.Ledger.Standing(n.To.Agent); standing.Known() {
			home = standing.Home()
		}
		if home == h.env.Self {
			if err := h.notify(tx, &n); err != nil {
				return err
			}
			continue
		}
		order := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, uint64(t.Updated)), t.Version)
		h.notices.Push(tx, home, outbox.Item{Key: string(slices.Concat(order, t.ID[:], []byte{byte(i)})), Value: task.Encode(&n)}, wire.NoticeLife)
		h.notices.Lanes.Wake(home)
	}
	return nil
}

func (h *Host) sendNotices(ctx context.Context, home identity.NodeKey, items []outbox.Item) (sent []outbox.Item, err error) {
	notices := make([]wire.Notice, len(items))
	for i := range items {
		if notices[i], err = task.Decode[wire.Notice](items[i].Value); err != nil {
			return nil, err
		}
	}
	if _, err := h.env.Ask(ctx, home, wire.AskTimeout, wire.Message{Notices: notices}); err != nil {
		return nil, err
	}
	return items, nil
}
