package xahau

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"hanse/internal/fault"
	"hanse/internal/keylock"
	"hanse/internal/store"
)

const (
	// window is how many ledgers a signed transaction stays valid for.
	window = 20
	// maxAttempts is how many times one Send signs.
	maxAttempts = 3
	// An outcome is kept long enough for its caller to ask again after any outage.
	keepOutcomes = 30 * 24 * time.Hour
	// Networks up to this id forbid the NetworkID field.
	lastLegacyNetwork = 1024
)

// Sender submits one account's transactions so that each takes effect at most once, across restarts.
type Sender struct {
	*Key

	client *Client
	store  *store.Store
	maxFee Drops
	paid   func(*store.Tx, Drops) error
	names  keylock.Locks[string]

	// signing guards held, and keeps transactions leaving in the order of their sequences.
	signing *semaphore.Weighted
	// held maps each sequence in flight to its last ledger. Forgetting one costs only a retry.
	held map[uint32]uint32
}

// NewSender never pays more than maxFee for a transaction. paid, unless it is nil, learns of each fee in the
// update that stores the transaction's outcome.
func NewSender(client *Client, key *Key, db *store.Store, maxFee Drops, paid func(*store.Tx, Drops) error) *Sender {
	return &Sender{Key: key, client: client, store: db, maxFee: maxFee, paid: paid, signing: semaphore.NewWeighted(1), held: map[uint32]uint32{}}
}

// attempt is a signed transaction as stored.
type attempt struct {
	Blob        Blob         `json:"blob"`
	FirstLedger uint32       `json:"first_ledger"`
	LastLedger  uint32       `json:"last_ledger"`
	Outcome     *Transaction `json:"outcome,omitzero"`
}

// notSent marks the errors after which nothing is in flight under the name.
type notSent struct{ error }

func (e notSent) Unwrap() error { return e.error }

// NotSent reports whether a Send that failed is known to have had no effect, now or later.
func NotSent(err error) bool {
	_, ok := errors.AsType[notSent](err)
	return ok
}

// Send returns the validated transaction, whose result may be a failure. The name stands for the
// intent: sending under it again, even after a crash, continues or reports the first transaction. A
// replacement is signed only once the ledger shows that the earlier one can never apply.
//
// With a nil tx, Send only continues. After an error that is not NotSent, the outcome is unknown.
func (s *Sender) Send(ctx context.Context, name string, tx Object) (*Transaction, error) {
	key := s.key(name)
	unlock, err := s.names.Lock(ctx, key)
	if err != nil {
		return nil, err
	}
	defer unlock()
	a, err := store.Load[attempt](s.store, key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	answer := "it was never sent"
	for signed := 0; a.Outcome == nil; {
		resumed := a.Blob != nil
		if !resumed {
			signed++
			if signed > maxAttempts || tx == nil {
				return nil, notSent{fault.New("not_included", "the transaction did not get into a ledger: %s", answer)}
			}
			if a, answer, err = s.launch(ctx, key, tx, signed); err != nil {
				return nil, err
			}
		}
		if a.Outcome, err = s.await(ctx, a, resumed, &answer); err != nil {
			return nil, err
		}
		if a.Outcome == nil {
			a = attempt{}
		}
		if err := s.keep(key, a); err != nil {
			return nil, err
		}
	}
	return a.Outcome, nil
}

// keep stores an attempt that has ended.
func (s *Sender) keep(key string, a attempt) error {
	return s.store.Update(func(w *store.Tx) error {
		if a.Outcome != nil && s.paid != nil {
			if err := s.paid(w, a.Outcome.Fee); err != nil {
				return err
			}
		}
		return w.SaveFor(key, a, keepOutcomes)
	})
}

// Forget frees the name of a transaction that was validated and failed, so that it can be tried anew.
func (s *Sender) Forget(name string) error { return s.store.Delete(s.key(name)) }

func (s *Sender) key(name string) string {
	return fmt.Sprintf("xahau/sent/%d/%s/%s", s.client.networkID, s.Account, name)
}

// launch signs tx, stores it and submits it once. answer is the node's provisional result.
func (s *Sender) launch(ctx context.Context, key string, tx Object, try int) (a attempt, answer string, err error) {
	if err := s.signing.Acquire(ctx, 1); err != nil {
		return a, "", notSent{err}
	}
	defer s.signing.Release(1)
	a, sequence, err := s.sign(ctx, tx, try)
	if err == nil {
		err = s.store.Save(key, a)
	}
	if err != nil {
		return a, "", notSent{err}
	}
	answer, err = s.submit(ctx, a.Blob)
	if strings.HasPrefix(answer, "tem") || IsRefusal(err, "invalidTransaction") {
		if err := s.keep(key, attempt{}); err != nil {
			return a, "", err
		}
		return a, "", notSent{fault.New("malformed_transaction", "the ledger cannot take the transaction: %s", cmp.Or(answer, fmt.Sprint(err)))}
	}
	s.held[sequence] = a.LastLedger
	return a, answer, nil
}

func (s *Sender) sign(ctx context.Context, tx Object, try int) (a attempt, sequence uint32, err error) {
	session, err := s.client.connect(ctx)
	if err != nil {
		return a, 0, err
	}
	latest, err := s.client.Latest(ctx)
	if err != nil {
		return a, 0, err
	}
	root, err := s.client.account(ctx, s.Account, "current")
	if err != nil {
		return a, 0, err
	}
	maps.DeleteFunc(s.held, func(sequence, last uint32) bool { return sequence < root.Sequence || last <= latest.Index })
	for sequence = root.Sequence; s.held[sequence] != 0; {
		sequence++
	}
	a = attempt{FirstLedger: latest.Index + 1, LastLedger: latest.Index + window}
	tx = maps.Clone(tx)
	tx["Account"], tx["Sequence"], tx["LastLedgerSequence"] = s.Account, sequence, a.LastLedger
	if s.client.networkID > lastLegacyNetwork {
		tx["NetworkID"] = s.client.networkID
	}
	fee, err := s.price(ctx, session.definitions, tx, try)
	if err != nil {
		return a, 0, err
	}
	if fee > root.Balance {
		return a, 0, fault.New("insufficient_funds", "%s holds %s, which is less than the fee of %s", s.Account, root.Balance, fee)
	}
	tx["Fee"] = fee
	a.Blob, err = session.definitions.Sign(tx, s.Key)
	return a, sequence, err
}

// price offers a fifth over a place in the queue, and four times as much at each further try, within the cap.
// A full ledger costs hundreds of times more, and any lower bid is burned whole for that same place.
func (s *Sender) price(ctx context.Context, definitions *Definitions, tx Object, try int) (Drops, error) {
	query, err := definitions.FeeQuery(tx)
	if err != nil {
		return 0, err
	}
	reply, err := Do[struct {
		Drops struct {
			Base  Drops `json:"base_fee"`
			Queue Drops `json:"minimum_fee"`
		} `json:"drops"`
	}](ctx, s.client, "fee", Object{"tx_blob": query})
	if err != nil {
		return 0, err
	}
	if reply.Drops.Base > s.maxFee {
		return 0, fault.New("fee_too_high", "the Xahau node asks a fee of %s, over the cap of %s", reply.Drops.Base, s.maxFee)
	}
	fee := min(max(reply.Drops.Base, reply.Drops.Queue), s.maxFee)
	fee += fee / 5
	for range try - 1 {
		fee *= 4
	}
	return min(fee, s.maxFee), nil
}

func (s *Sender) submit(ctx context.Context, blob Blob) (string, error) {
	reply, err := Do[struct {
		Result string `json:"engine_result"`
	}](ctx, s.client, "submit", Object{"tx_blob": blob})
	return reply.Result, err
}

// await resends the attempt after each ledger until it is validated. It returns nil once the attempt can never be.
func (s *Sender) await(ctx context.Context, a attempt, resend bool, answer *string) (outcome *Transaction, err error) {
	err = s.client.EachLedger(ctx, func() (bool, error) {
		tx, err := s.client.Outcome(ctx, s.Account, HashOf(a.Blob), a.FirstLedger, a.LastLedger)
		if tx != nil || errors.Is(err, ErrExpired) {
			outcome = tx
			return true, nil
		}
		if err != nil {
			return false, err
		}
		latest, err := s.client.Latest(ctx)
		if err != nil {
			return false, err
		}
		if latest.Index >= a.LastLedger {
			return s.sequenceUnused(ctx, a, latest.Index)
		}
		if resend {
			*answer, err = s.submit(ctx, a.Blob)
		}
		resend = true
		return false, err
	})
	return outcome, err
}

// sequenceUnused proves, with no history, that the attempt was in no ledger up to this one.
func (s *Sender) sequenceUnused(ctx context.Context, a attempt, ledger uint32) (bool, error) {
	tx, err := Core.Decode(a.Blob)
	if err != nil {
		return false, err
	}
	root, err := s.client.Account(ctx, s.Account, ledger)
	return err == nil && root.Sequence <= Get[uint32](tx, "Sequence"), err
}
