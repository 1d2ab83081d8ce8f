package node_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/config"
	"hanse/node/publish"
)

// replicated is an agent with a home and one replica, each beside a service of its own.
type replicated struct {
	*nodetest.Net
	t                    *testing.T
	buyer, home, replica *nodetest.Node
	atHome, atReplica    *nodetest.Service
	agent                identity.AgentID
	grant                publish.Grant
}

func replicate(t *testing.T, offer nodetest.Offer, options nodetest.Options) *replicated {
	options.Nodes = 3
	net := nodetest.Start(t, options)
	r := &replicated{
		Net: net, t: t, buyer: net.Nodes[0], home: net.Nodes[1], replica: net.Nodes[2],
		atHome: nodetest.Serve(t, nodetest.Echo), atReplica: nodetest.Serve(t, nodetest.Echo),
	}
	r.agent = r.home.Publish(offer, r.atHome)
	r.grant = r.home.Grant(r.agent, r.replica)
	// A short grant may run out before it is first used.
	nodetest.Await(t, "the replica", func() bool { return r.replica.PublishGrant(r.grant, r.atReplica) == nil })
	return r
}

// awaitServers returns the one hit that a search then has.
func (r *replicated) awaitServers(want ...*nodetest.Node) (hit native.Hit) {
	r.t.Helper()
	nodetest.Await(r.t, "the agent's servers", func() bool {
		hits := nodetest.Must[native.Page](r.buyer, http.MethodGet, "/v1/network/discover?capability="+nodetest.Capability, nil).Agents
		require.LessOrEqual(r.t, len(hits), 1)
		var servers []identity.NodeKey
		for _, hit = range hits {
			if servers = hit.Servers; servers == nil {
				servers = append(servers, hit.Node)
			}
		}
		return slices.EqualFunc(servers, want, func(key identity.NodeKey, n *nodetest.Node) bool { return key == n.ID() })
	})
	return hit
}

// buyAtEach calls until both nodes have served, and returns each one's last receipt.
func (r *replicated) buyAtEach(order call.Order) map[identity.NodeKey]call.Receipt {
	r.t.Helper()
	receipts := map[identity.NodeKey]call.Receipt{}
	nodetest.Await(r.t, "a call at each node", func() bool {
		result, err := r.buyer.Call(order)
		require.NoError(r.t, err)
		require.Equal(r.t, call.Completed, result.Status, result.Error)
		receipt, err := call.VerifyReceipt(result.Receipt, r.Network.ID)
		require.NoError(r.t, err)
		require.Equal(r.t, r.agent, receipt.Payee)
		receipts[receipt.Node] = receipt
		return len(receipts) == 2
	})
	return receipts
}

func (r *replicated) sellsNothing(why string) {
	r.t.Helper()
	// A payment that names the replica is sent there, whoever is listed.
	offer := escrow.Offer{
		PayTo: r.home.Keys.WalletAddress(), Amount: r.awaitServers(r.home).Price, Lifetime: time.Minute,
		Extra: map[string]string{call.HomeMember: r.replica.ID().String(), call.SecretMember: "a secret that is long enough"},
	}
	payer := nodetest.NewPayer(r.t, r.Chain.Terms(), money.USD)
	response := payer.Pay(r.replica.ExecuteURL(r.agent), nodetest.Envelope, offer, payer.Authorize(offer))
	require.Equal(r.t, http.StatusNotFound, response.Status, "%s: %s", why, response.Body)
}

func TestAReplicaSellsForTheHomesWalletOnChannelsOfItsOwn(t *testing.T) {
	t.Parallel()
	r := replicate(t, nodetest.Offer{Price: "0.01"}, nodetest.Options{})
	hit, wallet := r.awaitServers(r.home, r.replica), r.home.Keys.WalletAddress()
	require.Equal(t, []any{r.agent, r.home.ID(), wallet.Hex()}, []any{hit.Agent, hit.Node, hit.PayTo})

	r.buyAtEach(call.Order{Pay: escrow.Exact})
	receipts := r.buyAtEach(call.Order{Pay: "channel", Target: r.agent.String()})
	require.NotEqual(t, receipts[r.home.ID()].Channel, receipts[r.replica.ID()].Channel)

	escrowed, err := r.buyer.Call(call.Order{Escrow: true})
	require.NoError(t, err)
	require.Equal(t, call.Completed, escrowed.Status, escrowed.Error)

	payer := nodetest.NewPayer(t, r.Chain.Terms(), money.USD)
	buyAsAStranger := func(through *nodetest.Node) {
		t.Helper()
		url, before := through.ExecuteURL(r.agent), r.atReplica.Runs.Load()
		offer := payer.Ask(url)
		require.Equal(t, http.StatusOK, payer.Pay(url, nodetest.Envelope, offer, payer.Authorize(offer)).Status)
		require.Equal(t, before+1, r.atReplica.Runs.Load())
	}
	buyAsAStranger(r.replica)

	require.NoError(t, r.home.Stop())
	r.replica.Restart()
	r.awaitServers(r.replica)
	buyAsAStranger(r.buyer)
	_, err = r.buyer.Call(call.Order{Escrow: true, Once: true})
	require.True(t, fault.Is(err, "home_unreachable"), err)

	r.home.Start()
	earned := money.Amount(r.atHome.Runs.Load()+r.atReplica.Runs.Load()) * money.USD / 100
	nodetest.Await(t, "all earnings to reach the home's wallet", func() bool {
		_, _ = nodetest.Ask[any](r.buyer, http.MethodPost, "/v1/node/channels/close", map[string]bool{"all": true}) // The balance is what counts.
		return payer.Holds(wallet) == devnet.Funds+earned
	})
	require.Equal(t, devnet.Funds, payer.Holds(r.replica.Keys.WalletAddress()))
}

func TestOnlyTheHomeSetsAReplicasTerms(t *testing.T) {
	t.Parallel()
	r := replicate(t, nodetest.Offer{Price: "0.01"}, nodetest.Options{})
	cheaper, diverted := r.grant, r.grant
	cheaper.Manifest, diverted.Payout = strings.Replace(r.grant.Manifest, `"0.01"`, `"0.001"`, 1), common.Address{1}
	for _, request := range []publish.Request{
		{Grant: &cheaper}, {Grant: &diverted}, {Grant: &r.grant, Payout: diverted.Payout.Hex()}, {Grant: &r.grant, Manifest: cheaper.Manifest},
	} {
		request.Spec = link.Spec{To: r.atReplica.URL}
		_, err := nodetest.Ask[publish.Published](r.replica, http.MethodPost, "/v1/node/services", request)
		require.True(t, fault.Is(err, "bad_grant"), err)
	}
	require.True(t, fault.Is(r.buyer.PublishGrant(r.grant, r.atReplica), "not_granted"))
	_, err := nodetest.Ask[publish.Grant](r.replica, http.MethodPost, "/v1/node/services/echo/replicas", native.NewReplicas{Nodes: []identity.NodeKey{r.buyer.ID()}})
	require.True(t, fault.Is(err, "not_allowed"), err)

	r.home.Publish(nodetest.Offer{Price: "0.02"}, r.atHome)
	r.awaitServers(r.home, r.replica)
	require.Equal(t, money.USD/50, r.buyAtEach(call.Order{Pay: escrow.Exact})[r.replica.ID()].Amount)

	revoke := func() publish.Revoked {
		return nodetest.Must[publish.Revoked](r.home, http.MethodDelete, "/v1/node/services/echo/replicas/"+r.replica.ID().String(), nil)
	}
	revoke()
	nodetest.Await(t, "the replica to hear", func() bool { return strings.Contains(r.replica.Status().Services[0].Problem, "revoked") })
	r.sellsNothing("revoked")
	require.True(t, fault.Is(r.replica.PublishGrant(r.grant, r.atReplica), "not_granted"), "the first grant is of no use")

	r.home.Grant(r.agent, r.replica)
	r.awaitServers(r.home, r.replica)
	nodetest.Await(t, "the home's status", func() bool { return r.home.Status().Services[0].Replicas[0].Listed })
	require.NoError(t, r.replica.Stop())
	require.False(t, revoke().Told)
	r.home.Restart()
	r.replica.Start()
	nodetest.Await(t, "the replica to hear", func() bool { return strings.Contains(r.replica.Status().Services[0].Problem, "revoked") })
	r.sellsNothing("revoked while it was down")

	r.home.Grant(r.agent, r.replica)
	r.awaitServers(r.home, r.replica)
	nodetest.Must[native.Unpublished](r.home, http.MethodDelete, "/v1/node/services/echo", nil)
	r.awaitServers()
}

func TestAGrantRenewsItselfAndExpiresWithoutItsHome(t *testing.T) {
	t.Parallel()
	r := replicate(t, nodetest.Offer{}, nodetest.Options{Free: true, Configure: func(_ int, settings *config.Config) {
		settings.Listings.GrantLifetime.Duration = 2 * time.Second
	}})
	callReplica := func() int {
		return nodetest.Fetch(http.MethodPost, r.replica.ExecuteURL(r.agent), nodetest.Envelope).Status
	}
	sells := func() bool {
		before := r.atReplica.Runs.Load()
		return callReplica() == http.StatusOK && r.atReplica.Runs.Load() > before
	}
	time.Sleep(time.Until(r.grant.Expires))
	nodetest.Await(t, "a sale after the first grant", sells)

	require.NoError(t, r.home.Stop())
	time.Sleep(2 * time.Second)
	require.False(t, sells())
	r.awaitServers()
	nodetest.Await(t, "the replica to say why", func() bool { return strings.Contains(r.replica.Status().Services[0].Problem, "expired") })

	r.home.Start()
	nodetest.Await(t, "a sale once the home is back", sells)
}

func TestCallsLeaveAReplicaWhoseServiceIsDown(t *testing.T) {
	t.Parallel()
	r := replicate(t, nodetest.Offer{}, nodetest.Options{Free: true, Configure: func(_ int, settings *config.Config) {
		settings.Listings.HealthInterval.Duration = 10 * time.Minute
	}})
	r.awaitServers(r.home, r.replica)
	r.atReplica.Down.Store(true)
	failed := 0
	for range 20 {
		result, err := r.buyer.Call(call.Order{})
		require.NoError(t, err)
		if result.Status != call.Completed {
			failed++
		}
	}
	require.LessOrEqual(t, failed, 1, "the first failure takes it out, before any health check")
	r.atReplica.Down.Store(false)
	r.buyAtEach(call.Order{})
}

func TestAReplicaServesTheSchemasThatALargeListingLeavesOut(t *testing.T) {
	t.Parallel()
	large := `{"type": "object", "description": "` + strings.Repeat("long ", manifest.MaxListedBytes/4) + `"}`
	r := replicate(t, nodetest.Offer{Input: large}, nodetest.Options{Free: true})
	require.NoError(t, r.home.Stop())
	r.awaitServers(r.replica)
	result, err := r.buyer.Call(call.Order{})
	require.NoError(t, err)
	require.Equal(t, call.Completed, result.Status, result.Error)
}
