package hook_test

import (
	"bytes"
	"encoding/binary"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/escrow/xahau/xahautest"
	"hanse/internal/dev/standin"
	"hanse/internal/fault"
)

// These are what xahaud's own guard checker counts for desk.wasm. Run it again when they change.
const hookCount, callbackCount = 2463, 354

func TestGuardCounts(t *testing.T) {
	counts, err := standin.CheckGuards(hook.Wasm)
	require.NoError(t, err)
	require.Equal(t, standin.Counts{Hook: hookCount, Callback: callbackCount}, counts)
}

var openTerms = hook.Terms{Providers: []xahau.Account{provider.Account}, JobCap: hook.NoCap, DayCap: hook.NoCap}

func funded(t *testing.T) *bench {
	b := newBench(t, 10*xahau.XAH, nil)
	run, _ := b.must(agent, b.desk.Fund(10*xahau.XAH, openTerms)).Meta.Execution(b.desk.Account())
	require.Equal(t, "desk: funded", string(run.HookReturnString))
	return b
}

func (b *bench) order() hook.Order {
	return hook.Order{Provider: provider.Account, Amount: xahau.XAH, Deadline: b.now() + 60, JobHash: xahau.Hash{7}, Proofs: hook.ProofToploc}
}

func (b *bench) open() xahau.Hash {
	tx := b.must(agent, b.desk.Open(b.order()))
	cref, ok := b.desk.Opened(tx, provider.Account)
	require.True(b, ok)
	require.Equal(b, tx.Hash, cref)
	return cref
}

func with(tx, members xahau.Object) xahau.Object {
	maps.Copy(tx, members)
	return tx
}

// overriding puts a parameter first, where the hook finds it.
func overriding(tx xahau.Object, name string, value []byte) xahau.Object {
	tx["HookParameters"] = append([]xahau.Object{xahau.Param(name, value)}, xahau.Get[[]xahau.Object](tx, "HookParameters")...)
	return tx
}

func TestOnlyWholeXAHEarnsCredit(t *testing.T) {
	b := funded(t)
	dollars := xahau.Object{"currency": "USD", "issuer": stranger.Account, "value": "1234.5"}
	fund := func() xahau.Object { return b.desk.Fund(xahau.XAH, openTerms) }
	b.refused(agent, with(fund(), xahau.Object{"Amount": dollars}), "only XAH")
	b.refused(agent, with(fund(), xahau.Object{"Amount": dollars, "Flags": xahau.PartialPayment}), "partial")
	b.refused(agent, with(fund(), xahau.Object{"SendMax": dollars, "Flags": xahau.PartialPayment}), "partial")
	b.refused(agent, with(fund(), xahau.Object{"SendMax": dollars}), "SendMax")

	// The hook accepts this one, and then the payment fails.
	before := b.books()
	require.ErrorContains(t, b.desk.Accepted(b.send(agent, b.desk.Fund(xahau.MaxDrops, openTerms))), "does not hold that much")
	require.Equal(t, before, b.books())

	b.must(agent, with(xahautest.Pay(b.desk.Account(), 1), xahau.Object{"Flags": 0x80000000}))
	require.Equal(t, 10*xahau.XAH+1, b.books().Agents[agent.Account].Balance)
	require.Equal(t, openTerms, b.books().Agents[agent.Account].Terms())
}

func TestMalformedRequests(t *testing.T) {
	b := funded(t)
	b.refused(stranger, xahautest.Pay(b.desk.Account(), xahau.XAH), "name 1 to 3 providers")
	b.refused(stranger, b.desk.Fund(hook.MinDeposit-1, openTerms), "under the minimum")
	for _, size := range []int{19, 21, 80} {
		b.refused(agent, overriding(b.desk.Fund(1, openTerms), hook.ParamProvider, bytes.Repeat([]byte{1}, size)), "name 1 to 3 providers")
	}
	b.refused(agent, overriding(b.desk.Fund(1, openTerms), hook.ParamJobCap, []byte{1}), "wrong length")
	b.refused(agent, overriding(b.desk.Fund(1, openTerms), hook.ParamAction, []byte{hook.ActWithdraw}), "unknown action")
	b.refused(agent, xahau.Object{"TransactionType": "Invoke", "Destination": b.desk.Account()}, "unknown action")
	b.refused(worker, overriding(b.desk.End(hook.ActSetUp, xahau.Hash{}), hook.ParamWorker, stranger.Account[:]), "unknown action")
	for _, bad := range []struct {
		name  string
		value []byte
		why   string
	}{
		{hook.ParamAmount, []byte{1}, "wrong length"},
		{hook.ParamAmount, nil, "under the minimum"},
		{hook.ParamAmount, hook.NoCap.Bytes(), "over the agent's balance"},
		{hook.ParamProvider, nil, "not one of the agent's providers"},
		{hook.ParamProvider, make([]byte, 20), "not one of the agent's providers"},
		{hook.ParamDeadline, binary.BigEndian.AppendUint32(nil, uint32(b.now())), "past or too far off"},
		{hook.ParamDeadline, binary.BigEndian.AppendUint32(nil, uint32(b.now())+hook.MaxJobSeconds+1), "past or too far off"},
		{hook.ParamJobHash, nil, "job hash is missing"},
		{hook.ParamJobHash, make([]byte, 33), "wrong length"},
		{hook.ParamProofs, []byte{0}, "unknown proof types"},
		{hook.ParamProofs, []byte{4}, "unknown proof types"},
		{hook.ParamAgent, append(make([]byte, 16), hook.DeskKey...), "no such job or agent"},
	} {
		b.refused(agent, overriding(b.desk.Open(b.order()), bad.name, bad.value), bad.why)
	}
}

func TestAWrongSignerCannotEndAJob(t *testing.T) {
	b := funded(t)
	terms := openTerms
	terms.Issuer = issuer.Account
	b.must(agent, b.desk.SetTerms(terms))
	cref := b.open()
	for _, key := range []*xahau.Key{agent, provider, issuer, stranger} {
		b.refused(key, b.desk.End(hook.ActRelease, cref), "not the worker")
		b.refused(key, b.desk.End(hook.ActReturn, cref), "not the worker")
		b.refused(key, b.desk.End(hook.ActTimeout, cref), "has not passed")
		b.refused(key, b.desk.End(hook.ActResend, cref), "no failed payout")
	}
	for _, key := range []*xahau.Key{worker, issuer} {
		b.refused(key, overriding(b.desk.Withdraw(), hook.ParamAgent, agent.Account[:]), "has not funded")
	}
	// The worker cannot redirect a release either.
	payment := b.pays(worker, overriding(b.desk.End(hook.ActRelease, cref), hook.ParamProvider, worker.Account[:]))
	require.Equal(t, provider.Account, payment.Receipt.PaidTo)
	require.Equal(t, xahau.XAH, payment.Paid)
}

func TestAStrangerCannotBurnAPayoutInFees(t *testing.T) {
	b := funded(t)
	emit := func(key *xahau.Key, tx xahau.Object, burden uint64) *xahau.Transaction {
		hash, err := b.ledger.Emit(key.Account, tx, burden)
		require.NoError(t, err)
		return b.validated(hash)
	}
	paid := func(cause *xahau.Transaction) xahau.Drops {
		payment, err := b.desk.AwaitPayout(t.Context(), b.client, cause)
		require.NoError(t, err)
		return payment.Paid
	}
	cref := b.open()
	// At this burden the payout's fee would be 0.95 of the job's 1 XAH.
	const heavy = 7000
	require.ErrorContains(t, b.desk.Accepted(emit(worker, b.desk.End(hook.ActRelease, cref), heavy)), "burden")
	b.wait(time.Hour)
	require.ErrorContains(t, b.desk.Accepted(emit(stranger, b.desk.End(hook.ActTimeout, cref), heavy)), "burden")
	require.Equal(t, xahau.XAH, paid(emit(stranger, b.desk.End(hook.ActTimeout, cref), 1)))

	// An agent that is itself a hook can always leave.
	require.Equal(t, 9*xahau.XAH, paid(emit(agent, b.desk.Withdraw(), 2)))
}

func TestTheDeadlinesOwnSecondBelongsToTheRelease(t *testing.T) {
	b := funded(t)
	first, second := b.open(), b.open()
	b.wait(time.Minute)
	b.refused(stranger, b.desk.End(hook.ActTimeout, first), "has not passed")
	require.Equal(t, hook.Released, b.pays(worker, b.desk.End(hook.ActRelease, first)).Receipt.Status)
	b.wait(time.Second)
	b.refused(worker, b.desk.End(hook.ActRelease, second), "has passed")
	require.Equal(t, hook.Receipt{
		Status: hook.Returned, Reason: "timeout", ProofTypes: []string{"toploc"}, JobHash: xahau.Hash{7}, Cref: second,
		Amount: xahau.XAH, Timestamp: b.now(), Desk: b.desk.Account(), PaidTo: agent.Account,
	}, b.pays(stranger, b.desk.End(hook.ActTimeout, second)).Receipt)
}

func TestAJobKeepsItsCaps(t *testing.T) {
	b := funded(t)
	before, tight := b.open(), openTerms
	tight.JobCap, tight.DayCap = 0, 0
	b.must(agent, b.desk.SetTerms(tight))
	after := b.open()
	b.must(agent, b.desk.SetTerms(openTerms))
	require.Equal(t, hook.Released, b.pays(worker, b.desk.End(hook.ActRelease, before)).Receipt.Status)
	require.Equal(t, "per_job_cap", b.pays(worker, b.desk.End(hook.ActRelease, after)).Receipt.Reason)
}

func TestMoneyLeavesADeskWithNoFeeBalance(t *testing.T) {
	b := funded(t)
	cref := b.open()
	b.plant(xahau.AccountIndex(b.desk.Account()), xahau.Object{"Balance": standin.Reserve.For(4) + b.books().Owed})
	b.refused(agent, b.desk.Open(b.order()), "at the floor")
	b.wait(time.Hour)
	const fee = 10 + 6 + 119 + callbackCount
	require.Equal(t, xahau.XAH-fee, b.pays(stranger, b.desk.End(hook.ActTimeout, cref)).Paid)
	require.Equal(t, 9*xahau.XAH-fee, b.pays(agent, b.desk.Withdraw()).Paid)
	require.Zero(t, b.books().Owed)
}

func TestTheFloorFollowsTheLedgersReserves(t *testing.T) {
	b := funded(t)
	b.plant(xahau.FeesIndex, xahau.Object{"ReserveIncrementDrops": 3 * xahau.XAH})
	b.refused(agent, b.desk.Open(b.order()), "at the floor")
	// A ledger without the XRPFees amendment has the older fields.
	b.plant(xahau.FeesIndex, xahau.Object{"ReserveBaseDrops": nil, "ReserveIncrementDrops": nil, "ReserveBase": uint32(10_000_000), "ReserveIncrement": uint32(1)})
	b.refused(agent, b.desk.Open(b.order()), "at the floor")
	b.must(stranger, b.desk.TopUp(xahau.XAH))
	b.open()
}

func TestALapsedPayoutWaitsForASolventDesk(t *testing.T) {
	fate := standin.Expire
	b := newBench(t, 10*xahau.XAH, func(xahau.Object) standin.Fate { return fate })
	b.must(agent, b.desk.Fund(xahau.XAH, openTerms))
	withdrawal := b.must(agent, b.desk.Withdraw())
	for range hook.PayoutWindow {
		b.ledger.Close()
	}
	_, err := b.desk.AwaitPayout(t.Context(), b.client, withdrawal)
	require.ErrorIs(t, err, hook.ErrLapsed)

	b.plant(xahau.FeesIndex, xahau.Object{"ReserveBaseDrops": 20 * xahau.XAH})
	b.refused(agent, b.desk.Withdraw(), "needs a top-up")
	b.must(stranger, b.desk.TopUp(20*xahau.XAH))
	fate = standin.ApplyFirst
	require.Equal(t, xahau.XAH, b.pays(agent, b.desk.Withdraw()).Paid)
}

func TestTheDesksOwnKeyHasNoSay(t *testing.T) {
	b := funded(t)
	_, result, err := b.ledger.Send(deskKey, xahautest.Install(nil))
	require.NoError(t, err)
	require.Equal(t, "tefMASTER_DISABLED", result)

	b.plant(xahau.AccountIndex(b.desk.Account()), xahau.Object{"Flags": uint32(0)})
	b.refused(deskKey, xahautest.Pay(stranger.Account, xahau.XAH), "no say")
	b.refused(deskKey, hook.Deployment(stranger.Account)[2].Tx, "no say")
}

func TestAStrangersMemoIsNoReceipt(t *testing.T) {
	b := funded(t)
	payout, err := b.client.Transaction(t.Context(), b.pays(agent, b.desk.Withdraw()).Hash)
	require.NoError(t, err)
	memo := xahau.Object{"MemoType": payout.Memos[0].Memo.MemoType, "MemoData": payout.Memos[0].Memo.MemoData}
	_, ok := b.desk.PaymentOf(b.send(stranger, with(xahautest.Pay(agent.Account, 1), xahau.Object{"Memos": []xahau.Object{{"Memo": memo}}})))
	require.False(t, ok)
}

func TestAudit(t *testing.T) {
	root, hooks := xahau.AccountIndex(deskKey.Account), xahau.HooksIndex(deskKey.Account)
	installed := func(members ...xahau.Object) (list xahau.Object) {
		var items []xahau.Object
		for _, m := range members {
			items = append(items, xahau.Object{"Hook": with(xahau.Object{"HookHash": hook.Hash}, m)})
		}
		return xahau.Object{"Hooks": items}
	}
	state := func(key xahau.Hash, record any) (xahau.Hash, xahau.Object) {
		data, err := binary.Append(nil, binary.LittleEndian, record)
		require.NoError(t, err)
		return xahau.StateIndex(deskKey.Account, key, hook.Namespace), xahau.Object{"HookStateKey": key, "HookStateData": xahau.Blob(data)}
	}
	founder := xahau.StateKey(stranger.Account[:])
	type planted struct {
		why     string
		index   xahau.Hash
		members xahau.Object
	}
	plantState := func(why string, key xahau.Hash, record any) planted {
		index, members := state(key, record)
		return planted{why, index, members}
	}
	for _, p := range []planted{
		{"master key still works", root, xahau.Object{"Flags": uint32(0)}},
		{"regular key", root, xahau.Object{"RegularKey": stranger.Account}},
		{"collect calls", root, xahau.Object{"Flags": xahau.FlagDisableMaster | xahau.FlagCollect}},
		{"cannot be topped up", root, xahau.Object{"Flags": xahau.FlagDisableMaster | xahau.FlagDepositAuth}},
		{"owns something besides", root, xahau.Object{"OwnerCount": uint32(5)}},
		{"owes more than it holds", root, xahau.Object{"Balance": 5 * xahau.XAH}},
		{"its hook is not", hooks, installed(xahau.Object{"HookHash": xahau.Hash{1}})},
		{"its hook is not", hooks, installed(nil, xahau.Object{"HookHash": xahau.Hash{1}})},
		{"other settings", hooks, installed(xahau.Object{"HookOn": xahau.HookOn(0)})},
		{"other settings", hooks, installed(xahau.Object{"HookNamespace": xahau.Hash{}})},
		{"other settings", hooks, installed(xahau.Object{"HookGrants": []xahau.Object{{}}})},
		{"other settings", xahau.DefinitionIndex(hook.Hash), xahau.Object{"HookCanEmit": xahau.HookOn()}},
		plantState("do not add up", founder, hook.Agent{Balance: xahau.XAH}),
		plantState("do not add up", founder, hook.Agent{Balance: 1 << 63, Withdrawing: 1 << 63}),
		plantState("do not add up", founder, hook.Agent{Payout: hook.Payout{PayeeFee: 1, LastLedger: 1}}),
		plantState("do not add up", founder, hook.Agent{Payout: hook.Payout{LastLedger: 1 << 31}}),
		plantState("do not add up", xahau.Hash{1}, hook.Job{Agent: agent.Account}),
		plantState("did not write", xahau.Hash{}, hook.Job{}),
	} {
		b := funded(t)
		b.open()
		books, err := b.desk.Audit(t.Context(), b.client)
		require.NoError(t, err)
		require.Equal(t, worker.Account, books.Worker)

		b.plant(p.index, p.members)
		_, err = b.desk.Audit(t.Context(), b.client)
		require.ErrorContains(t, err, p.why)
		require.True(t, fault.Is(err, hook.Unsafe))
	}
	b := funded(t)
	for account, why := range map[xahau.Account]string{stranger.Account: "has no hook", {1}: "no such account"} {
		_, err := hook.Desk(account).Audit(t.Context(), b.client)
		require.ErrorContains(t, err, why)
	}
}

func TestAuditReadsEveryPage(t *testing.T) {
	b := newBench(t, 200*xahau.XAH, nil)
	b.must(agent, b.desk.Fund(500*xahau.XAH, openTerms))
	for range 410 {
		b.submit(agent, b.desk.Open(b.order()))
	}
	b.ledger.Close()
	books, err := b.desk.Audit(t.Context(), b.client)
	require.NoError(t, err)
	require.Len(t, books.Jobs, 410)
}
