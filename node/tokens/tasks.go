package tokens

import (
	"context"
	"errors"
	"slices"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/node/call"
	"hanse/node/market"
	"hanse/node/market/task"
)

const (
	// The first says whose a task is, and the second lists a token's tasks, newest first.
	taskOwnerPrefix = "token-task/"
	taskListPrefix  = "token-tasks/"
	// claimPrefix says which token claimed a task.
	claimPrefix = "token-claim/"
)

// Tasks lets the token of a context post tasks as the operator's agent, and review those alone. One that
// may work can also claim tasks, and act on those alone.
type Tasks struct {
	Store  *store.Store
	Market *market.Market
}

var fromWallet = market.Payment{FromWallet: true}

// Post puts a bounty in escrow at once. One that is paid at acceptance would be a debt that no budget bounds.
func (t Tasks) Post(ctx context.Context, p market.Posting) (*task.File, error) {
	account := call.AccountOf(ctx)
	if p.Bounty != nil {
		if p.Escrow != nil && !*p.Escrow {
			return nil, fault.New("forbidden", "a buying token's bounties go into escrow")
		}
		p.Escrow = new(true)
	}
	p.Account, p.TakesHousesJudge = account, true
	file, err := t.Market.Post(ctx, t.Market.Operator(), p, fromWallet)
	if err != nil {
		return nil, err
	}
	return file, t.note(taskOwnerPrefix, account, file.Task.ID.String())
}

// note gives a task to a token. A task stays with the token that posted it, and goes to the last that claimed it.
func (t Tasks) note(prefix string, account call.Account, id string) error {
	return t.Store.Update(func(tx *store.Tx) error {
		holder, err := store.OrZero(tx.Get(prefix + id))
		if err != nil || holder != nil && (prefix == taskOwnerPrefix || call.Account(holder) == account) {
			return err
		}
		tx.Set(prefix+id, []byte(account))
		tx.Set(taskListPrefix+string(account)+"/"+store.Descending(time.Now().UnixNano())+id, []byte(id))
		return nil
	})
}

// WorkActs are those of a token that may work.
var WorkActs = []string{"claim", "deliver", "release", "contest"}

var posterActs = []string{"fund", "accept", "revise", "dispute", "cancel"}

// Act is a poster's or a worker's act on a task, or "result" to read it with what was delivered.
func (t Tasks) Act(ctx context.Context, taskID, act string, details market.Details) (*task.File, error) {
	id, err := task.ParseID(taskID)
	if err != nil {
		return nil, err
	}
	account := call.AccountOf(ctx)
	if err := t.allow(account, id, act); err != nil {
		return nil, err
	}
	file, err := t.Market.Do(ctx, t.Market.Operator(), id, act, details, fromWallet)
	if err == nil && act == "claim" {
		err = t.note(claimPrefix, account, id.String())
	}
	return file, err
}

func (t Tasks) allow(account call.Account, id task.ID, act string) error {
	poster, errPoster := store.OrZero(t.Store.Get(taskOwnerPrefix + id.String()))
	claimant, errClaimant := store.OrZero(t.Store.Get(claimPrefix + id.String()))
	posted, claimed := call.Account(poster) == account, call.Account(claimant) == account
	switch err := errors.Join(errPoster, errClaimant); {
	case err != nil:
		return err
	case act == "claim", claimed && slices.Contains(WorkActs, act):
		return t.MayWork(account)
	case !posted && !claimed:
		return fault.New("not_found", "this token has posted or claimed no such task")
	case act == "result", posted && slices.Contains(posterActs, act):
		return nil
	}
	return fault.New("forbidden", "a token can accept, revise, dispute, cancel or fund a task that it posted, and deliver, release or contest one that it claimed")
}

// MayWork refuses a token that its operator has not allowed to work on tasks.
func (t Tasks) MayWork(account call.Account) error {
	r, err := load(t.Store, string(account))
	if err == nil && !r.Works {
		return fault.New("forbidden", "this token may not work on tasks; the node's operator can allow it with `hanse token set %s --work`", account)
	}
	return err
}

// Recent returns the ids of the token's latest tasks.
func (t Tasks) Recent(ctx context.Context, limit int) (ids []string, err error) {
	err = t.Store.Scan(taskListPrefix+string(call.AccountOf(ctx))+"/", "", func(_ string, id []byte) error {
		if len(ids) == limit {
			return store.Stop
		}
		ids = append(ids, string(id))
		return nil
	})
	return ids, err
}
