package node_test

import (
	"context"
	"crypto/ed25519"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/escrow/exact"
	"hanse/escrow/wallet"
	"hanse/escrow/x402"
	"hanse/internal/dev/devchain"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/store/storetest"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/call/sell"
)

func TestAFailedSaleIsRefundedThoughEachWriteFirstMeetsAFullDisk(t *testing.T) {
	t.Parallel()
	chain, err := devchain.Start(devchain.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, chain.Close()) })
	terms, log := chain.Terms(), slog.New(slog.DiscardHandler)
	owner, payer := nodetest.NewPayer(t, terms, 0), nodetest.NewPayer(t, terms, money.USD)
	db, err := store.OpenMemory()
	require.NoError(t, err)
	defer db.Close()
	full := true
	disk := storetest.Faulty(db, func(map[string][]byte) storetest.Outcome {
		if full = !full; full {
			return storetest.FindsNoRoom
		}
		return storetest.Commits
	})
	book, err := escrow.Open(escrow.Config{Store: disk, Rail: owner.Rail, Chain: terms.Network, Token: terms.Token, Log: log})
	require.NoError(t, err)
	defer book.Close()
	_, key, _ := ed25519.GenerateKey(nil)
	var purse *wallet.Wallet
	for purse == nil { // Its first write meets the full disk too.
		purse, _ = wallet.Open(wallet.Config{Store: disk, Book: book, Chain: &terms, Rail: owner.Rail, SettleWait: time.Minute, Log: log}, owner.Key)
	}
	alone := func(context.Context, common.Address, string) bool { return true }
	scheme := exact.New(purse, func(context.Context) money.Amount { return 0 }, alone)
	seller, err := sell.New(sell.Config{Key: key, Store: disk, Wallet: purse, Schemes: escrow.Schemes{scheme}, KeepResults: time.Hour, Log: log})
	require.NoError(t, err)
	defer seller.Close()
	broken := nodetest.Serve(t, breakDown)
	service, err := seller.NewService(call.Terms{
		Agent: identity.AgentOf(key), Manifest: []byte(nodetest.Offer{Price: "0.40"}.Manifest(owner.Address)), Payout: owner.Address, Link: link.Spec{To: broken.URL},
	})
	require.NoError(t, err)
	seller.Offer(service)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	in := sell.Incoming{Agent: service.Terms.Agent, Request: call.Request{Input: []byte(nodetest.Input)}}
	reply, err := seller.Execute(ctx, in)
	require.NoError(t, err)
	offer, err := x402.ReadChallenge(reply.Challenge, terms)
	require.NoError(t, err)
	in.Payment = x402.PaymentHeader(terms, offer, payer.Authorize(offer))
	_, err = seller.Execute(ctx, in)
	requireRefusal(t, "cannot_settle", err)
	reply, err = seller.Execute(ctx, in)
	require.NoError(t, err)
	require.Contains(t, string(reply.Body), "service_failed")
	nodetest.Await(t, "the refund", func() bool {
		open, err := seller.Unrefunded()
		return err == nil && len(open) == 0
	})
	require.Equal(t, money.USD, payer.Holds(payer.Address))
	require.EqualValues(t, 1, broken.Runs.Load())
}

func breakDown(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }
