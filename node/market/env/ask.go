package env

import (
	"context"
	"time"

	"hanse/ledger/identity"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// Ask has any node, this one too, handle a message. A refusal may come with the task as it stands.
func (e *Env) Ask(ctx context.Context, to identity.NodeKey, timeout time.Duration, msg wire.Message) (wire.Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if to == e.Self {
		return e.handle(ctx, e.Self, &msg)
	}
	raw, err := e.Peers.Send(ctx, to, task.Encode(msg))
	if err != nil {
		e.Log.Debug("cannot reach a node about a task", "node", to, "error", err)
		return wire.Answer{}, wire.Unreachable(to)
	}
	a, err := task.Decode[wire.Answer](raw)
	switch {
	case err != nil:
		return wire.Answer{}, wire.ErrBadAnswer(to)
	case a.Fault != nil:
		return a, a.Fault.Read()
	}
	return a, nil
}

// AskHost is ask for a message that is answered with a task's file, which it checks.
func (e *Env) AskHost(ctx context.Context, id task.ID, timeout time.Duration, msg wire.Message) (*task.File, error) {
	a, err := e.Ask(ctx, id.Host(), timeout, msg)
	if id.Host() == e.Self || a.File == nil && err != nil {
		return a.File, err
	}
	if a.File == nil || a.File.Task.ID != id || a.File.Verify(e.Network) != nil {
		return nil, wire.ErrBadAnswer(id.Host())
	}
	e.Board.Put(&a.File.Task, a.File.RawBrief, a.File.Signatures)
	return a.File, err
}

// SignReceipts signs those of a task that this node hosts, before they are shown or sent.
func (e *Env) SignReceipts(f *task.File) {
	if f.Task.ID.Host() != e.Self {
		return
	}
	for i := range f.Receipts {
		receipt := f.Receipts[i].Receipt(e.Network, f.Task.ID)
		f.Receipts[i].Signature = task.ReceiptPurpose.Sign(e.Key, e.Network, receipt.Statement())
	}
}

func (e *Env) Read(ctx context.Context, q wire.Inquiry) (*task.File, error) {
	return e.AskHost(ctx, q.ID, wire.AskTimeout, wire.Message{Read: &q})
}
