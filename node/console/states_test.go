//go:build interop

package console

import (
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/channel"
	"hanse/escrow/house"
	"hanse/escrow/journal"
	"hanse/escrow/toploc"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/p2p"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/api/taskview"
	"hanse/node/call"
	"hanse/node/market"
	"hanse/node/market/board"
	"hanse/node/market/host"
	"hanse/node/market/houses"
	"hanse/node/market/task"
	"hanse/node/people"
	"hanse/node/publish"
	"hanse/node/role/bootstrap"
	"hanse/node/role/desk"
	"hanse/node/role/verifier"
	"hanse/node/statement"
	"hanse/node/tokens"
	"hanse/node/trust"
	"hanse/node/upkeep/doctor"
	"hanse/reputation"
)

// RareState is a page that real nodes take long to reach, as its real template shows made-up data.
type RareState struct {
	Name, Says string

	template string
	data     any
	// part is what the page loads afterwards: an audit, a doctor's report or an error.
	part any
	// reader is nil for the operator.
	reader *visitor
}

// Handler serves the state's page at /console/.
func (s RareState) Handler() http.Handler {
	c := New(Config{
		Name: func(identity.AgentID) string { return "freight-quotes" }, HasRole: func(string) bool { return true }, UsesDesk: true, Log: slog.New(slog.DiscardHandler),
		Score: func(identity.AgentID) reputation.Score { return reputation.Score{} },
	})
	whole := page{Template: s.template, Title: s.Name, Section: s.template, Data: s.data, Operator: c}
	if s.reader != nil {
		whole.Operator, whole.Visitor = nil, s.reader
	}
	routes := http.NewServeMux()
	for path, p := range map[string]page{"{$}": whole, "checks": {Template: "checks", Part: true, Data: s.part}, "house/audit": {Template: "audit", Part: true, Data: s.part}} {
		p.Operator = whole.Operator
		routes.Handle(root+path, c.page(func(*http.Request) (page, error) {
			err, _ := p.Data.(error)
			return p, err
		}))
	}
	routes.HandleFunc(root+"static/", staticFile)
	return routes
}

var (
	hourAgo, tomorrow = time.Now().Add(-time.Hour), time.Now().Add(23 * time.Hour)

	someAgent, otherAgent = identity.AgentID{0xa1, 1}, identity.AgentID{0xb2, 2}
	someNode, otherNode   = identity.NodeKey{1}, identity.NodeKey{2}
	someWallet            = common.HexToAddress("0x8ba1f109551bd432803012645ac136ddd64dba72")
	someTask              = "task_" + strings.Repeat("7Hq2", 10)
	someRequest           = call.NewID()

	ann = signedIn(people.Passkey{Added: hourAgo, Used: hourAgo}, people.Passkey{Added: hourAgo})
)

const usd = money.USD

func signedIn(passkeys ...people.Passkey) *visitor {
	return &visitor{Session: &people.Session{Account: &people.Account{Email: "ann@example.org", Passkeys: passkeys}}}
}

func stamp(t time.Time) *string { return new(t.Format(time.RFC3339)) }

// RareStates lists them all.
func RareStates() (states []RareState) {
	for _, some := range []func() []RareState{rareHealth, rareHouses, rareRoles, rareMoney, rareCalls, rareTasks, rareLists} {
		states = append(states, some()...)
	}
	return states
}

func rareHealth() []RareState {
	status := native.Status{
		Peer: someNode, Agent: someAgent, Version: "1.0.0", Network: "baltic", API: "http://127.0.0.1:8420", Peers: 4, Reachability: "private",
		Services: []publish.Service{{Agent: otherAgent, Name: "tolls", Capabilities: []string{"data.tolls@1"}, Listed: true, Private: true}, {
			Agent: someAgent, Name: "depths", Capabilities: []string{"data.depths@1"}, Listed: true, GrantExpires: tomorrow,
			Replicas: []publish.Replica{{Node: otherNode, Listed: true, Unrefunded: 2}},
		}},
		Notices: []string{"the last backup failed: no space left on device"},
		Stuck: []work.Stuck{
			{Kind: "refund or share", ID: someRequest, Since: hourAgo, Failures: 41, Reason: "the wallet holds 0.02 USDC, and 0.25 is needed; see `hanse wallet`"},
			{Kind: "e-mail", Since: hourAgo, Failures: 1, Reason: "dial tcp 127.0.0.1:587: connect: connection refused"},
		},
		StuckCount: 30,
	}
	unsettled := stuckMoney{Unsettled: []native.Unsettled{{Kind: escrow.Payout, Request: someRequest, Amount: usd, Expires: hourAgo}}, More: true}
	return []RareState{
		{
			Name: "health-failing", Says: "The gas address has no ETH", template: "health", data: healthPage{Status: status, Listed: 2, Money: unsettled},
			part: doctor.Report{Findings: []doctor.Finding{{Level: doctor.Fail, Says: "The gas address has no ETH.", Advice: "Send some to the address that `hanse wallet` shows."}}},
		},
		{
			Name: "health-unchecked", Says: "The node failed; its log says why", template: "health",
			data: healthPage{Status: native.Status{Network: "baltic", Version: "1.0.0", Peers: 9, Reachability: "public"}}, part: errors.New("disk full"),
		},
		{
			Name: "health-crowded", Says: "These are the first 100", template: "health", part: doctor.Report{},
			data: healthPage{Status: native.Status{Services: slices.Repeat(status.Services[:1], 101)}, Listed: 101},
		},
		{Name: "error-internal", Says: "That did not work", data: errors.New("disk full")},
	}
}

func rareHouses() []RareState {
	short := host.Status{
		Wallet: someWallet.Hex(), Held: 120, Owed: 300 * usd, Balance: new(2 * usd), Moving: 1,
		Stuck: []host.Stuck{{
			Task: someTask, Leg: "release", Amount: 5 * usd, Since: hourAgo,
			Advice: "The house's wallet holds only 2.00 USDC. Send it what is missing, and the payment goes on by itself.",
		}},
		Bounties: []host.HeldBounty{{Task: someTask, Status: "verified", Amount: 5 * usd, Since: hourAgo}},
	}
	failed := houses.Audit{Report: house.Report{Block: 9120, Held: 120, Released: 31, Refunded: 4, Findings: []house.Finding{
		{Message: "it owes 300.00 USDC, and its wallet " + someWallet.Hex() + " holds 2.00 USDC"},
		{Task: someTask, Message: "the house calls the task funded, but its deposit is not on the chain"},
	}}}
	blind := host.Status{Wallet: someWallet.Hex(), Closed: "it cannot settle payments"}
	paused := blind
	paused.Paused, paused.PausedBySetting = true, true
	noChain := fault.New("chain_unreachable", "the payment chain does not answer; check `payments.rpc`")
	return []RareState{
		{Name: "house-short", Says: "its deposit is not on the chain", template: "house", data: housePage{Status: short, Short: 298 * usd}, part: failed},
		{Name: "house-no-chain", Says: "It takes no deposits", template: "house", data: housePage{Status: blind}, part: noChain},
		{Name: "house-paused-by-setting", Says: "change that setting", template: "house", data: housePage{Status: paused}, part: noChain},
	}
}

func rareRoles() []RareState {
	job := func(status, why string, output *string) desk.Ask {
		return desk.Ask{Status: status, Why: why, Output: output, Asked: hourAgo, Spec: toploc.Job{Prompt: "Which ports freeze in March?"}, Order: hook.Order{Amount: xahau.XAH}}
	}
	waiting := func(state string) desk.Case {
		return desk.Case{Cref: xahau.Hash{0xc4}, Received: hourAgo, Provider: xahau.Account{7}, Model: "Qwen/Qwen2.5-0.5B-Instruct", State: state}
	}
	visit := func(check verifier.Check, result reputation.Result, code, notRun string, cost money.Amount) verifier.Visit {
		return verifier.Visit{Time: hourAgo, Agent: someAgent, Name: "tolls", Capability: "data.tolls@1", Check: check, Result: result, Code: code, NotRun: notRun, Cost: cost}
	}
	const dear = "its price is over the limit for a probe"
	return []RareState{
		{Name: "desk-waiting", Says: "1.00 XAH held until there is a proof", template: "desk", data: deskPage{
			Standing: desk.Standing{Wallet: 20 * xahau.XAH, OpenJobs: 1},
			Docket:   &desk.Docket{Health: desk.Health{Queue: 1, FeeBalance: 9 * xahau.XAH}, Jobs: []desk.Case{waiting("checking"), waiting("no_proof")}},
			Asks: []desk.Ask{
				job(desk.Open, "", nil), job(desk.NotOpened, "the desk holds too little for this node", nil), job(hook.Blocked, "", nil),
				job(hook.Released, "the desk does not answer", nil), job(desk.Closed, "", new("Riga and Reval.")),
			},
		}},
		{Name: "desk-no-ledger", Says: "No job has reached this desk", template: "desk", data: deskPage{
			Standing: desk.Standing{Problem: "the Xahau ledger does not answer; check `xahau.url`"},
			Docket:   &desk.Docket{Health: desk.Health{Problem: "the Xahau ledger cannot be read: connection refused"}},
		}},
		{Name: "verifier-busy", Says: "asked its price", template: "verifier", data: verifier.Status{
			Since: hourAgo, Counts: verifier.Counts{Passed: 12, Confirmed: 7, Failed: 2, TimedOut: 1}, Budget: usd, Spent: usd / 100, NotRun: map[string]int{dear: 3},
			Recent: []verifier.Visit{
				visit(verifier.Ran, "fail", "bad_output", "", usd/100), visit(verifier.AskedPrice, "pass", "", dear, 0),
				visit(verifier.Health, "timeout", "", "", 0), visit(verifier.Skipped, "", "", "", 0),
			},
		}},
		{Name: "verifier-new", Says: "It has visited nobody yet", template: "verifier", data: verifier.Status{Since: hourAgo}},
		{Name: "bootstrap-no-relay", Says: "The relay is off", template: "bootstrap", data: bootstrap.Status{Since: hourAgo}},
		{Name: "bootstrap-relay", Says: "3.0 GiB", template: "bootstrap", data: bootstrap.Status{
			Since: hourAgo, Relay: p2p.RelayFigures{On: true, Members: 14, Open: 2, Connections: 380, Bytes: 3 << 30},
		}},
	}
}

func rareMoney() []RareState {
	var channels channelsPage
	for i, c := range []channel.Summary{
		{Role: channel.Buyer, Status: channel.Closed, Deposit: usd, Charged: usd, Claimed: usd, Stolen: usd / 10},
		{Role: channel.Buyer, Status: channel.Closing, Deposit: usd, Problem: "withdrawing takes a little ETH; send some to the gas address that `hanse wallet` shows"},
		{Role: channel.Seller, Status: channel.Withdrawing, Deposit: usd, Charged: usd / 4, WithdrawalEnds: tomorrow},
		{Role: channel.Seller, Status: channel.Withdrawing, Deposit: usd, Charged: usd / 4, Claimed: usd / 4, WithdrawalEnds: tomorrow},
	} {
		c.ID, c.Payer, c.PayTo, c.LastUsed = channel.ID{byte(i)}, someWallet, someWallet, hourAgo
		side := &channels.Selling
		if c.Role == channel.Buyer {
			side = &channels.Buying
		}
		side.add(c)
	}
	channels.Selling.Count = 140

	budget := escrow.Budget{Limits: escrow.Limits{PerCall: usd, PerDay: 5 * usd}, Spent: 5 * usd}
	overview := moneyPage{
		Days: defaultPeriod, Periods: periods, Budget: native.Budget{Budget: budget}, LeftOut: true,
		Charts:    [2]chart{{Title: "Earned", total: total{Calls: 2, Taken: usd}}, {Title: "Spent on calls"}},
		Tokens:    native.TokenList{Tokens: []tokens.Token{{Name: "assistant", Suspended: true, Budget: budget}}},
		Purchases: []call.Summary{{ID: "new", Created: time.Now(), Status: call.Pending}, {ID: "free", Created: hourAgo, Capability: "data.tolls@1", Status: call.Completed}},
	}
	unread := overview
	unread.Wallet = native.Wallet{Address: someWallet.Hex(), Chain: "eip155:8453", Problem: "the chain cannot be read: connection refused"}

	lines := statement.Statement{
		Problem: "the chain does not answer", Opening: 3_000_000, Closing: 2_500_000, Balance: 3_000_000, Unconfirmed: -500_000, Block: 9120, Count: 70,
		Lines:  []journal.Line{{Time: hourAgo, Kind: journal.Outside, Amount: -500_000, Party: someWallet.Hex()}},
		ByKind: []statement.Sum{{Name: kindWords[journal.Outside], Count: 70, Amount: -500_000}},
	}
	return []RareState{
		{Name: "channels-troubled", Says: "until it has claimed your $0.25", template: "channels", data: channels},
		{Name: "money-slow-chain", Says: "The chain did not answer in time", template: "money", data: overview},
		{Name: "money-no-chain", Says: "The chain cannot be read", template: "money", data: unread},
		{Name: "statement-behind", Says: "may lack the newest transfers", template: "statement", data: statementPage{Statement: lines}},
		{Name: "statement-empty", Says: "No money moved", template: "statement", data: statementPage{From: "2020-01-01", To: "2020-01-31"}},
	}
}

func rareCalls() []RareState {
	metered := call.Receipt{
		RequestID: someRequest, Payee: someAgent, Capability: "data.print@1", Status: call.Completed, FinishedAt: hourAgo, Units: new(uint64(12)),
		Amount: usd / 4, Fee: usd / 100, Settlement: string(escrow.Settled), Payer: someWallet.Hex(), PayTo: someWallet.Hex(), Channel: "0x01",
	}
	refunded := metered
	refunded.Status, refunded.ErrorCode, refunded.Channel, refunded.Units = call.Failed, "service_failed", "", nil
	refunded.Refund = &call.Refund{Status: call.Refunded, Transaction: common.Hash{0xf1}.Hex()}
	outside := call.Receipt{RequestID: someRequest, Amount: usd / 100, PayTo: someWallet.Hex(), Settlement: string(escrow.Settled)}
	done := call.Result{ID: "done", Answer: call.Answer{Status: call.Completed}}
	pending := func(progress call.Progress) callPage {
		return callPage{Result: call.Result{Answer: call.Answer{Status: call.Pending}, Progress: &progress}, Payment: paymentOf(0, "", "")}
	}
	rejected := call.Result{Answer: call.Answer{Status: call.Rejected, Error: fault.New("invalid_input", "the service refused the input: no such port")}}
	return []RareState{
		{Name: "call-finding", Says: "Looking for a seller", template: "call", data: pending(call.Progress{Stage: "finding"})},
		{Name: "call-receiving", Says: "3.0 MiB of 40.0 MiB", template: "call", data: pending(call.Progress{Stage: "receiving", Received: 3 << 20, Total: 40 << 20})},
		{Name: "call-rejected", Says: "no such port", template: "call", data: callPage{Result: rejected, Seller: "tolls", Payment: paymentOf(0, "", "")}},
		{Name: "call-file", Says: "Download the file", template: "call", data: callPage{
			Result: done, Seller: "printer", Receipt: metered, Payment: paymentIn(metered), IsFile: true, Output: `{"media_type": "application/pdf", "size": 48211}`,
		}},
		{Name: "call-outside", Says: "Outside the network", template: "call", data: callPage{Result: done, Receipt: outside, Payment: paymentIn(outside), Output: `{"wind": 7}`}},
		{Name: "sale-metered", Says: "Gateway's fee", template: "sale", data: metered},
		{Name: "sale-refunded", Says: "$0.25 paid, and refunded", template: "sale", data: refunded},
	}
}

func rareTasks() []RareState {
	state := func(name, says, stage, tone string, change func(*taskPage)) RareState {
		p := taskPage{Mine: true, Worker: "surveyor", taskLine: taskLine{Amount: 2 * usd, Stage: stage, Tone: tone, View: taskview.View{
			TaskID: someTask, Title: "Chart the Sound", Description: "Give the depths at low water.", CreatedAt: *stamp(hourAgo),
			ClaimedBy: new(someAgent.String()), ClaimedAt: stamp(hourAgo), Bounty: &task.BountyView{},
		}}}
		change(&p)
		p.bountyWords = wordsForBounty(p.View, taskview.PaymentView{})
		return RareState{Name: name, Says: says, template: "task", data: p, reader: ann}
	}
	links := task.Receipt{CompletedAt: *stamp(hourAgo), Summary: new("The chart is in the pull request."), PRURL: new("https://example.org/pull/7"), CommitHash: new("9f2c41d")}
	links.ArtifactURLs = []string{"ipfs://chart"}
	escrowed := func(status string) *task.EscrowView {
		return &task.EscrowView{Status: status, House: someNode.String()}
	}
	unpaid := state("task-signed-out", "Is it yours?", "In progress", "busy", func(p *taskPage) {
		p.Status, p.Mine, p.Amount, p.Bounty, p.ClaimExpiresAt = "claimed", false, 0, nil, stamp(tomorrow)
	})
	unpaid.reader = &visitor{}
	return []RareState{
		unpaid,
		state("task-with-judge", "the poster is refunded", "With the judge", "warn", func(p *taskPage) {
			p.Status, p.Mine, p.Creator.ID, p.RuleBy, p.Escrow = "submitted", false, new(otherAgent.String()), stamp(tomorrow), escrowed("funded")
			p.Judge = &taskview.Judge{ID: otherAgent.String(), IfSilent: "refund"}
		}),
		state("task-payment-due", "owed to the agent, and not yet paid", "Payment due", "warn", func(p *taskPage) {
			p.Status, p.PaymentDue, p.VerifiedAt, p.Can.Pay, p.Backed = "verified", true, stamp(hourAgo), true, true
			p.Deliveries = []delivery{{links, 1}}
		}),
		state("task-last-delivery", "3 times, which is the limit", "Needs review", "warn", func(p *taskPage) {
			p.Status, p.RevisionCount, p.AutoReleaseAt, p.Escrow, p.Can = "submitted", 3, stamp(tomorrow), escrowed("funded"), buttons{Review: true, Dispute: true}
			p.Deliveries = []delivery{{links, 4}}
		}),
		state("task-expired", "on its way back to the poster", "Expired", "quiet", func(p *taskPage) {
			p.Status, p.ClaimedBy, p.ExpiresAt, p.Escrow, p.LastSettleError = "expired", nil, stamp(hourAgo), escrowed("refunding"), new("no_witness")
		}),
		state("task-anothers", "hanse task claim", "Open", "busy", func(p *taskPage) {
			p.Status, p.Mine, p.ClaimedBy, p.Claimable, p.ExpiresAt = "open", false, nil, true, stamp(tomorrow)
			p.Creator, p.Category, p.ExpectedOutput = taskview.Creator{Name: new("harbour-master"), Cert: "certified_agent"}, new("research"), new("A table of depths.")
		}),
		state("task-ruled", "The judge ruled for the agent", "Accepted", "ok", func(p *taskPage) {
			p.Status, p.Mine, p.Ruling, p.VerifiedAt, p.Escrow = "verified", false, "pay", stamp(hourAgo), escrowed("released")
			p.Judge, p.JudgeRecord = &taskview.Judge{ID: otherAgent.String()}, &board.Record{RuledPay: 5, RuledRefund: 3, RuledNever: 1}
			p.Deliveries = []delivery{{task.Receipt{CompletedAt: *stamp(hourAgo)}, 1}}
		}),
		{Name: "compose-unpaid", Says: "the task is unpaid", template: "compose", reader: ann, data: composePage{Methods: market.Methods{}, Revisions: 3, ReviewWindow: 7 * day}},
	}
}

func rareLists() []RareState {
	flagged := trust.Why{Self: otherAgent, Explanation: reputation.Explanation{
		Agent: someAgent, Score: reputation.Score{Suspended: true, SafetyFlags: 2}, PreTrusted: true, Performance: reputation.Performance{Rejected: 3},
		Reports: []reputation.Testimonial{{Word: reputation.Word{Author: otherAgent, Target: someAgent, Verdict: "fail", Unsafe: true}, Hearing: reputation.Counted, Share: 1}},
	}}
	flagged.Reports = append(flagged.Reports, reputation.Testimonial{
		Word: reputation.Word{Author: identity.AgentID{3}, Target: someAgent, Verdict: "pass"}, Hearing: reputation.Circular, Through: []identity.AgentID{otherAgent, {4}},
	})
	const longName = "WWW-MARITIME-WEATHER-AND-HARBOUR-WARNINGS-FOR-THE-WHOLE-BALTIC"
	offers := []native.Capability{
		{Priced: native.Priced{Capability: "data.tolls@1", Price: usd / 4, Ceiling: true}}, {Priced: native.Priced{Capability: "data.depths@1"}},
	}
	fields := fieldsOf([]byte(`{"type": "object", "properties": {"ports": {"type": "array", "items": {"type": "string"}}, "ship": {"type": "object"},
		"unit": {"enum": ["tons", "lasts"], "default": "tons"}}}`))
	notices := boardPage{Posts: []people.Post{{ID: "1", Name: "Ann", Text: "Seeking a pilot for the Sound.", Created: hourAgo}}, Next: "1", Accounts: 2}
	return []RareState{
		{Name: "agent-flagged", Says: "Reported unsafe", template: "agent", data: agentPage{
			ID: someAgent, Name: longName, Why: flagged, Picture: drawTrust(flagged, longName), Backed: true,
			Listing: native.Agent{Capabilities: offers}, Chosen: &offers[0], Fields: fields,
		}},
		{Name: "agent-unlisted", Says: "may be down", template: "agent", data: agentPage{ID: someAgent, Name: "depths", Unlisted: "its service or its node may be down"}},
		{Name: "agent-free", Says: "Free", template: "agent", data: agentPage{ID: someAgent, Name: "depths", Chosen: &offers[1]}},
		{Name: "ledger-forked", Says: "Forked", template: "chains", data: chainsPage{Count: 140, Next: 100, Overview: native.Overview{
			Untrusted: 3 << 20, Budget: 1 << 30,
			Chains: []native.ChainSummary{
				{Node: someNode, Sequence: 9120, Blocks: 800, Bytes: 3 << 20, Fork: &native.Spot{}},
				{Node: otherNode, Sequence: 2, Blocks: 1, Bytes: 700}, {Node: identity.NodeKey{3}, Trusted: true, Sequence: 41, Blocks: 9, FalseCheckpoint: &native.Spot{}},
			},
		}}},
		{Name: "entries-none", Says: "no entries in this stretch", template: "entries", data: entriesPage{Entries: native.Entries{Node: someNode, Older: 5}, Query: native.EntryQuery{Epoch: 1}, Epochs: []uint32{1, 2}}},
		{Name: "search-suggestions", Says: "Try data.tolls, data.toll-rates", template: "search", data: searchPage{
			Query: "data.tols", Page: native.Page{Suggestions: []string{"data.tolls", "data.toll-rates"}},
		}},
		{Name: "search-limits", Says: "within your limits", template: "search", data: searchPage{MaxPrice: "1", Next: root, Page: native.Page{Agents: []native.Hit{
			{Seller: native.Seller{Name: "tolls"}, Priced: offers[0].Priced}, {Seller: native.Seller{Name: "depths"}, Priced: offers[1].Priced},
		}}}},
		{Name: "people-notices", Says: "Seeking a pilot", template: "moderation", data: notices},
		{Name: "board-long", Says: "Older", template: "board", reader: ann, data: notices},
		{Name: "tasks-long", Says: "Older", template: "tasks", reader: ann, data: tasksPage{Next: pageSize, Tasks: []taskLine{
			{View: taskview.View{Title: "Chart the Sound", CreatedAt: *stamp(hourAgo)}, Stage: "Open", Tone: "busy"},
		}}},
		{Name: "account-new", Says: "Make a passkey", template: "account", reader: signedIn(), data: accountPage{Session: signedIn().Session}},
		{Name: "account-two-passkeys", Says: "No answer", template: "account", reader: ann, data: accountPage{Session: ann.Session, Log: []signedAction{
			{Deed: "Accept a delivery", Task: someTask, Title: "Chart the Sound", Logged: people.Logged{Time: hourAgo, Outcome: people.Outcome{Status: "unknown"}}},
			{Deed: "Cancel a task", Task: someTask, Logged: people.Logged{Time: hourAgo, Outcome: people.Outcome{Status: "refused"}}},
		}}},
	}
}
