package channel

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"
	"github.com/x402-foundation/x402/go/v2/types"

	"hanse/escrow"
	"hanse/escrow/journal"
	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/store/storetest"
	"hanse/internal/work"
	"hanse/ledger/identity"
)

const (
	price   = money.Amount(1000)
	fortune = 10_000 * money.USD
)

// party is a node, cut down to a scheme and the least that a purchase or a sale must store.
type party struct {
	*Scheme
	t      testing.TB
	name   string
	key    *ecdsa.PrivateKey
	chain  *account
	disk   *store.Store
	db     *store.Store
	book   *escrow.Book
	limits Limits
	seller *party
	blamed money.Amount
	// share is what a hosted agent gets of each call.
	share escrow.Share
	// payouts are the wallet's transfers by name. Like the chain, they outlive the disk.
	payouts map[string]money.Amount

	// fate, if set, decides each write. A party is dead from a fatal one until it restarts.
	fate func() storetest.Outcome
	dead atomic.Bool
	// away makes a seller unreachable, and lie changes its account of a channel.
	away bool
	lie  func(*Standing)
}

func keyOf(name string) *ecdsa.PrivateKey { return crypto.ToECDSAUnsafe(hashText(name).Bytes()) }

func newParty(t testing.TB, chain *evm, name string) *party {
	p := &party{
		t: t, name: name, key: keyOf(name), chain: &account{evm: chain, from: crypto.PubkeyToAddress(keyOf(name + " gas").PublicKey)},
		limits:  Limits{MaxLocked: 5 * money.USD, IdleAfter: time.Hour, DailyAdvance: money.USD / 2, EtherPrice: 4000 * money.USD},
		payouts: map[string]money.Amount{},
	}
	p.newDisk()
	t.Cleanup(p.closeDisk)
	return p
}

func newPair(t testing.TB) (buyer, seller *party) {
	seller = newParty(t, newEVM(t), "seller")
	seller.restart()
	return seller.newBuyer("buyer"), seller
}

func (p *party) newBuyer(name string) *party {
	buyer := newParty(p.t, p.chain.evm, name)
	buyer.seller = p
	buyer.chain.mint(buyer.Address(), fortune)
	buyer.restart()
	return buyer
}

func (p *party) newDisk() {
	p.disk = must(store.OpenMemory())
	p.book = must(escrow.Open(escrow.Config{Store: p.disk, Limits: escrow.Limits{PerCall: money.USD, PerDay: fortune}}))
}

func (p *party) closeDisk() {
	p.book.Close()
	require.NoError(p.t, p.disk.Close())
}

// restart forgets all that is not on disk, and fails the sales that were running, as a node does.
func (p *party) restart() {
	fate := p.fate
	p.fate = nil
	p.dead.Store(false)
	p.db = p.disk
	if fate != nil {
		p.db = storetest.Faulty(p.disk, func(map[string][]byte) storetest.Outcome {
			if p.fate == nil {
				return storetest.Commits
			}
			end := p.fate()
			p.dead.Store(end != storetest.Commits)
			return end
		})
	}
	p.Scheme = must(New(Config{
		Store: p.db, Payment: &testPayment, Chain: p.chain, Wallet: p, Node: p.node(), GasKey: keyOf(p.name + " gas"),
		Secret: []byte(p.name), Sellers: p, Limits: p.limits, AwaitRecovery: p.book.AwaitRecovery, Log: slog.New(slog.DiscardHandler),
		Blame: func(_ identity.AgentID, _ ID, stolen money.Amount) { p.blamed += stolen },
	}))
	for _, running := range p.openCalls() {
		if p.seller == nil {
			must(p.finish(running.Charge, 0, escrow.Share{}))
		}
	}
	p.fate = fate
}

func (p *party) node() identity.NodeKey { return identity.NodeKey(hashText(p.name + " node")) }

// backUp copies the disk, but of the answers only those that are asked for.
func (p *party) backUp(answers ...string) map[string][]byte {
	copied := map[string][]byte{}
	for _, prefix := range []string{"channel/", "budget/", "journal/", "test/"} {
		require.NoError(p.t, p.disk.Scan(prefix, "", func(key string, value []byte) error {
			copied[key] = append([]byte{}, value...)
			return nil
		}))
	}
	for _, request := range answers {
		if value, err := p.disk.Get("answer/" + request); err == nil {
			copied["answer/"+request] = value
		}
	}
	return copied
}

// rollBack puts a copy in place without a word, as copying a folder does.
func (p *party) rollBack(backup map[string][]byte) {
	p.closeDisk()
	p.newDisk()
	var waits []func() error
	for key, value := range backup {
		waits = append(waits, p.disk.Queue(func(tx *store.Tx) error {
			tx.Set(key, value)
			return nil
		}))
	}
	for _, wait := range waits {
		require.NoError(p.t, wait())
	}
}

func (p *party) restore(backup map[string][]byte) {
	p.rollBack(backup)
	require.NoError(p.t, NoteRestore(p.disk, time.Now()))
	p.restart()
}

// A party is its own Wallet, which signs whatever it is asked to.

func (p *party) Address() common.Address    { return crypto.PubkeyToAddress(p.key.PublicKey) }
func (p *party) Owns(a common.Address) bool { return a == p.Address() }
func (p *party) CheckUnpaid(string) error   { return nil }

func (p *party) Keep(common.Hash, common.Address, money.Amount) {}
func (p *party) Release(common.Hash)                            {}

func (p *party) Sign(_ common.Address, digest []byte) ([]byte, error) {
	return sign(p.key, common.Hash(digest))
}

func (p *party) Funds(_ context.Context, a common.Address) (wallet.Funds, error) {
	return wallet.Funds{Address: a, Balance: p.chain.balance(a)}, nil
}

func (p *party) Reserve(context.Context, common.Hash, money.Amount) (uint64, error) { return 0, nil }

// PayOut lets each name through once, as the token does.
func (p *party) PayOut(_ context.Context, out wallet.Payout) (escrow.Outcome, error) {
	switch earlier, used := p.payouts[out.For]; {
	case used && earlier == out.Amount:
		return escrow.Outcome{State: escrow.Settled}, nil
	case used:
		return escrow.Outcome{State: escrow.Diverted}, nil
	}
	p.payouts[out.For] = out.Amount
	_, err := p.chain.transact(out.From, tokenCall("transfer(address,uint256)", addressWord(out.To), word(out.Amount)))
	return escrow.Outcome{State: escrow.Settled}, err
}

func (p *party) PaidSinceBackup(out wallet.Payout) (money.Amount, error) {
	return p.payouts[out.For], nil
}

var errAway = fault.New("home_unreachable", "the seller cannot be reached")

// Ask implements Sellers.
func (p *party) Ask(ctx context.Context, _ identity.NodeKey, m Message) (Standing, error) {
	if p.seller.away || p.seller.dead.Load() || p.dead.Load() {
		return Standing{}, errAway
	}
	standing, err := p.seller.Answer(ctx, m)
	if p.seller.dead.Load() {
		return Standing{}, errAway
	}
	if p.seller.lie != nil {
		p.seller.lie(&standing)
	}
	return standing, err
}

// openCall is a purchase that has no answer yet, or a sale that is running.
type openCall struct {
	Charge escrow.Charge
	Header string
}

const openKey, receiptsKey = "test/open", "test/receipts"

func (p *party) openCalls() map[string]openCall {
	return must(store.OrZero(store.Load[map[string]openCall](p.disk, openKey)))
}

func noteOpen(tx *store.Tx, call openCall) error {
	open := map[string]openCall{}
	maps.Copy(open, must(store.OrZero(store.Load[map[string]openCall](tx, openKey))))
	open[call.Charge.Request] = call
	return tx.Save(openKey, open)
}

func noteEnded(tx *store.Tx, c escrow.Charge) error {
	open := must(store.OrZero(store.Load[map[string]openCall](tx, openKey)))
	delete(open, c.Request)
	return errors.Join(tx.Save(openKey, open), tx.Save(receiptsKey, must(store.OrZero(store.Load[money.Amount](tx, receiptsKey)))+c.Amount))
}

func (p *party) challenge(ceiling money.Amount, why *escrow.Refusal) (string, error) {
	offer := escrow.Offer{PayTo: p.Address(), Amount: ceiling, Lifetime: 48 * time.Hour, Extra: map[string]string{escrow.SecretMember: fmt.Sprint(secrets.Add(1))}}
	row, err := p.Require(context.Background(), offer)
	if err != nil {
		return "", err
	}
	rows := []escrow.Requirements{{Scheme: escrow.Exact}, row}
	why.Correct(rows, Name)
	header, _ := escrow.Challenge(rows, types.ResourceInfo{}, nil, why.Error())
	return header, nil
}

var secrets atomic.Int64

// reply is a seller's answer to a paid request, or its 402.
type reply struct {
	Amount    money.Amount
	Response  string
	challenge string
}

// accept starts a sale.
func (p *party) accept(header string) (charge escrow.Charge, err error) {
	proof, err := p.Read(header)
	if err != nil {
		return charge, err
	}
	proof.Request, proof.Split = string(proof.Name), escrow.Split{Price: price, Share: p.share}
	err = p.Accept(p.t.Context(), proof, func(tx *store.Tx, accepted escrow.Charge) error {
		charge = accepted
		return noteOpen(tx, openCall{Charge: accepted})
	})
	return charge, err
}

func (p *party) finish(c escrow.Charge, used money.Amount, share escrow.Share) (r reply, err error) {
	c.Amount = used
	err = p.Capture(p.t.Context(), c, share, func(tx *store.Tx, captured escrow.Charge) error {
		r = reply{Amount: used, Response: captured.Response}
		return errors.Join(noteEnded(tx, c), tx.Save("answer/"+c.Request, r))
	})
	return r, err
}

// serve is the seller's whole side of a call. work, if set, runs in the service's place.
func (p *party) serve(header string, used money.Amount, work func()) (r reply, err error) {
	if p.away || p.dead.Load() {
		return r, errAway
	}
	proof, err := p.Read(header)
	if err != nil {
		return r, err
	}
	if first, err := store.Load[reply](p.disk, "answer/"+string(proof.Name)); err == nil {
		return first, nil
	}
	var charge escrow.Charge
	if proof.Serve != nil {
		r.Response, err = proof.Serve(p.t.Context(), escrow.Split{Price: price, Share: p.share})
	} else {
		charge, err = p.accept(header)
	}
	if refusal, ok := errors.AsType[*escrow.Refusal](err); ok {
		r.challenge, err = p.challenge(cmp.Or(proof.Ceiling, price), refusal)
		return r, err
	}
	if err != nil || proof.Serve != nil {
		return r, err
	}
	if work != nil {
		work()
	}
	return p.finish(charge, used, p.share)
}

func (p *party) intent(id string, ceiling money.Amount) escrow.Intent {
	return escrow.Intent{
		ID: id, Home: p.seller.node(), Agent: identity.AgentID{1}, Chosen: true,
		Listed:    escrow.Offer{PayTo: p.seller.Address(), Amount: ceiling},
		Challenge: func(context.Context) (string, error) { return p.seller.challenge(ceiling, &escrow.Refusal{}) },
		Request:   func(_ escrow.Offer, name escrow.Name) string { return string(name) },
	}
}

// order starts a purchase.
func (p *party) order(id string, ceiling money.Amount) (call openCall, err error) {
	in := p.intent(id, ceiling)
	offer, err := p.Prepare(p.t.Context(), in)
	if err != nil {
		return call, err
	}
	err = p.Authorize(p.t.Context(), in, offer, func(tx *store.Tx, c escrow.Charge, header string) error {
		call = openCall{c, header}
		return noteOpen(tx, call)
	})
	return call, err
}

var errRefused = errors.New("the seller refused the call")

// send gets a call's answer, and does not yet record it. A refused call is given up.
func (p *party) send(call openCall, used money.Amount) (reply, error) {
	var reasons []string
	for range 4 {
		r, err := p.seller.serve(must(p.Present(call.Charge, call.Header)), used, nil)
		if err != nil || r.challenge == "" {
			return r, err
		}
		reasons = append(reasons, readChallenge(r.challenge).Error)
		header, err := p.Retry(p.t.Context(), call.Charge, call.Header, r.challenge)
		if err != nil {
			return r, err
		}
		if header == "" {
			break
		}
	}
	return reply{}, cmp.Or(p.settle(call, reply{}, escrow.Settled), fmt.Errorf("%w: %q", errRefused, reasons))
}

func (p *party) settle(call openCall, r reply, state escrow.State) error {
	c := call.Charge
	c.Amount, c.Response, c.State = r.Amount, r.Response, state
	return p.Settle(p.t.Context(), c, func(tx *store.Tx) error { return noteEnded(tx, c) })
}

func (p *party) buy(id string, ceiling, used money.Amount) error {
	call, err := p.order(id, ceiling)
	if err != nil {
		return err
	}
	r, err := p.send(call, used)
	if err != nil {
		return err
	}
	return p.settle(call, r, escrow.Settled)
}

// buyMany makes calls at the usual price, so many at a time.
func (p *party) buyMany(count, atOnce int) {
	var callers sync.WaitGroup
	var left atomic.Int64
	left.Store(int64(count))
	for range atOnce {
		callers.Go(func() {
			for left.Add(-1) >= 0 {
				if err := p.buy(fmt.Sprint("call ", secrets.Add(1)), price, price); err != nil {
					p.t.Error(err)
				}
			}
		})
	}
	callers.Wait()
}

// channel is the buyer's one channel.
func (p *party) channel() *supplier { return p.all()[0] }

func (p *party) bought() bought { return must(p.buyer.load(p.channel())) }

func (p *party) sold(id ID) sold { return must(p.Scheme.seller.load(id)) }

func (p *party) budget() escrow.Budget { return must(p.book.Budget()) }

func (p *party) close(force bool) error {
	return p.CloseChannel(p.t.Context(), p.channel().id, Buyer, force)
}

// upkeep does once what a started scheme keeps doing.
func (p *party) upkeep() (err error) {
	ctx := p.t.Context()
	steps := []error{p.recoverLost(ctx), p.round(ctx)}
	for _, s := range p.all() {
		steps = append(steps, p.tend(ctx, s))
	}
	for _, step := range steps {
		if !errors.Is(step, work.ErrNotYet) {
			err = errors.Join(err, step)
		}
	}
	return err
}

// requirePaid checks both wallets, and that nothing is left in the contract or reserved in the budget.
func requirePaid(t testing.TB, buyer *party, total money.Amount) {
	t.Helper()
	require.Equal(t, total, buyer.chain.balance(buyer.seller.Address()), "the seller's wallet")
	require.Equal(t, fortune-total, buyer.chain.balance(buyer.Address()), "the buyer's wallet")
	require.Zero(t, buyer.chain.balance(Contract))
	require.Zero(t, buyer.budget().Reserved)
	requireBooksTie(t, buyer, -1)
	requireBooksTie(t, buyer.seller, 1)
}

// requireBooksTie checks that a party's receipts and moves explain what it holds in channels.
func requireBooksTie(t testing.TB, p *party, direction int64) {
	t.Helper()
	explained := direction * int64(must(store.OrZero(store.Load[money.Amount](p.disk, receiptsKey))))
	explained += int64(must(p.base.journal.Totals(p.disk)).ByAccount[journal.Channel])
	require.EqualValues(t, must(p.Held()), explained, "the books of the %s", p.name)
}
