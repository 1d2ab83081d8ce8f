package node_test

import (
	"encoding/json/jsontext"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow/journal"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/config"
	"hanse/node/publish"
	"hanse/node/upkeep/backup"
	"hanse/node/upkeep/doctor"
)

func TestStatementsTieWhileAChannelIsOpenAndAfterIt(t *testing.T) {
	t.Parallel()
	s := newChannelShop(t, metered, usesUnits("7"))
	s.buy(call.Order{})
	s.buy(call.Order{})
	funds := journal.In(devnet.Funds)
	bought := map[journal.Kind]journal.Amount{journal.Outside: funds, journal.Purchase: -1400, journal.ChannelTransfer: 0}
	sold := map[journal.Kind]journal.Amount{journal.Outside: funds, journal.Sale: 1400}
	require.EqualValues(t, channelsOf(s.buyer)[0].Deposit-1400, tied(t, s.buyer, bought).InChannels)
	require.EqualValues(t, 1400, tied(t, s.seller, sold).InChannels)
	require.EqualValues(t, 1400, s.seller.Status().Channels.Unclaimed)

	s.requireSettled(1400)
	sold[journal.ChannelTransfer] = 0
	require.Zero(t, tied(t, s.buyer, bought).InChannels)
	require.Zero(t, tied(t, s.seller, sold).InChannels)
}

func TestDoctorAndMetricsKnowAboutChannels(t *testing.T) {
	t.Parallel()
	s := newChannelShop(t, fixed, nodetest.Echo)
	s.buy(call.Order{Pay: "channel"})
	held := channelsOf(s.buyer)[0].Held()
	scrape := func(n *nodetest.Node) string { return nodetest.Fetch(http.MethodGet, n.URL+"/metrics", "").Body }
	examine := func(n *nodetest.Node) (said string) {
		for _, finding := range nodetest.Must[doctor.Report](n, http.MethodGet, "/v1/node/doctor", nil).Findings {
			if finding.Level == doctor.OK {
				said += finding.Says + "\n"
			}
		}
		return said
	}
	require.Contains(t, scrape(s.buyer), `hanse_channels{role="buyer"} 1`+"\n")
	require.Contains(t, scrape(s.buyer), `hanse_channels_atomic{kind="locked"} `+held.Atomic()+"\n")
	require.Contains(t, scrape(s.seller), `hanse_channels{role="seller"} 1`+"\n")
	require.Contains(t, scrape(s.seller), `hanse_channels_atomic{kind="unclaimed"} 10000`+"\n")
	require.Contains(t, examine(s.buyer), fmt.Sprintf("Channels hold %s of this node's deposits", held))
	require.Contains(t, examine(s.seller), fmt.Sprintf("and %s that it can claim", money.Amount(10_000)))
}

func TestAChannelCallLeavesUnder300BytesAndStillPaysOnce(t *testing.T) {
	t.Parallel()
	const calls = 100
	s := newChannelShop(t, nodetest.Offer{Price: "0.0001"}, nodetest.Echo)
	for i := range calls {
		s.buy(call.Order{ID: fmt.Sprint("call-", i)})
	}
	for _, n := range []*nodetest.Node{s.buyer, s.seller} {
		size, err := n.ExpireRecords("purchase", "sale", "journal/", "channel/")
		require.NoError(t, err)
		t.Logf("%d bytes a call", size/calls)
		require.Less(t, size/calls, 300)
	}
	_, err := s.buyer.Call(call.Order{ID: "call-7"})
	require.True(t, fault.Is(err, "result_expired"), err)
	earnings := nodetest.Must[call.Earnings](s.seller, http.MethodGet, "/v1/node/earnings", nil)
	require.EqualValues(t, calls*100, earnings.Net)
	s.requireSettled(calls * 100)
}

func TestFilesStreamsAndQuotesAreSoldByChannel(t *testing.T) {
	t.Parallel()
	content := noise(100_000)
	s := newChannelShop(t, nodetest.Offer{Price: "0.01", Output: pdfSchema}, serveFile("application/pdf", content))
	result, err := s.buyer.Call(call.Order{Pay: "channel"})
	require.NoError(t, err)
	require.Equal(t, content, boughtFile(t, s.buyer, result))

	rest := make(chan string)
	s.seller.Publish(nodetest.Offer{Name: "ticker", Capability: "data.ticks@1", Price: "0.02", Output: `{}`}, nodetest.Serve(t, ticker(rest)))
	for _, last := range []string{"data: last\n\n", ""} {
		stream := firstEvent(t, s.buyer.URL+"/v1/node/calls", `{"target": "data.ticks", "input": `+nodetest.Input+`}`,
			"Authorization", "Bearer "+s.buyer.Keys.Token, "Accept", call.EventStream)
		rest <- last
		_, result = restOfStream(t, stream)
		require.NotEmpty(t, result.Signed().Channel)
	}
	require.Equal(t, call.Failed, result.Status)

	quoter := nodetest.Serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"price": "0.004"}`) })
	quoted := nodetest.Offer{Name: "quoted", Capability: "data.quoted@1", Price: "0.05"}.Manifest(s.seller.Keys.WalletAddress())
	nodetest.Must[publish.Published](s.seller, http.MethodPost, "/v1/node/services", publish.Request{
		Manifest: strings.Replace(quoted, `"fixed", "price"`, `"quote", "maxPrice"`, 1), Generated: true,
		Spec: link.Spec{To: nodetest.Serve(t, nodetest.Echo).URL, QuoteTo: quoter.URL},
	})
	require.NotEmpty(t, s.buy(call.Order{Target: "data.quoted"}).Channel)
	require.Len(t, channelsOf(s.buyer), 1, "one channel serves all of a node's agents")
	s.requireSettled(34_000)
}

func TestAChannelFollowsAPriceThatHasFallenSinceTheListing(t *testing.T) {
	t.Parallel()
	s := newChannelShop(t, fixed, nodetest.Echo)
	s.buy(call.Order{Pay: "channel"})
	s.seller.Publish(nodetest.Offer{Price: "0.005"}, s.service)
	s.buy(call.Order{})
	s.requireSettled(15_000)
}

func TestAGatewayPassesOnSharesFromAChannel(t *testing.T) {
	t.Parallel()
	s, service := feeShop(t), newOrigin(t)
	g := newGuest(t, s.home)
	g.join(pricedDexL(service.URL), service)
	for _, input := range []string{nodetest.Input, nodetest.Input, `{"text": "fail"}`} {
		result, err := s.gateway.Call(call.Order{Target: "text.echo", Input: jsontext.Value(input)})
		require.NoError(t, err)
		require.NotEmpty(t, result.Signed().Channel)
	}
	closeChannels(s.gateway, false)
	nodetest.Await(t, "the share", func() bool { return s.payer.Holds(g.address) == 4000 })
	tied(t, s.home, map[journal.Kind]journal.Amount{
		journal.Outside: journal.In(devnet.Funds), journal.Fee: 400, journal.HostedSale: 4000, journal.HostedShare: -4000, journal.ChannelTransfer: 0,
	})
}

func TestARestoredGatewayLearnsAShareFromAStockClient(t *testing.T) {
	t.Parallel()
	s, service := feeShop(t), newOrigin(t)
	g := newGuest(t, s.home)
	url := s.home.ExecuteURL(g.join(pricedDexL(service.URL), service))
	client, scheme := stockChannelClient(t, s.payer.Key, s.Chain.Terms().RPC, nil)
	buy := func() {
		nodetest.Await(t, "a call", func() bool {
			response, err := client.Post(url, "application/json", strings.NewReader(nodetest.Envelope))
			require.NoError(t, err)
			defer response.Body.Close()
			return response.StatusCode == http.StatusOK
		})
	}
	restore := backUp(t, s.home)
	buy()
	buy()
	restore()
	buy()
	_, err := scheme.Refund(t.Context(), url, nil)
	require.NoError(t, err)
	nodetest.Await(t, "the share of all three calls", func() bool { return s.payer.Holds(g.address) == 6000 })
}

func TestRotationBringsADepositToTheNewWallet(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Funds: pocketMoney})
	seller, buyer := net.Nodes[0], net.Nodes[1]
	seller.Publish(fixed, nodetest.Serve(t, nodetest.Echo))
	_, err := buyer.Call(call.Order{Pay: "channel"})
	require.NoError(t, err)
	rotate(t, buyer)
	nodetest.Await(t, "the deposit and the sweep", func() bool {
		sweep(buyer)
		return balanceOf(buyer) == pocketMoney-10_000
	})
	result, err := buyer.Call(call.Order{Pay: "channel"})
	require.NoError(t, err)
	require.Equal(t, buyer.Keys.WalletAddress().Hex(), result.Signed().Payer)
}

// backUp returns the function that later loses the node's folder, and restores it.
func backUp(t *testing.T, n *nodetest.Node) (restore func()) {
	require.NoError(t, n.Stop())
	path := filepath.Join(t.TempDir(), "backup")
	draft, err := backup.Begin(n.Folder, path)
	require.NoError(t, err)
	_, err = draft.Finish(false, func(w io.Writer) error {
		return backup.ReadStore(t.Context(), n.Folder, func(s *store.Store) error { return s.Dump(t.Context(), w) })
	})
	require.NoError(t, err)
	n.Start()
	return func() {
		require.NoError(t, n.Stop())
		n.Options.Folder = config.Folder(t.TempDir())
		n.Options.Settings.Payments.SignFor.Duration = 15 * time.Second // A new purchase waits that long.
		_, err := backup.Restore(t.Context(), n.Options.Folder, path)
		require.NoError(t, err)
		n.Keys, err = n.Options.Folder.Keys()
		require.NoError(t, err)
		n.Start()
	}
}

func TestAChannelSurvivesTheRestoreOfEitherNode(t *testing.T) {
	t.Parallel()
	s := newChannelShop(t, fixed, nodetest.Echo)
	buy := func(id string) {
		nodetest.Await(t, id, func() bool {
			result, err := s.buyer.Call(call.Order{ID: id, Pay: "channel"})
			return err == nil && result.Status == call.Completed
		})
	}
	restoreBuyer := backUp(t, s.buyer)
	buy("lost-by-the-buyer")
	restoreBuyer()
	buy("lost-by-the-buyer")
	require.EqualValues(t, 1, s.service.Runs.Load())
	require.EqualValues(t, 10_000, s.budget().Spent, "the deposit is not spending")

	restoreSeller := backUp(t, s.seller)
	buy("lost-by-the-seller")
	restoreSeller()
	buy("after")
	closeChannels(s.buyer, false)
	require.Equal(t, money.Amount(30_000), s.earned())
	require.Equal(t, devnet.Funds-30_000, *nodetest.Must[native.Wallet](s.buyer, http.MethodGet, "/v1/node/wallet", nil).Balance)
}
