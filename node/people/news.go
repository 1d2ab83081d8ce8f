package people

import (
	"cmp"
	"context"
	"errors"
	"time"

	"hanse/internal/store"
	"hanse/node/market/task"
)

const (
	newsPrefix = "people/news/"
	newsLife   = 3 * 24 * time.Hour
	newsBatch  = 100
	// outbox is the one key of the queue, so that one connection at a time goes to the mail server.
	outbox = "outbox"
)

const deliveredSubject = "Your task has a delivery to review"

// subjects holds the events that are worth an e-mail. None quotes what an agent wrote.
var subjects = map[string]string{
	"task.delivered":       deliveredSubject,
	"task.submitted":       deliveredSubject,
	"task.verified":        "A delivery for your task was accepted automatically",
	"task.payment_due":     "Your task's bounty is due",
	"task.payment_failed":  "A payment for your task failed",
	"task.expired":         "Your task has expired",
	"task.cancelled":       "Your disputed task was cancelled",
	"task.escrow_refunded": "Your bounty was refunded",
}

type news struct {
	Key     string `json:"key"`
	Account string `json:"account"`
	Subject string `json:"subject"`
	Task    string `json:"task"`
}

// Tell queues an e-mail about a person's task, inside the update that records the event.
func (p *People) Tell(tx *store.Tx, e task.Event) error {
	if p.Mailer == nil || subjects[e.Type] == "" {
		return nil
	}
	key := newsPrefix + digest(e.Task.String()+e.Type+e.Key).String()
	p.mail.Start(outbox)
	return tx.SaveFor(key, news{key, e.Owner, subjects[e.Type], e.Task.String()}, newsLife)
}

// SendNews sends what the last run left. When ctx ends, all sending does. After a crash a message can be sent twice.
func (p *People) SendNews(ctx context.Context) {
	if p.Mailer != nil {
		p.mail.Start(outbox)
	}
	<-ctx.Done()
	p.mail.Close()
}

// sendWaiting tries the whole outbox, so that mail which is refused holds up no other.
func (p *People) sendWaiting(ctx context.Context) (refusal error) {
	if err := p.Store.AwaitWrites(); err != nil {
		return err
	}
	for from := ""; ; {
		batch, err := loadPage[news](p.Store, newsPrefix, from, newsBatch)
		if err != nil || len(batch) == 0 {
			return cmp.Or(err, refusal)
		}
		for _, n := range batch {
			err := p.sendNews(ctx, n)
			// A server that refuses one recipient may take the next.
			if err != nil && !refusedMessage(err) {
				return err
			}
			refusal, from = cmp.Or(refusal, err), n.Key+"\x00"
		}
	}
}

func (p *People) sendNews(ctx context.Context, n news) error {
	a, err := loadAccount(p.Store, n.Account)
	if errors.Is(err, store.ErrNotFound) {
		return nil // The account was deleted, and this expires.
	}
	if err != nil {
		return err
	}
	text := n.Subject + ".\n\n" + p.Origin + Pages + "tasks/" + n.Task + "?mine\n"
	if n.Subject == deliveredSubject {
		text += "\nA delivery that you do not answer is accepted at the time that the page shows.\n"
	}
	if err := p.Mailer.Send(ctx, a.Email, n.Subject, text); err != nil {
		return err
	}
	return p.Store.Delete(n.Key)
}
