package hook_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/escrow/xahau/xahautest"
	"hanse/internal/dev/standin"
)

var (
	deskKey, worker = xahautest.Key("desk"), xahautest.Key("worker")
	agent, provider = xahautest.Key("agent"), xahautest.Key("provider")
	issuer          = xahautest.Key("issuer")
	stranger        = xahautest.Key("stranger")
)

// bench is a deployed desk on a stand-in whose ledgers and clock move only when told to.
type bench struct {
	*testing.T
	ledger *standin.Server
	client *xahau.Client
	clock  xahautest.Clock
	closed xahau.Time
	desk   hook.Desk
}

func newBench(t *testing.T, feeBalance xahau.Drops, fate func(xahau.Object) standin.Fate) *bench {
	b := &bench{T: t}
	b.ledger, b.client = xahautest.Serve(t, standin.Options{Fate: fate, ExactTimes: true, Now: func() time.Time {
		b.closed = xahau.TimeOf(b.clock.Now())
		return b.clock.Now()
	}}, 0)
	for _, key := range []*xahau.Key{worker, agent, provider, issuer, stranger} {
		b.ledger.Mint(key.Account, 10_000*xahau.XAH)
	}
	var err error
	b.desk, err = b.ledger.Deploy(deskKey, worker.Account, 10*xahau.XAH)
	require.NoError(t, err)
	b.plant(xahau.AccountIndex(b.desk.Account()), xahau.Object{"Balance": standin.Reserve.For(2) + feeBalance})
	return b
}

// now is the time that the hook sees.
func (b *bench) now() xahau.Time { return b.closed }

func (b *bench) plant(index xahau.Hash, members xahau.Object) {
	b.ledger.Plant(index, members)
	b.ledger.Close()
}

func (b *bench) submit(key *xahau.Key, tx xahau.Object) xahau.Hash {
	hash, result, err := b.ledger.Send(key, tx)
	require.NoError(b, err)
	require.Regexp(b, "^te[sc]", result)
	return hash
}

// send returns the validated transaction, once any payout has had its ledger too.
func (b *bench) send(key *xahau.Key, tx xahau.Object) *xahau.Transaction {
	return b.validated(b.submit(key, tx))
}

func (b *bench) validated(hash xahau.Hash) *xahau.Transaction {
	b.ledger.Close()
	b.ledger.Close()
	sent, err := b.client.Transaction(b.Context(), hash)
	require.NoError(b, err)
	return sent
}

func (b *bench) must(key *xahau.Key, tx xahau.Object) *xahau.Transaction {
	b.Helper()
	sent := b.send(key, tx)
	require.NoError(b, b.desk.Accepted(sent))
	return sent
}

// refused also checks that the desk's state is as it was.
func (b *bench) refused(key *xahau.Key, tx xahau.Object, why string) {
	b.Helper()
	before := b.books()
	sent := b.send(key, tx)
	require.Equal(b, "tecHOOK_REJECTED", sent.Meta.TransactionResult, why)
	require.ErrorContains(b, b.desk.Accepted(sent), why)
	require.Equal(b, before, b.books())
}

func (b *bench) pays(key *xahau.Key, tx xahau.Object) hook.Payment {
	b.Helper()
	payment, err := b.desk.AwaitPayout(b.Context(), b.client, b.must(key, tx))
	require.NoError(b, err)
	return payment
}

func (b *bench) wait(d time.Duration) {
	b.clock.Advance(d)
	b.ledger.Close()
}

func (b *bench) books() (books hook.Books) {
	for _, entry := range b.ledger.Entries() {
		if key, ok := entry["HookStateKey"].(xahau.Hash); ok {
			books.Add(xahau.StateEntry{Key: key, Data: xahau.Get[xahau.Blob](entry, "HookStateData")})
		}
	}
	return books
}

func (b *bench) allMoney() (sum xahau.Drops) {
	for _, entry := range b.ledger.Entries() {
		sum += xahau.Get[xahau.Drops](entry, "Balance")
	}
	return sum
}

func (b *bench) feeBalance() int64 {
	root := b.ledger.Entries()[xahau.AccountIndex(b.desk.Account())]
	return int64(xahau.Get[xahau.Drops](root, "Balance") - standin.Reserve.For(xahau.Get[uint32](root, "OwnerCount")) - b.books().Owed)
}
