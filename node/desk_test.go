package node_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/escrow/toploc"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/escrow/xahau/xahautest"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/role/desk"
)

// jobCost is the least job at the default price of XAH.
const jobCost = 2 * money.USD / 100

func TestDeskPaysForProofAndRefusesOtherWeights(t *testing.T) {
	d := startDeskNet(t, 4)
	honest, cheat, agent := d.Nodes[1], d.Nodes[2], d.Nodes[3]
	cheat.Options.Settings.Xahau.Models, _ = tinyModels(t, 2)
	honest.Options.Settings.Provider.Price.Drops = 2 * hook.MinJob
	d.provide(honest)
	d.provide(cheat)
	d.fund(agent, desk.Funding{Amount: 5 * xahau.XAH})
	before := d.wallet(d.key(agent).Account)

	// While both are unrated, the cheat wins on price.
	_, err := d.ask(agent, desk.Question{ID: "cheap"})
	require.True(t, fault.Is(err, "bad_proofs"), "%v", err)
	require.ErrorContains(t, err, "mismatch")
	require.False(t, fault.From(err).Charged)
	require.Greater(t, d.wallet(d.key(agent).Account), before+hook.MinJob*9/10)
	require.Equal(t, devnet.XAHFunds, d.wallet(d.key(cheat).Account))

	k, err := d.ask(agent, desk.Question{ID: "dear", Provider: d.key(honest).Account})
	require.NoError(t, err)
	require.Equal(t, d.payload().Output, *k.Output)
	require.Equal(t, hook.Released, k.Payout.Receipt.Status)
	again, err := d.ask(agent, desk.Question{ID: "dear"})
	require.NoError(t, err)
	require.Equal(t, k, again)
	_, err = d.ask(agent, desk.Question{ID: "dear", Prompt: "Something else"})
	require.True(t, fault.Is(err, "id_reused"))
	require.Equal(t, devnet.XAHFunds+2*hook.MinJob, d.wallet(d.key(honest).Account))
	require.Equal(t, []money.Amount{2*jobCost + d.fees(agent), 0}, []money.Amount{d.budget(agent).Spent, d.budget(agent).Reserved})

	// Both verdicts reach the agent's node, and now it prefers the honest provider.
	nodetest.Await(t, "both scores", func() bool { return d.offerOf(honest).Score != nil && d.offerOf(cheat).Score != nil })
	require.Greater(t, *d.offerOf(honest).Score, *d.offerOf(cheat).Score)
	next, err := d.ask(agent, desk.Question{})
	require.NoError(t, err)
	require.Equal(t, d.key(honest).Account, next.Order.Provider)

	// Either party holds what the verdict covers, and the chain holds no prompt.
	verdicts := nodetest.Must[[]desk.Recorded](agent, http.MethodGet, "/v1/node/desk/verdicts/"+k.Cref.String(), nil)
	require.Len(t, verdicts, 1)
	require.NotContains(t, d.text(verdicts), "escrow")
	for _, party := range []*nodetest.Node{agent, honest} {
		evidence := nodetest.Must[desk.Evidence](party, http.MethodGet, "/v1/node/desk/evidence/"+k.Cref.String(), nil)
		require.True(t, verdicts[0].Covers(evidence))
		evidence.Spec.Prompt += "?"
		require.False(t, verdicts[0].Covers(evidence))
	}

	left := d.standing(agent).Balance
	require.Equal(t, 5*xahau.XAH-5*hook.MinJob, left)
	require.Equal(t, left, nodetest.Must[hook.Payment](agent, http.MethodPost, "/v1/node/desk/withdraw", nil).Paid)
}

func TestDeskReturnsMoneyWithTheWorkerStopped(t *testing.T) {
	d := startDeskNet(t, 2)
	agent := d.Nodes[1]
	d.fund(agent, desk.Funding{Amount: xahau.XAH})
	d.askAndLeave(agent, desk.Question{ID: "lost", Provider: d.outsider.Account})
	strangers := d.open(tinyJob)
	require.Equal(t, jobCost, d.budget(agent).Reserved)
	before := d.wallet(d.key(agent).Account)

	require.NoError(t, d.Nodes[0].Stop())
	_, err := d.ask(agent, desk.Question{Provider: d.outsider.Account})
	d.refused(http.StatusBadGateway, "no answer from the desk", err)
	_, err = nodetest.Ask[[]hook.Payment](agent, http.MethodPost, "/v1/node/desk/reclaim", native.DeskJob{Cref: &strangers})
	d.refused(http.StatusConflict, "its deadline is", err)

	// The agent's node is away too when the deadline passes, and its first return expires.
	require.NoError(t, agent.Stop())
	d.expire.Store(1)
	d.pass(time.Hour)
	agent.Start()
	_, err = nodetest.Ask[desk.Ask](agent, http.MethodGet, "/v1/node/desk/jobs/lost", nil)
	require.True(t, fault.Is(err, "timeout"), "%v", err)
	require.Greater(t, d.wallet(d.key(agent).Account), before+hook.MinJob*9/10)
	require.Equal(t, []money.Amount{d.fees(agent), 0}, []money.Amount{d.budget(agent).Spent, d.budget(agent).Reserved})

	require.Empty(t, nodetest.Must[[]hook.Payment](agent, http.MethodPost, "/v1/node/desk/reclaim", native.DeskJob{}))
	returned := nodetest.Must[[]hook.Payment](agent, http.MethodPost, "/v1/node/desk/reclaim", native.DeskJob{Cref: &strangers})
	require.Equal(t, d.payer.Account, returned[0].Receipt.PaidTo)
	require.Equal(t, xahau.XAH, returned[0].Paid)
}

func TestDeskAgentRefusesForFree(t *testing.T) {
	d := startDeskNet(t, 1)
	agent, outsider := d.Nodes[0], desk.Question{Provider: d.outsider.Account}
	fund := func(funding desk.Funding) error {
		_, err := nodetest.Ask[desk.Standing](agent, http.MethodPost, "/v1/node/desk/fund", funding)
		return err
	}
	refused := func(code string, q desk.Question) {
		t.Helper()
		before := d.standing(agent)
		_, err := d.ask(agent, q)
		require.True(t, fault.Is(err, code), "%v", err)
		require.Equal(t, before, d.standing(agent))
	}
	refused("insufficient_funds", outsider)
	d.refused(http.StatusBadRequest, "first deposit", fund(desk.Funding{Amount: 1}))

	root := xahau.AccountIndex(d.desk.Account())
	d.xahau.Ledger.Plant(root, xahau.Object{"RegularKey": d.outsider.Account})
	d.pass(0)
	d.refused(http.StatusConflict, "not safe", fund(desk.Funding{Amount: xahau.XAH}))
	require.Equal(t, devnet.XAHFunds, d.standing(agent).Wallet)
	d.xahau.Ledger.Plant(root, xahau.Object{"RegularKey": xahau.BlackHole})
	d.pass(0)

	// Terms that the node did not set, as a desk's founder might plant, get no more money.
	d.send(d.key(agent), d.desk.Fund(xahau.XAH, hook.Terms{Providers: []xahau.Account{d.payer.Account}, JobCap: 1, DayCap: hook.NoCap, Issuer: d.payer.Account}))
	d.refused(http.StatusConflict, "--issuer none", fund(desk.Funding{Amount: xahau.XAH}))
	terms := d.fund(agent, desk.Funding{Amount: 20 * xahau.XAH, Issuer: new(xahau.Account)}).Terms
	require.Equal(t, hook.Terms{Providers: []xahau.Account{d.payer.Account}, JobCap: 1, DayCap: hook.NoCap}, *terms)
	refused("over_cap", outsider)
	d.fund(agent, desk.Funding{JobCap: new(hook.NoCap)})

	refused("no_provider", desk.Question{})
	refused("no_provider", desk.Question{Provider: d.outsider.Account, MaxPrice: new(xahau.Drops(hook.MinJob - 1))})
	refused("over_budget", desk.Question{Provider: d.outsider.Account, MaxPrice: new(10*xahau.XAH + 1)})
	refused("not_allowed", desk.Question{Model: "other/model"})
	refused("not_allowed", desk.Question{Prompt: strings.Repeat("a", 4097)})
	refused("not_allowed", desk.Question{Prompt: "a", NewTokens: 257})
	refused("bad_request", desk.Question{Seconds: 5})
	refused("bad_request", desk.Question{Seconds: 25}) // Rounded close times could leave the provider no time.
	d.fund(agent, desk.Funding{Providers: &[]xahau.Account{d.payer.Account}})
	refused("bad_request", outsider)
	require.Zero(t, d.budget(agent).Reserved)
}

func TestDeskOffersNoCeilingAfterAFailedSearch(t *testing.T) {
	d := startDeskNet(t, 2)
	agent := d.Nodes[0]
	d.fund(agent, desk.Funding{Amount: xahau.XAH, Providers: &[]xahau.Account{d.outsider.Account}})
	require.NoError(t, d.Nodes[1].Stop())
	// A peer that stops in order can be forgotten, and a node that knows no peer finds nothing without failing.
	mute, err := libp2p.New(libp2p.NoListenAddrs)
	require.NoError(t, err)
	defer mute.Close()
	mute.SetStreamHandler(protocol.ID("/hanse/"+d.Network.ID.String()+"/listings/1"), func(s network.Stream) { _ = s.Reset() })
	require.NoError(t, mute.Connect(t.Context(), d.Network.Ticket().Bootstrap[0]))
	nodetest.Await(t, "a failed search", func() bool {
		_, err := nodetest.Ask[[]desk.Offer](agent, http.MethodGet, "/v1/node/desk/providers", nil)
		return err != nil
	})
	_, err = d.ask(agent, desk.Question{MaxPrice: new(xahau.XAH)})
	d.refused(http.StatusServiceUnavailable, "the search failed", err)
	require.Equal(t, xahau.XAH, d.standing(agent).Balance)
}

func TestDeskBudgetHoldsForConcurrentJobs(t *testing.T) {
	d := startDeskNet(t, 2, func(s *config.Config) { s.Budget.PerDay.Amount = 5*jobCost + jobCost/2 }) // The half is for fees.
	agent := d.Nodes[1]
	d.provide(d.Nodes[0])
	d.fund(agent, desk.Funding{Amount: 5 * xahau.XAH})
	var answered atomic.Int32
	var asking errgroup.Group
	for i := range 8 {
		asking.Go(func() error {
			_, err := d.ask(agent, desk.Question{Prompt: fmt.Sprint("Job ", i), NewTokens: 4})
			if err == nil {
				answered.Add(1)
			} else if !fault.Is(err, "over_budget") {
				return err
			}
			return nil
		})
	}
	require.NoError(t, asking.Wait())
	require.EqualValues(t, 5, answered.Load())
	require.Equal(t, devnet.XAHFunds+5*hook.MinJob, d.wallet(d.key(d.Nodes[0]).Account))
}

func TestDeskProviderWorksOnlyForPay(t *testing.T) {
	d := startDeskNet(t, 2)
	provider := d.Nodes[1]
	account := d.key(provider).Account
	to := func(o *hook.Order, _ *hook.Terms) { o.Provider = account }
	// The provider's way to the desk loses its first proof, and then the reply to its second.
	var submissions atomic.Int32
	target, _ := url.Parse(d.xahau.API)
	proxy := httputil.NewSingleHostReverseProxy(target)
	flaky := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/proof" && submissions.Add(1) <= 2 {
			if submissions.Load() == 2 {
				proxy.ServeHTTP(httptest.NewRecorder(), r)
			}
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	defer flaky.Close()
	provider.Options.Settings.Xahau.DeskAPI, provider.Options.Settings.Provider.Price.Drops = flaky.URL, xahau.XAH/2

	worthless := []xahau.Hash{
		d.handedOff(to, func(o *hook.Order, _ *hook.Terms) { o.Amount = hook.MinJob }),
		d.handedOff(to, func(o *hook.Order, _ *hook.Terms) { o.Proofs |= hook.ProofTee }),
		d.handedOff(to, func(o *hook.Order, _ *hook.Terms) { o.Deadline -= 592 }),
		d.handedOff(to, func(_ *hook.Order, terms *hook.Terms) { terms.JobCap = xahau.XAH - 1 }),
	}
	// These two were opened before the provider started, and the day cap has room for one.
	capped := func(_ *hook.Order, terms *hook.Terms) { terms.DayCap = 3 * xahau.XAH / 2 }
	first, second := d.handedOff(to, capped), d.handedOff(to, capped)
	d.provide(provider)
	nodetest.Await(t, "the earlier job", func() bool { return d.isClosed(first) || d.isClosed(second) })

	d.xahau.Ledger.Disconnect()
	later := d.open(tinyJob, to)
	nodetest.Await(t, "the hand-off", func() bool { return d.handOff(later, tinyJob) == nil })
	nodetest.Await(t, "the later job", func() bool { return d.isClosed(later) })
	require.Equal(t, devnet.XAHFunds+2*xahau.XAH, d.wallet(account))
	require.EqualValues(t, 3, submissions.Load())
	require.True(t, d.isOpen(first) || d.isOpen(second))
	for _, cref := range worthless {
		require.True(t, d.isOpen(cref))
	}
}

func TestDeskAPIStatuses(t *testing.T) {
	d := startDeskNet(t, 1)
	ctx, unknown := t.Context(), xahau.Hash{1}
	fetch := func(status int, why, method, path, body string) {
		t.Helper()
		reply := nodetest.Fetch(method, d.xahau.API+path, body)
		require.Equal(t, status, reply.Status, reply.Body)
		require.Contains(t, reply.Body, why)
		if status != http.StatusOK {
			require.Regexp(t, `^\{"error":".+"\}$`, reply.Body)
		}
	}
	submit := func(proof desk.Proof) error {
		_, err := d.api.Submit(ctx, proof)
		return err
	}
	fetch(200, `"ok":true`, "GET", "/health", "")
	fetch(200, `"allowedProofs":["toploc"]`, "GET", "/info", "")
	fetch(404, "no such route", "GET", "/v1/node/status", "")
	fetch(405, "takes POST", "GET", "/proof", "")
	fetch(400, "64 hex", "GET", "/job/12", "")
	fetch(400, "JSON", "POST", "/job", "{")
	fetch(400, "needs cref", "POST", "/proof", "{}")
	fetch(413, "over the limit", "POST", "/proof", strings.Repeat(" ", desk.MaxBodyBytes+1))
	fetch(404, "unknown or closed", "GET", "/job/"+unknown.String(), "")
	fetch(404, "no payout", "GET", "/receipt/"+unknown.String(), "")
	d.refused(404, "unknown or closed", d.handOff(unknown, tinyJob))
	d.refused(404, "unknown or closed", submit(d.proof(unknown)))

	other := tinyJob
	other.Model = "other/model"
	d.refused(422, "does not allow", d.handOff(d.open(other), other))

	cref := d.open(tinyJob)
	fetch(404, "no payout", "GET", "/receipt/"+cref.String(), "")
	fetch(200, `"jobSpec":null,"handedOff":false`, "GET", "/job/"+strings.ToLower(cref.String()), "")
	fetch(400, "jobSpec", "POST", "/job", fmt.Sprintf(`{"cref":%q,"jobSpec":{"seed":1}}`, cref))
	d.refused(409, "not been handed off", submit(d.proof(cref)))
	other = tinyJob
	other.Prompt += " "
	d.refused(422, "hashes to", d.handOff(cref, other))
	require.NoError(t, d.handOff(cref, tinyJob))
	require.NoError(t, d.handOff(cref, tinyJob))

	d.refused(403, "not signed", submit(desk.SignProof(d.payer, cref, d.text(d.payload()))))
	altered := d.proof(cref)
	altered.Payload += " "
	d.refused(403, "not signed", submit(altered))
	d.refused(400, "a payload is", submit(desk.SignProof(d.outsider, cref, "[")))
	d.refused(409, "too close", submit(d.proof(d.handedOff(func(o *hook.Order, _ *hook.Terms) { o.Deadline -= 596 }))))
	_, err := d.api.Result(ctx, d.payer, cref)
	d.refused(409, "no result yet", err)
	require.True(t, d.isOpen(cref))

	ruling, err := d.api.Submit(ctx, d.proof(cref))
	require.NoError(t, err)
	require.Equal(t, []any{toploc.Match, true, true, xahau.Success}, []any{ruling.Decision, ruling.Checks.Job, ruling.Checks.Toploc, ruling.PayoutResult})
	fetch(200, `"amountPaidDrops":"1000000","result":"tesSUCCESS","validated":true`, "GET", "/receipt/"+ruling.PayoutTx.String(), "")
	d.refused(404, "unknown or closed", submit(d.proof(cref)))

	result, err := d.api.Result(ctx, d.payer, cref)
	require.NoError(t, err)
	require.Equal(t, d.payload().Output, *result.Output)
	_, err = d.api.Result(ctx, d.outsider, cref)
	d.refused(403, "not signed by the job's agent", err)
	fetch(403, "must sign", "GET", "/result/"+cref.String(), "")
	for _, expires := range []int64{time.Now().Unix() - 5, time.Now().Unix() + 3600} {
		reply := nodetest.Fetch("GET", d.xahau.API+"/result/"+cref.String(), "", desk.KeyHeader, d.payer.Public.String(),
			desk.ExpiresHeader, fmt.Sprint(expires), desk.SignatureHeader, d.payer.Sign(hook.ResultMessage(cref, expires)).String())
		require.Equal(t, 403, reply.Status)
	}

	d.Nodes[0].Options.Settings.Desk.RequestsPerSecond = 1
	d.Nodes[0].Options.Settings.API.Proxies = []string{"127.0.0.1"}
	d.Nodes[0].Restart()
	nodetest.Await(t, "the rate limit", func() bool { return nodetest.Fetch("GET", d.xahau.API+"/info", "").Status == 429 })
	// One client behind a proxy cannot keep another's proof out.
	require.Equal(t, 200, nodetest.Fetch("GET", d.xahau.API+"/info", "", "X-Forwarded-For", "192.0.2.1").Status)
	d.Nodes[0].Restart()
	d.xahau.Ledger.Stop()
	fetch(502, "try again", "GET", "/health", "")
}

func TestDeskGivesNoAnswerThatWasNotPaidFor(t *testing.T) {
	d := startDeskNet(t, 1)
	wrong := d.payload()
	wrong.Output += "!"
	for _, c := range []struct {
		decision       toploc.Decision
		status, reason string
		payload        toploc.Payload
		change         func(*hook.Order, *hook.Terms)
	}{
		{toploc.BadProofs, hook.Returned, "bad_proofs", wrong, func(*hook.Order, *hook.Terms) {}},
		{desk.RejectedPolicy, hook.Returned, "bad_proofs", d.payload(), func(o *hook.Order, _ *hook.Terms) { o.Proofs |= hook.ProofTee }},
		{toploc.Match, hook.Blocked, "per_job_cap", d.payload(), func(_ *hook.Order, terms *hook.Terms) { terms.JobCap = 1 }},
		{toploc.Match, hook.Blocked, "per_day_cap", d.payload(), func(_ *hook.Order, terms *hook.Terms) { terms.DayCap = 1 }},
	} {
		cref := d.handedOff(c.change)
		ruling, err := d.api.Submit(t.Context(), desk.SignProof(d.outsider, cref, d.text(c.payload)))
		require.NoError(t, err)
		require.Equal(t, []any{c.decision, c.status, c.reason, d.payer.Account}, []any{ruling.Decision, ruling.Receipt.Status, ruling.Receipt.Reason, ruling.Receipt.PaidTo})
		result, err := d.api.Result(t.Context(), d.payer, cref)
		require.NoError(t, err)
		require.Equal(t, desk.Result{Ruling: ruling}, result)
	}
	require.Equal(t, devnet.XAHFunds, d.wallet(d.outsider.Account))
}

func TestDeskRecoversPayouts(t *testing.T) {
	d := startDeskNet(t, 1)
	d.expire.Store(1)
	ruling, err := d.api.Submit(t.Context(), d.proof(d.handedOff()))
	require.NoError(t, err)
	require.Equal(t, xahau.Success, ruling.PayoutResult)
	require.Equal(t, devnet.XAHFunds+xahau.XAH, d.wallet(d.outsider.Account))

	// A provider whose account refused its pay mends the account and asks again, even after the deadline.
	provider := d.Nodes[0]
	d.outsider = d.key(provider)
	d.send(d.outsider, xahautest.Flag(xahau.SetRequireTag, true))
	cref := d.handedOff()
	ruling, err = d.api.Submit(t.Context(), d.proof(cref))
	require.NoError(t, err)
	require.Equal(t, "tecDST_TAG_NEEDED", ruling.PayoutResult)
	_, err = d.api.Submit(t.Context(), d.proof(cref))
	d.refused(409, "payout_failed", err)
	d.send(d.outsider, xahautest.Flag(xahau.SetRequireTag, false))
	d.pass(time.Hour)
	paid := nodetest.Must[[]hook.Payment](provider, http.MethodPost, "/v1/node/desk/reclaim", native.DeskJob{})
	require.Equal(t, []any{hook.Released, xahau.XAH}, []any{paid[0].Receipt.Status, paid[0].Paid})
}

func TestDeskQueueIsBoundedAndSurvivesARestart(t *testing.T) {
	d := startDeskNet(t, 1, func(s *config.Config) { s.Desk.Queue, s.Xahau.MaxFee.Drops = 2, 10 })
	worker := d.Nodes[0]
	submit := func(proof desk.Proof) error {
		_, err := d.api.Submit(t.Context(), proof)
		return err
	}
	queued := func(count int) {
		nodetest.Await(t, "the queue", func() bool {
			return strings.Contains(nodetest.Fetch("GET", d.xahau.API+"/health", "").Body, fmt.Sprintf(`"queue":%d`, count))
		})
	}
	// No transaction is as cheap as the worker's cap, so each proof stays in the queue.
	var proofs []desk.Proof
	waiting := make(chan error, 2)
	for i := range 3 {
		d.outsider = xahautest.Key(fmt.Sprint("provider", i))
		d.xahau.Ledger.Mint(d.outsider.Account, xahau.XAH)
		proof := d.proof(d.handedOff())
		if i == 2 {
			d.refused(503, "is full", submit(proof))
			break
		}
		proofs = append(proofs, proof)
		go func() { waiting <- submit(proof) }()
		if queued(i + 1); i == 0 {
			d.refused(409, "already being checked", submit(proof))
			d.refused(429, "half of the queue", submit(d.proof(d.handedOff())))
		}
	}
	require.NoError(t, worker.Stop())
	d.refused(503, "stopping", <-waiting)
	d.refused(503, "stopping", <-waiting)

	worker.Options.Settings.Xahau.MaxFee.Drops = xahau.XAH
	worker.Start()
	queued(0)
	for _, proof := range proofs {
		require.Equal(t, 2*xahau.XAH, d.wallet(xahau.AccountOf(proof.PublicKey)))
		nodetest.Await(t, "one verdict", func() bool {
			return len(nodetest.Must[[]desk.Recorded](worker, http.MethodGet, "/v1/node/desk/verdicts/"+proof.Cref.String(), nil)) == 1
		})
	}
}

func TestDeskWithoutItsModelCondemnsNobody(t *testing.T) {
	d := startDeskNet(t, 1)
	worker := d.Nodes[0]
	models := worker.Options.Settings.Xahau.Models
	worker.Options.Settings.Xahau.Models = []string{tinyJob.Ref().String() + "=" + t.TempDir()}
	worker.Restart()
	cref := d.handedOff()
	_, err := d.api.Submit(t.Context(), d.proof(cref))
	d.refused(503, "cannot load the model", err)
	require.True(t, d.isOpen(cref))

	worker.Options.Settings.Xahau.Models = models
	worker.Restart()
	ruling, err := d.api.Submit(t.Context(), d.proof(cref))
	require.NoError(t, err)
	require.Equal(t, toploc.Match, ruling.Decision)
}
