package inbox

import (
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
)

const quotaPrefix = "inbox/quota/"

// quota allows so many of something in a period, which starts with the first.
type quota struct {
	what, whose string
	most        int
	period      time.Duration
}

type spent struct {
	Count int       `json:"count"`
	Until time.Time `json:"until"`
}

// spend takes one from each quota, or nothing from any.
func (in *Inbox) spend(tx *store.Tx, quotas ...quota) (err error) {
	if in.MessagesPerHour == 0 {
		return nil
	}
	now, states := in.now(), make([]spent, len(quotas))
	for i, q := range quotas {
		if states[i], err = store.OrZero(store.Load[spent](tx, quotaPrefix+q.what+q.whose)); err != nil {
			return err
		}
		if !now.Before(states[i].Until) {
			states[i] = spent{Until: now.Add(q.period)}
		}
		states[i].Count++
		if states[i].Count > q.most {
			return fault.New("rate_limited", "the limit of %d %s is reached until %s", q.most, q.what, states[i].Until.UTC().Format(time.RFC3339))
		}
	}
	for i, q := range quotas {
		if err := tx.SaveFor(quotaPrefix+q.what+q.whose, states[i], q.period); err != nil {
			return err
		}
	}
	return nil
}
