package people

import (
	"context"
	"errors"
	"net/http"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/node/api/taskview"
	"hanse/node/market"
	"hanse/node/market/task"
)

const deleteBatch = 500

// Delete removes an account with its address, passkeys, delegations, notices and log, and returns the
// cookie that signs it out. Its tasks stay on the ledger, which never named it.
func (p *People) Delete(ctx context.Context, act Act, tasks *market.Market) (*http.Cookie, error) {
	id := act.account.ID
	if err := checkTasksEnded(ctx, tasks, id); err != nil {
		return nil, err
	}
	posts, err := p.postsBy(id)
	if err != nil {
		return nil, err
	}
	// The account goes last, so that its owner can finish what a crash cut short.
	if err := errors.Join(deleteAll(p.Store, actionPrefix+id+"/"), deleteSome(p.Store, postPrefix, posts)); err != nil {
		return nil, err
	}
	return p.cookie("", -time.Second), p.Store.Update(func(tx *store.Tx) error {
		a, err := loadCurrent(tx, id, act.account.Epoch)
		if err != nil {
			return err
		}
		for _, d := range a.Delegations {
			if err := addTo(tx, backersPrefix+string(d.Agent[:]), -1); err != nil {
				return err
			}
		}
		tx.Delete(accountPrefix + id)
		tx.Delete(emailPrefix + a.Email)
		return addTo(tx, accountsKey, -1)
	})
}

// checkTasksEnded refuses while a task needs its poster: with nobody to review it, any delivery would be paid.
func checkTasksEnded(ctx context.Context, tasks *market.Market, account string) error {
	const page = 50
	for offset := 0; ; offset += page {
		files, more, err := tasks.OwnedFiles(ctx, account, page, offset)
		if err != nil {
			return err
		}
		for _, file := range files {
			if file.Task.Status < task.Verified || file.Task.PaymentDue() {
				return fault.New("tasks_open", "the task %.60q still needs you; accept, pay or cancel it first", taskview.Show(tasks, file).Title)
			}
		}
		if !more {
			return nil
		}
	}
}

func (p *People) postsBy(account string) (ids []string, err error) {
	err = store.Each(p.Store, postPrefix, func(post storedPost) error {
		if post.Author == account {
			ids = append(ids, post.ID)
		}
		return nil
	})
	return ids, err
}

func deleteAll(db *store.Store, prefix string) error {
	ends, err := store.Keys(db, prefix)
	return errors.Join(err, deleteSome(db, prefix, ends))
}

func deleteSome(db *store.Store, prefix string, ends []string) error {
	return work.InBatches(db.Update, deleteBatch, ends, func(tx *store.Tx, end string) error {
		tx.Delete(prefix + end)
		return nil
	})
}
