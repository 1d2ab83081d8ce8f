package node_test

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/dev/devchain"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/internal/work"
	"hanse/node/api/basedagents"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/config"
)

// pocketMoney moves without the wait for more blocks that a large sum gets.
const pocketMoney = 2 * money.USD

// rotate stops a node, rotates its wallet and starts it.
func rotate(t *testing.T, n *nodetest.Node) (old common.Address) {
	require.NoError(t, n.Stop())
	old, err := n.Folder.RotateWallet(nil)
	require.NoError(t, err)
	n.Keys, err = n.Folder.Keys()
	require.NoError(t, err)
	n.Start()
	return old
}

func sweep(n *nodetest.Node) native.Wallet {
	return nodetest.Must[native.Wallet](n, http.MethodPost, "/v1/node/wallet/sweep", nil)
}

func TestRotationMovesServicesAndMoneyAndRefundsFromTheOldWallet(t *testing.T) {
	t.Parallel()
	const price = money.USD / 4
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Funds: pocketMoney, Configure: func(_ int, c *config.Config) { c.ShutdownWait.Duration = 100 * time.Millisecond }})
	buyer, seller := net.Nodes[0], net.Nodes[1]
	var runs atomic.Int64
	service := nodetest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		if nodetest.Echo(w, r); runs.Add(1) == 1 {
			<-r.Context().Done()
		}
	})
	agent := seller.Publish(nodetest.Offer{Price: "0.25"}, service)
	payer := nodetest.NewPayer(t, net.Chain.Terms(), money.USD)
	url := seller.ExecuteURL(agent)
	offer := payer.Ask(url)
	go payer.Pay(url, nodetest.Envelope, offer, payer.Authorize(offer))
	nodetest.Await(t, "the paid call to start", func() bool { return runs.Load() == 1 })

	old := rotate(t, seller)
	nodetest.Await(t, "the refund, and the rest to move", func() bool { return sweep(seller).Retired[0].Balance == 0 })
	require.Equal(t, money.USD, payer.Holds(payer.Address))
	require.Equal(t, pocketMoney, balanceOf(seller))

	nodetest.Await(t, "the new listing and profile", func() bool {
		found := nodetest.Must[native.Page](buyer, http.MethodGet, "/v1/network/discover?capability="+nodetest.Capability, nil).Agents
		cards := nodetest.Must[basedagents.Found](buyer, http.MethodGet, "/v1/agents/search", nil).Agents
		moved := 0
		for _, card := range cards {
			if card.WalletVerified && *card.WalletAddress == seller.Keys.WalletAddress().Hex() {
				moved++
			}
		}
		return moved == 2 && len(found) == 1 && found[0].PayTo == seller.Keys.WalletAddress().Hex()
	})
	result, err := buyer.Call(call.Order{})
	require.NoError(t, err)
	require.Equal(t, call.Completed, result.Status)
	require.Equal(t, pocketMoney+price, balanceOf(seller))

	// Money that arrives two rotations later is not lost either.
	rotate(t, seller)
	require.NoError(t, devchain.Fund(t.Context(), net.Chain.Terms(), devchain.Grant{Address: old, USDC: 1}))
	require.Len(t, sweep(seller).Retired, 2)
	require.Equal(t, pocketMoney+price+1, balanceOf(seller))
}

func TestRotationKeepsWhatIsPromisedAndPaysNoIDTwice(t *testing.T) {
	t.Parallel()
	const price, bounty = money.USD / 4, money.USD / 2
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Funds: pocketMoney, Configure: func(_ int, c *config.Config) { c.Payments.SignFor.Duration = 5 * time.Minute }})
	seller, buyer := net.Nodes[0], net.Nodes[1]
	service := nodetest.Serve(t, nodetest.Echo)
	seller.Publish(nodetest.Offer{Price: "0.25"}, service)
	repeatable := func() {
		_, _, err := callInEscrow(t, buyer, call.Order{Target: nodetest.Capability, ID: "job"})
		require.NoError(t, err)
		sent := nodetest.Must[native.Sent](buyer, http.MethodPost, "/v1/node/wallet/transfers", native.Transfer{ID: "gift", To: seller.Keys.WalletAddress().Hex(), Amount: price})
		require.Equal(t, escrow.Settled, sent.State)
	}
	repeatable()
	task, err := postBounty(buyer, bounty)
	require.NoError(t, err)

	// A seller that refuses a signed payment may still cash it until it expires.
	block(seller, buyer.Keys.WalletAddress())
	nodetest.Must[call.Result](buyer, http.MethodPost, "/v1/node/calls", native.Purchase{Order: order("refused").Order, Detach: true})
	nodetest.Await(t, "the signature", func() bool { return budgetOf(buyer).Reserved == price })
	old := rotate(t, buyer)
	buyer.AwaitPeers(1)
	left := pocketMoney - 2*price - bounty
	require.Equal(t, wallet.Funds{Address: old, Balance: price, Held: price}, func() wallet.Funds {
		sweep(buyer)
		return nodetest.Must[native.Wallet](buyer, http.MethodGet, "/v1/node/wallet", nil).Retired[0]
	}())
	repeatable()
	require.Equal(t, left-price, balanceOf(buyer))
	require.EqualValues(t, 1, service.Runs.Load())

	require.NoError(t, actOn(buyer, task.TaskID, "cancel"))
	nodetest.Await(t, "the house's refund, by way of the old wallet", func() bool { return *sweep(buyer).Balance == left-price+bounty })
}

func TestASweepThatCannotLandIsListedAsStuck(t *testing.T) {
	t.Parallel()
	impatient := func(_ int, c *config.Config) { c.Payments.SettleWait.Duration = 100 * time.Millisecond }
	net := nodetest.Start(t, nodetest.Options{Nodes: 1, Funds: pocketMoney, Configure: impatient})
	n := net.Nodes[0]
	net.Chain.Pause()
	defer net.Chain.Resume()
	rotate(t, n)
	nodetest.Await(t, "the status to list it", func() bool {
		return slices.ContainsFunc(n.Status().Stuck, func(s work.Stuck) bool { return s.Kind == "sweep" && strings.Contains(s.Reason, "2.00 USDC") })
	})
}
