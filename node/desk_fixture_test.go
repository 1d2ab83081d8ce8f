package node_test

import (
	"encoding/json/v2"
	"errors"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/escrow/toploc"
	"hanse/escrow/toploc/toploctest"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/escrow/xahau/xahautest"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/dev/standin"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/node/config"
	"hanse/node/role/desk"
)

// deskNet is a network whose node 0 is a desk's worker, on a stand-in ledger whose clock stands still.
type deskNet struct {
	*nodetest.Net
	t      *testing.T
	clock  xahautest.Clock
	xahau  *devnet.Xahau
	client *xahau.Client
	desk   hook.Desk
	api    desk.Client
	model  *toploc.Model
	// expire is how many of the next payouts never reach a ledger.
	expire atomic.Int32
	// payer and outsider are an agent and a provider that run no node.
	payer, outsider *xahau.Key
}

var tinyJob = toploc.Job{Model: toploctest.Ref.Model, Revision: toploctest.Ref.Revision, Prompt: "What is <an> escrow & why?", MaxNewTokens: 12}

func tinyModels(t testing.TB, seed uint64) (setting []string, folder string) {
	folder = toploctest.New(seed).Folder(t)
	return []string{toploctest.Ref.String() + "=" + folder}, folder
}

func startDeskNet(t *testing.T, nodes int, configure ...func(*config.Config)) *deskNet {
	t.Parallel()
	d := &deskNet{t: t, payer: xahautest.Key("payer"), outsider: xahau.Secp256k1Key([16]byte{1})}
	var err error
	d.xahau, err = devnet.StartXahau(standin.Options{Now: d.clock.Now, Eager: true, Fate: func(xahau.Object) standin.Fate {
		if d.expire.Load() > 0 {
			d.expire.Add(-1)
			return standin.Expire
		}
		return standin.ApplyFirst
	}}, 200*time.Millisecond)
	require.NoError(t, err)
	t.Cleanup(d.xahau.Ledger.Stop)
	d.client = xahau.NewClient(d.xahau.WS, d.xahau.NetworkID)
	t.Cleanup(d.client.Close)
	models, folder := tinyModels(t, 1)
	d.model, err = toploc.Open(t.Context(), toploctest.Ref, folder)
	require.NoError(t, err)

	role, seeds := config.Default(), config.Folder(t.TempDir())
	require.NoError(t, d.xahau.MakeDesk(&role))
	terms, err := d.xahau.Deploy(seeds)
	require.NoError(t, err)
	d.desk, d.api = hook.Desk(d.xahau.Desk), desk.Client(d.xahau.API)
	d.Net = nodetest.Start(t, nodetest.Options{Nodes: nodes, Free: true, Configure: func(_ int, s *config.Config) {
		s.Xahau.URL, s.Xahau.NetworkID, s.Xahau.Desk, s.Xahau.DeskAPI = terms.URL, int(terms.NetworkID), terms.Account, terms.API
		s.Xahau.Models, s.Desk = models, role.Desk
		for _, change := range configure {
			change(s)
		}
	}})
	worker := d.Nodes[0]
	require.NoError(t, os.Rename(seeds.SeedPath(config.WorkerSeed), worker.Options.Folder.SeedPath(config.WorkerSeed)))
	d.xahau.Ledger.Mint(d.payer.Account, devnet.XAHFunds)
	d.xahau.Ledger.Mint(d.outsider.Account, devnet.XAHFunds)
	for _, n := range d.Nodes {
		require.NoError(t, d.xahau.Fund(n.Options.Folder))
	}
	d.addRole(worker, config.DeskRole)
	return d
}

func (d *deskNet) addRole(n *nodetest.Node, role string) {
	require.NoError(d.t, n.Stop())
	n.Options.Settings.Roles = append(slices.Clone(n.Options.Settings.Roles), role)
	n.Start()
	n.AwaitPeers(len(d.Nodes) - 1)
}

func (d *deskNet) key(n *nodetest.Node) *xahau.Key {
	key, err := n.Options.Folder.ReadSeed(config.AccountSeed)
	require.NoError(d.t, err)
	return key
}

// provide makes the node a provider, and waits until the last node can find it.
func (d *deskNet) provide(n *nodetest.Node) (offer desk.Offer) {
	d.addRole(n, config.ProviderRole)
	nodetest.Await(d.t, "the provider's listing", func() bool {
		offer = d.offerOf(n)
		return offer.Card != nil
	})
	return offer
}

func (d *deskNet) offerOf(n *nodetest.Node) desk.Offer {
	offers, _ := nodetest.Ask[[]desk.Offer](d.Nodes[len(d.Nodes)-1], http.MethodGet, "/v1/node/desk/providers", nil)
	if at := slices.IndexFunc(offers, func(o desk.Offer) bool { return o.Provider == d.key(n).Account }); at >= 0 {
		return offers[at]
	}
	return desk.Offer{}
}

func (d *deskNet) fund(n *nodetest.Node, funding desk.Funding) desk.Standing {
	return nodetest.Must[desk.Standing](n, http.MethodPost, "/v1/node/desk/fund", funding)
}

func (d *deskNet) standing(n *nodetest.Node) desk.Standing {
	return nodetest.Must[desk.Standing](n, http.MethodGet, "/v1/node/desk", nil)
}

func (d *deskNet) ask(n *nodetest.Node, q desk.Question) (desk.Ask, error) {
	if q.Prompt == "" {
		q.Prompt, q.NewTokens = tinyJob.Prompt, tinyJob.MaxNewTokens
	}
	return nodetest.Ask[desk.Ask](n, http.MethodPost, "/v1/node/desk/jobs", q)
}

// askAndLeave returns once the job is handed off, while a request still waits for it.
func (d *deskNet) askAndLeave(n *nodetest.Node, q desk.Question) (k desk.Ask) {
	left := *n
	go func() { _, _ = d.ask(&left, q) }()
	nodetest.Await(d.t, "the hand-off", func() bool {
		for _, k = range nodetest.Must[[]desk.Ask](n, http.MethodGet, "/v1/node/desk/jobs", nil) {
			if k.ID == q.ID && k.HandedOff {
				return true
			}
		}
		return false
	})
	return k
}

func (d *deskNet) budget(n *nodetest.Node) escrow.Budget {
	return nodetest.Must[escrow.Budget](n, http.MethodGet, "/v1/node/budget", nil)
}

// fees is what the node's transactions have cost, in dollars at ten XAH for one.
func (d *deskNet) fees(n *nodetest.Node) (sum money.Amount) {
	latest, err := d.client.Latest(d.t.Context())
	require.NoError(d.t, err)
	account := d.key(n).Account
	require.NoError(d.t, d.client.History(d.t.Context(), account, 1, latest.Index, func(tx *xahau.Transaction) {
		if tx.Account == account {
			sum += money.Amount(tx.Fee+9) / 10
		}
	}))
	require.Positive(d.t, sum)
	return sum
}

func (d *deskNet) wallet(account xahau.Account) xahau.Drops {
	root, err := d.client.Account(d.t.Context(), account, xahau.Newest)
	require.NoError(d.t, err)
	return root.Balance
}

func (d *deskNet) send(key *xahau.Key, tx xahau.Object) xahau.Hash {
	hash, result, err := d.xahau.Ledger.Send(key, tx)
	require.NoError(d.t, err)
	require.Equal(d.t, xahau.Success, result)
	d.xahau.Ledger.Close()
	return hash
}

func (d *deskNet) pass(duration time.Duration) {
	d.clock.Advance(duration)
	d.xahau.Ledger.Close()
}

// open has the payer open a job of one XAH for the outsider, changed as the test likes.
func (d *deskNet) open(job toploc.Job, changes ...func(*hook.Order, *hook.Terms)) xahau.Hash {
	hash, err := hook.JobHash(job)
	require.NoError(d.t, err)
	order := hook.Order{Provider: d.outsider.Account, Amount: xahau.XAH, Deadline: xahau.TimeOf(d.clock.Now()) + 600, JobHash: hash, Proofs: hook.ProofToploc}
	terms := hook.Terms{JobCap: hook.NoCap, DayCap: hook.NoCap}
	for _, change := range changes {
		change(&order, &terms)
	}
	terms.Providers = []xahau.Account{order.Provider}
	d.send(d.payer, d.desk.Fund(xahau.XAH, terms))
	return d.send(d.payer, d.desk.Open(order))
}

func (d *deskNet) text(value any) string {
	text, err := json.Marshal(value)
	require.NoError(d.t, err)
	return string(text)
}

func (d *deskNet) handOff(cref xahau.Hash, job toploc.Job) error {
	_, err := d.api.HandOff(d.t.Context(), desk.HandOff{Cref: cref, Spec: []byte(d.text(job))})
	return err
}

func (d *deskNet) handedOff(changes ...func(*hook.Order, *hook.Terms)) xahau.Hash {
	cref := d.open(tinyJob, changes...)
	require.NoError(d.t, d.handOff(cref, tinyJob))
	return cref
}

func (d *deskNet) payload() toploc.Payload {
	payload, err := d.model.Prove(d.t.Context(), tinyJob)
	require.NoError(d.t, err)
	return payload
}

func (d *deskNet) proof(cref xahau.Hash) desk.Proof {
	return desk.SignProof(d.outsider, cref, d.text(d.payload()))
}

func (d *deskNet) isOpen(cref xahau.Hash) bool {
	job, err := d.desk.Job(d.t.Context(), d.client, cref, xahau.Newest)
	return err == nil && job.Status == 0
}

func (d *deskNet) isClosed(cref xahau.Hash) bool {
	_, err := d.desk.Job(d.t.Context(), d.client, cref, xahau.Newest)
	return errors.Is(err, xahau.ErrNoEntry)
}

func (d *deskNet) refused(status int, why string, err error) {
	d.t.Helper()
	require.ErrorContains(d.t, err, why)
	require.Equal(d.t, status, fault.From(err).Status, why)
}
