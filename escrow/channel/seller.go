package channel

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	lru "github.com/hashicorp/golang-lru/v2"
	sdk "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement"

	"hanse/escrow"
	"hanse/escrow/journal"
	"hanse/internal/keylock"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/work"
)

const (
	// So many channels are kept in memory, and so many of their keys' tables.
	cachedChannels, cachedTables = 2048, 64
	// tableAfter is how many vouchers a channel sends before its key is worth a table.
	tableAfter = 8
)

// seller is the payee's half of the scheme.
type seller struct {
	*base
	// key signs claims and refunds, and authorizer is its address. It never holds money.
	key        *ecdsa.PrivateKey
	authorizer common.Address
	customers  *lru.Cache[ID, *customer]
	tables     *lru.Cache[common.Address, *keyTable]
	// transacting lets one deposit or refund at a time work on a channel.
	transacting keylock.Locks[ID]
	turns       turns
	rounds      *work.Queue[string]
	// swept is when the last whole reading of the open channels began, in Unix seconds.
	swept atomic.Int64
	// sharesChecked is set once the shares on record have been compared with what the wallet paid since a backup.
	sharesChecked atomic.Bool
}

// customer is what a seller keeps in memory of one channel. All of it can be made again.
type customer struct {
	id    ID
	terms Terms
	// read is when the channel alone was last read from the chain, in Unix seconds.
	read atomic.Int64
	// charged is the total after the last call in this run. It spares a stock client's next call a read of the record.
	charged atomic.Uint64

	// mu makes calls that share a voucher wait for one check of it.
	mu        sync.Mutex
	highest   Voucher
	recovered int
}

func newSeller(shared *base) (*seller, error) {
	key, err := crypto.ToECDSA(shared.derive("claims", "").Bytes())
	if err != nil {
		return nil, err
	}
	s := &seller{base: shared, key: key, authorizer: crypto.PubkeyToAddress(key.PublicKey)}
	s.customers = must(lru.New[ID, *customer](cachedChannels))
	s.tables = must(lru.New[common.Address, *keyTable](cachedTables))
	return s, s.holdShares()
}

func (s *seller) soldPrefix() string    { return s.prefix + "sold/" }
func (s *seller) soldKey(id ID) string  { return s.soldPrefix() + id.Hex() }
func (s *seller) termsKey(id ID) string { return s.prefix + "sold-terms/" + id.Hex() }
func (s *seller) advanceKey() string    { return s.prefix + "advance" }
func (s *seller) isPeers(t Terms) bool  { return t.Salt == common.Hash(s.Node) }
func (s *seller) load(id ID) (sold, error) {
	return store.OrZero(store.Load[sold](s.Store, s.soldKey(id)))
}

// customer finds a channel that is on record, or fails with store.ErrNotFound.
func (s *seller) customer(id ID) (*customer, error) {
	if c, ok := s.customers.Get(id); ok {
		return c, nil
	}
	terms, err := store.Load[Terms](s.Store, s.termsKey(id))
	if err != nil {
		return nil, err
	}
	return s.remember(id, terms), nil
}

func (s *seller) remember(id ID, terms Terms) *customer {
	fresh := &customer{id: id, terms: terms}
	if known, ok, _ := s.customers.PeekOrAdd(id, fresh); ok {
		return known
	}
	return fresh
}

// meet takes terms that a buyer has sent, if this node could claim under them. It stores nothing.
func (s *seller) meet(id ID, terms Terms) (*customer, error) {
	if c, ok := s.customers.Get(id); ok && c.terms == terms {
		return c, nil
	}
	switch {
	case s.digests.id(terms) != id:
		return nil, &escrow.Refusal{Reason: sdk.ErrChannelIdMismatch}
	case terms.Token != s.Payment.Token:
		return nil, &escrow.Refusal{Reason: sdk.ErrTokenMismatch}
	case terms.ReceiverAuthorizer != s.authorizer:
		return nil, &escrow.Refusal{Reason: sdk.ErrReceiverAuthorizerMismatch}
	case terms.WithdrawDelay != uint32(withdrawDelay.Seconds()):
		return nil, &escrow.Refusal{Reason: sdk.ErrWithdrawDelayMismatch}
	case terms.PayerAuthorizer == common.Address{}:
		// A contract wallet could take its signature back before the claim.
		return nil, &escrow.Refusal{Reason: reasonSignature, Detail: "name a plain key as payerAuthorizer"}
	case !s.collectsOn(id, terms.Receiver):
		return nil, &escrow.Refusal{Reason: sdk.ErrReceiverMismatch}
	}
	return s.remember(id, terms), nil
}

// collectsOn keeps this node's gas from serving strangers who pay each other. A channel on record outlives its service.
func (s *seller) collectsOn(id ID, receiver common.Address) bool {
	if s.Wallet.Owns(receiver) || s.SellsFor != nil && s.SellsFor(receiver) {
		return true
	}
	_, err := s.customer(id)
	return !errors.Is(err, store.ErrNotFound)
}

// verify checks a voucher's signature as the contract would.
func (s *seller) verify(c *customer, v Voucher) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return s.verifyLocked(c, v)
}

// highestWith returns the highest verified voucher. One that is no higher adds nothing, and is not checked.
func (s *seller) highestWith(c *customer, v Voucher) (Voucher, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v.Ceiling <= c.highest.Ceiling {
		return c.highest, nil
	}
	return v, s.verifyLocked(c, v)
}

func (s *seller) verifyLocked(c *customer, v Voucher) error {
	if v.Ceiling == c.highest.Ceiling && len(v.Signature) > 0 && bytes.Equal(v.Signature, c.highest.Signature) {
		return nil
	}
	if !s.signedFor(c, v) {
		return &escrow.Refusal{Reason: reasonSignature}
	}
	if v.Ceiling > c.highest.Ceiling {
		c.highest = v
	}
	return nil
}

func (s *seller) signedFor(c *customer, v Voucher) bool {
	digest, signer := s.digests.voucher(c.id, v.Ceiling), c.terms.PayerAuthorizer
	if table, ok := s.tables.Get(signer); ok {
		return table.verify(digest, v.Signature)
	}
	key, ok := recoverKey(signer, digest, v.Signature)
	if !ok {
		return false
	}
	c.recovered++
	// With more busy keys than tables, making them would cost more than it saves.
	if c.recovered == tableAfter || c.recovered%1000 == 0 {
		s.tables.Add(signer, newKeyTable(key))
	}
	return true
}

// change applies a rule to a channel's record. A channel with no record gets one only if the rule leaves
// something in it, so strangers cannot fill the store.
func (s *seller) change(tx *store.Tx, c *customer, rule func(*sold) error) (sold, error) {
	record, err := store.Recall[sold](tx, s.soldKey(c.id))
	isNew := errors.Is(err, store.ErrNotFound)
	if err != nil && !isNew {
		return record, err
	}
	// The store's copy must not change if the update fails.
	record.Shares, record.Earned = maps.Clone(record.Shares), maps.Clone(record.Earned)
	if err := rule(&record); err != nil {
		return record, err
	}
	if isNew && record.Balance == 0 && record.Gas == 0 {
		return record, nil
	}
	if isNew {
		if err := tx.Save(s.termsKey(c.id), c.terms); err != nil {
			return record, err
		}
	}
	return record, tx.Remember(s.soldKey(c.id), record)
}

func (s *seller) update(c *customer, rule func(*store.Tx, *sold) error) (record sold, err error) {
	err = s.Store.Update(func(tx *store.Tx) (err error) {
		record, err = s.change(tx, c, func(record *sold) error { return rule(tx, record) })
		return err
	})
	return record, err
}

// hear is sold.hear, which also accounts for what the buyer owes and this node had lost.
func (s *seller) hear(tx *store.Tx, c *customer, record *sold, v Voucher, owed money.Amount) error {
	before := *record
	record.hear(v, owed)
	return s.noteSold(tx, c, before, *record)
}

// Read implements escrow.Payee.
func (s *seller) Read(header string) (escrow.Proof, error) {
	if s.Chain == nil {
		return escrow.Proof{}, escrow.ErrOtherScheme
	}
	if !strings.HasPrefix(header, ticketPrefix) {
		return s.readStock(header)
	}
	t, err := parseTicket(header)
	charge := s.charge(t.Channel, t.Payer, t.Receiver, t.Extra[escrow.SecretMember], t.Ceiling)
	return escrow.Proof{Charge: charge, Extra: t.Extra, Signed: t}, err
}

// Claimed implements escrow.Payee. A charge is named by its caller's secret, so only that request has it.
func (s *seller) Claimed(escrow.Proof) (bool, error) { return false, nil }

// Accept implements escrow.Payee.
func (s *seller) Accept(ctx context.Context, p escrow.Proof, record func(*store.Tx, escrow.Charge) error) error {
	t, ok := p.Signed.(ticket)
	if !ok {
		return s.acceptStock(ctx, p, record)
	}
	c, err := s.customer(t.Channel)
	if errors.Is(err, store.ErrNotFound) || err == nil && (c.terms.Payer != t.Payer || c.terms.Receiver != t.Receiver) {
		return &escrow.Refusal{Reason: sdk.ErrMissingChannel}
	}
	if err != nil {
		return errors.Join(escrow.ErrUnavailable, err)
	}
	voucher, err := s.highestWith(c, t.Voucher)
	if err != nil {
		return err
	}
	passHash := hashWords(t.Pass)
	err = s.begin(ctx, c, func(tx *store.Tx, channel *sold) error {
		if channel.PassHash != passHash {
			return &escrow.Refusal{Reason: sdk.ErrMissingChannel}
		}
		if t.Owed > channel.Charged {
			// This node is an old copy. The buyer's next Message has all that it lacks.
			return errWrongTotal
		}
		channel.hear(voucher, t.Owed)
		if err := channel.begin(p.Ceiling); err != nil {
			return err
		}
		return record(tx, p.Charge)
	})
	return refusalFor(err)
}

// begin stores a call under rule. It asks the chain only if its reading is old, or shows too little money.
func (s *seller) begin(ctx context.Context, c *customer, rule func(*store.Tx, *sold) error) error {
	age := time.Duration(time.Now().Unix()-max(s.swept.Load(), c.read.Load())) * time.Second
	if age < trustedFor {
		_, err := s.update(c, rule)
		if !errors.Is(err, errUnfunded) {
			return err
		}
	}
	if _, err := s.refresh(ctx, c); err != nil {
		return errors.Join(escrow.ErrUnavailable, err)
	}
	_, err := s.update(c, rule)
	return err
}

func refusalFor(err error) error {
	switch {
	case errors.Is(err, errWrongTotal):
		return &escrow.Refusal{Reason: sdk.ErrCumulativeAmountMismatch}
	case errors.Is(err, errUnfunded):
		return &escrow.Refusal{Reason: sdk.ErrCumulativeExceedsBalance}
	case errors.Is(err, errBusy):
		return &escrow.Refusal{Reason: sdk.ErrChannelBusy}
	}
	return err
}

// Capture implements escrow.Payee.
func (s *seller) Capture(ctx context.Context, charge escrow.Charge, share escrow.Share, record func(*store.Tx, escrow.Charge) error) error {
	defer s.turns.end(charge.Name)
	c, err := s.customer(channelOf(charge))
	if errors.Is(err, store.ErrNotFound) {
		// The node has moved to another chain since the call began.
		return s.Store.UpdateWhenRoom(ctx, func(tx *store.Tx) error { return record(tx, charge) })
	}
	if err != nil {
		return err
	}
	return s.Store.UpdateWhenRoom(ctx, func(tx *store.Tx) error {
		after, err := s.change(tx, c, func(channel *sold) error {
			channel.end(charge.Ceiling, charge.Amount, time.Now())
			channel.addShare(share.To, share.Amount)
			if !s.isPeers(c.terms) {
				// A stock client is corrected by the seller's total, so that total is agreed.
				channel.Agreed = channel.Charged
			}
			return nil
		})
		if err != nil {
			return err
		}
		// A withdrawal or a reorganisation during the call may have taken what was to pay for it.
		if unpaid := min(charge.Amount, after.Charged.Minus(after.Balance)); unpaid > 0 && s.Wallet.Owns(c.terms.Receiver) {
			if err := s.note(tx, journal.ChannelUnreceipted, c.id, c.terms.Payer, unpaid, 0); err != nil {
				return err
			}
		}
		c.charged.Store(uint64(after.Charged))
		charge.Response = totalResponse(after.Charged) + s.creditFor(c.id, after, share.To)
		if !s.isPeers(c.terms) {
			charge.Response = s.response(c, after, charge)
		}
		return record(tx, charge)
	})
}
