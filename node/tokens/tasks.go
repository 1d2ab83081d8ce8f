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
)

// Tasks lets the token of a context post tasks as the operator's agent, and review those alone.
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
	p.Account = account
	file, err := t.Market.Post(ctx, t.Market.Operator(), p, fromWallet)
	if err != nil {
		return nil, err
	}
	id := file.Task.ID.String()
	return file, t.Store.Update(func(tx *store.Tx) error {
		if _, err := tx.Get(taskOwnerPrefix + id); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		tx.Set(taskOwnerPrefix+id, []byte(account))
		tx.Set(taskListPrefix+string(account)+"/"+store.Descending(time.Now().UnixNano())+id, []byte(id))
		return nil
	})
}

// Act is a poster's act on a task, or "result" to read it with what was delivered.
func (t Tasks) Act(ctx context.Context, taskID, act string, review market.Review) (*task.File, error) {
	id, err := task.ParseID(taskID)
	if err != nil {
		return nil, err
	}
	switch owner, err := t.Store.Get(taskOwnerPrefix + id.String()); {
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return nil, err
	case err != nil || call.Account(owner) != call.AccountOf(ctx):
		return nil, fault.New("not_found", "this token has posted no such task")
	}
	if !slices.Contains([]string{"result", "fund", "accept", "revise", "dispute", "cancel"}, act) {
		return nil, fault.New("forbidden", "a buying token can accept, revise, dispute, cancel or fund its task, and read its result")
	}
	return t.Market.Do(ctx, t.Market.Operator(), id, act, market.Details{Review: review}, fromWallet)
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
