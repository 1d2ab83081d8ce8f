package market

import (
	"encoding/json/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/node/market/board"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

var echo = wire.Service{Capability: "data.echo@1", Salt: "salt", Manifest: []byte(`{"name": "echo", "version": "1.0.0", "description": "Repeats.",
	"operator": "0x70997970C51812dc3A010C7d01b50e0d17dc79C8", "endpoint": {"transport": "websocket"},
	"capabilities": [{"id": "data.echo@1", "description": "Repeats.", "input": {"type": "object"}, "output": {"type": "object"},
		"pricing": {"model": "fixed", "price": "5.00"}, "sla": {"deliverWithin": "1h", "maxConcurrent": 1}}]}`)}

// order funds a job, on terms that may hold more than a job's.
func (p party) order(seller party, terms task.Terms) (*task.File, error) {
	w := p.w
	terms.Bounty, terms.Chain, terms.Token, terms.Vault = bounty, w.terms.Network, w.terms.Token, w.vault()
	terms.Job = &task.Job{Seller: seller.agent, Home: seller.site.key, PayTo: seller.wallet, Within: task.Span(time.Hour), Service: echo.Hash()}
	pay, deposit := w.sign(escrow.Offer{PayTo: w.vault(), Amount: bounty}, time.Hour)
	return p.market().sendPost(w.ctx, p.Actor, task.DepositID(w.nodes[0].key, deposit), terms, wire.Act{Proof: task.Proof{Verb: task.Post}, Payment: pay.Header})
}

func TestSellerHandsOverOnlyAResultThatTheHouseAccepted(t *testing.T) {
	w, buyer, seller := cast(t, paid)
	// An audit would take such a job's prompt release for a timer that had not run.
	w.refused("bad_request")(buyer.order(seller, task.Terms{ReviewWindow: task.Span(day)}))

	funded := w.ok(buyer.order(seller, task.Terms{})).Task
	tell := func(verb task.Verb, a wire.Act) {
		a.Proof = task.Proof{Verb: verb, Wallet: seller.wallet}
		w.ok(seller.market().send(w.ctx, seller.Actor, &funded, a))
	}
	fetch := func(by party) []byte {
		a, _ := by.market().env.Ask(w.ctx, seller.site.key, wire.AskTimeout, wire.Message{Start: &wire.Start{ID: funded.ID}})
		return a.Body
	}
	result, err := json.Marshal(workDone)
	require.NoError(t, err)
	tell(task.Claim, wire.Act{})
	require.NoError(t, seller.disk.Update(func(tx *store.Tx) error {
		tx.Set("market/made/"+funded.ID.Key(), task.Encode(map[int]any{1: buyer.site.key, 2: result}))
		return nil
	}))
	require.Nil(t, fetch(buyer), "the job could still end in a refund")

	tell(task.Deliver, wire.Act{Body: result, Service: &echo})
	require.Equal(t, result, fetch(buyer))
	require.Nil(t, fetch(party{site: w.nodes[0]}))
	require.Equal(t, bounty, w.balance(seller.wallet))
	require.True(t, w.audit(buyer.site).OK)
}

func TestShortEntriesAreSmaller(t *testing.T) {
	w, buyer, seller := cast(t, paid)
	bank, read := w.nodes[0], board.Progress{}
	result, err := json.Marshal(workDone)
	require.NoError(t, err)
	bytesOfAJob := func(short bool) (size int) {
		bank.market().UseShortEntries(short)
		funded := w.ok(buyer.order(seller, task.Terms{})).Task
		w.ok(seller.market().send(w.ctx, seller.Actor, &funded, wire.Act{Proof: task.Proof{Verb: task.Claim, Wallet: seller.wallet}}))
		w.ok(seller.market().send(w.ctx, seller.Actor, &funded, wire.Act{Proof: task.Proof{Verb: task.Deliver, Wallet: seller.wallet}, Body: result, Service: &echo}))
		w.awaitEscrow(funded.ID, "released")
		require.NoError(t, bank.ledger().Flush(w.ctx))
		require.NoError(t, bank.market().Board.ReadChain(w.ctx, bank.key, read, func(r ledger.Record, _ bool) { size += len(r.Body) }))
		return size
	}
	whole, short := bytesOfAJob(false), bytesOfAJob(true)
	t.Logf("the entries of an escrowed call hold %d bytes, or %d if short", whole, short)
	require.Less(t, short, whole*2/3)
	verdict := w.audit(buyer.site)
	require.Empty(t, verdict.Findings)
	require.Equal(t, 2, verdict.Released)
}
