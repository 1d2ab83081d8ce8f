package node_test

import (
	"bytes"
	"errors"
	"io"
	"math/big"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/escrow/journal"
	"hanse/internal/dev/devchain"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/statement"
	"hanse/node/upkeep/backup"
)

// tied waits for a node's statement to sum to the amounts given, and checks that it comes to the wallet's balance.
func tied(t *testing.T, n *nodetest.Node, want map[journal.Kind]journal.Amount) (s statement.Statement) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		s = nodetest.Must[statement.Statement](n, http.MethodGet, "/v1/node/statement", nil)
		got, sum := map[journal.Kind]journal.Amount{}, journal.Amount(0)
		for _, line := range s.Lines {
			got[line.Kind] += line.Amount
			sum += line.Amount
		}
		assert.Equal(c, want, got)
		assert.Empty(c, s.Problem)
		assert.Zero(c, s.Opening)
		assert.Equal(c, []journal.Amount{sum, sum}, []journal.Amount{s.Closing, journal.In(balanceOf(n)) + s.InChannels})
	}, 2*time.Minute, 100*time.Millisecond)
	return s
}

func etherOf(t *testing.T, n *nodetest.Node) *big.Int {
	wei, ok := new(big.Int).SetString(*nodetest.Must[native.Wallet](n, http.MethodGet, "/v1/node/wallet", nil).GasBalance, 10)
	require.True(t, ok)
	return wei
}

func TestAStatementExplainsEveryUnitAndEveryWei(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 3})
	house, seller, buyer := net.Nodes[0], net.Nodes[1], net.Nodes[2]
	funds := journal.In(devnet.Funds)
	ether := map[*nodetest.Node]*big.Int{}
	for _, n := range net.Nodes {
		tied(t, n, map[journal.Kind]journal.Amount{journal.Outside: funds})
		ether[n] = etherOf(t, n)
	}
	agent := seller.Publish(nodetest.Offer{Price: "0.40"}, nodetest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(bytes.NewReader(body)); bytes.Contains(body, []byte("fail")) {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		nodetest.Echo(w, r)
	}))
	for _, order := range []call.Order{
		{Pay: escrow.Exact, Input: []byte(nodetest.Input)}, {Pay: escrow.Exact, Input: []byte(`{"text": "fail"}`)},
		{Escrow: true, Input: []byte(nodetest.Input)},
	} {
		order.Target = agent.String()
		_, err := buyer.Call(order)
		require.NoError(t, err)
	}
	won, err := postBounty(buyer, 700_000)
	require.NoError(t, err)
	nodetest.Await(t, "the claim", func() bool { return actOn(seller, won.TaskID, "claim") == nil })
	require.NoError(t, errors.Join(actOn(seller, won.TaskID, "deliver"), actOn(buyer, won.TaskID, "accept")))
	cancelled, err := postBounty(buyer, 600_000)
	require.NoError(t, err)
	require.NoError(t, actOn(buyer, cancelled.TaskID, "cancel"))
	stranger := nodetest.NewPayer(t, net.Chain.Terms(), 0)
	nodetest.Must[native.Sent](seller, http.MethodPost, "/v1/node/wallet/transfers", native.Transfer{ID: "rent", To: stranger.Address.Hex(), Amount: 50_000})

	// The buyer is stopped while its key is used elsewhere, and while it is sent money.
	require.NoError(t, buyer.Stop())
	spent, err := stranger.Sign(buyer.Keys.Wallet, stranger.Address, 3, common.Hash{1}, time.Now().Add(time.Hour))
	require.NoError(t, err)
	require.NoError(t, stranger.Submit(t.Context(), spent))
	require.NoError(t, devchain.Fund(t.Context(), net.Chain.Terms(), devchain.Grant{Address: buyer.Keys.WalletAddress(), USDC: 10}))
	buyer.Start()

	bought := tied(t, buyer, map[journal.Kind]journal.Amount{
		journal.Outside: funds + 7, journal.Purchase: -1_200_000, journal.RefundReceived: 400_000, journal.BountyPaid: -1_300_000, journal.BountyRefund: 600_000,
	})
	require.Equal(t, []statement.Sum{{Name: "data.echo@1", Count: 4, Amount: -800_000}}, bought.ByService)
	require.Contains(t, bought.ByParty, statement.Sum{Name: agent.String(), Count: 4, Amount: -800_000})
	require.Contains(t, bought.ByParty, statement.Sum{Name: stranger.Address.Hex(), Count: 1, Amount: -3})
	sold := tied(t, seller, map[journal.Kind]journal.Amount{
		journal.Outside: funds, journal.Sale: 1_200_000, journal.RefundPaid: -400_000, journal.BountyWon: 700_000, journal.Transfer: -50_000,
	})
	require.Equal(t, []statement.Sum{{Name: "data.echo@1", Count: 4, Amount: 800_000}}, sold.ByService)
	held := tied(t, house, map[journal.Kind]journal.Amount{journal.Outside: funds})
	for n, s := range map[*nodetest.Node]statement.Statement{house: held, seller: sold, buyer: bought} {
		require.EqualValues(t, new(big.Int).Sub(ether[n], etherOf(t, n)).String(), s.Gas)
	}

	earnings := nodetest.Must[call.Earnings](seller, http.MethodGet, "/v1/node/earnings", nil)
	require.Equal(t, []any{money.Amount(700_000), string(sold.Gas), seller.Status().Peer}, []any{earnings.Bounties, earnings.GasWei, earnings.Sales[0].Node})
	require.Contains(t, nodetest.Fetch(http.MethodGet, seller.URL+"/metrics", "").Body, `hanse_statement_lines{kind="bounty_won"} 1`)

	var sheet strings.Builder
	require.NoError(t, seller.Client.Copy(t.Context(), &sheet, http.MethodGet, "/v1/node/statement?format=csv", nil))
	require.Contains(t, sheet.String(), ",transfer,wallet,-0.05,,,"+stranger.Address.Hex()+",rent,0x")
	require.Contains(t, sheet.String(), ",gas,,0.00,-0.")
	for query, want := range map[string][]journal.Amount{"since=2999-01-01": {sold.Closing, sold.Closing}, "until=2001-01-01": {0, 0}} {
		empty := nodetest.Must[statement.Statement](seller, http.MethodGet, "/v1/node/statement?"+query, nil)
		require.Equal(t, []any{want, 0, statement.Wei("0")}, []any{[]journal.Amount{empty.Opening, empty.Closing}, empty.Count, empty.Gas})
	}
	_, err = nodetest.Ask[any](seller, http.MethodGet, "/v1/node/statement?since=yesterday", nil)
	requireRefusal(t, "bad_request", err)
}

func TestAStatementShowsALineThatTheChainDoesNotBearOutAsADifference(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 1})
	n, j := net.Nodes[0], journal.Of(net.Chain.Terms().Network, net.Chain.Terms().Token)
	require.NoError(t, n.Stop())
	require.NoError(t, backup.ReadStore(t.Context(), n.Options.Folder, func(db *store.Store) error {
		return db.Update(func(tx *store.Tx) error {
			return j.Add(tx, "made up", journal.Line{Time: time.Now(), Kind: journal.Sale, Account: journal.Wallet, Amount: 5})
		})
	}))
	n.Start()
	tied(t, net.Nodes[0], map[journal.Kind]journal.Amount{journal.Outside: journal.In(devnet.Funds), journal.Sale: 5, journal.Difference: -5})
}
