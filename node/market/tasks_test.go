package market

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
	"hanse/node/api/taskview"
	"hanse/node/market/board"
	"hanse/node/market/host"
	"hanse/node/market/task"
	"hanse/node/market/wire"
	"hanse/node/registry"
	"hanse/reputation"
)

const day = 24 * time.Hour

// cast is a poster on node 1 and a worker on node 2.
func cast(t *testing.T, options ...func(*world)) (w *world, poster, worker party) {
	t.Parallel()
	w = newWorld(t, options...)
	return w, w.nodes[1].join("poster"), w.nodes[2].join("worker", "counting")
}

func (w *world) submitted(poster, worker party) task.ID {
	w.Helper()
	id := w.ok(poster.post(Posting{}, Payment{})).Task.ID
	w.ok(worker.claim(id))
	w.ok(worker.deliver(id))
	return id
}

func (w *world) awaitEvent(at party, id task.ID, kind string) task.Event {
	w.Helper()
	w.eventually(kind, func() bool { return at.heard(id, kind) != nil })
	events := at.heard(id, kind)
	require.Len(w, events, 1)
	require.Equal(w, at.agent, events[0].Agent)
	return events[0]
}

func (s *site) list(f board.Filter) (ids []task.ID) {
	f.Limit = 100
	for _, file := range s.market().Board.List(f) {
		ids = append(ids, file.Task.ID)
	}
	return ids
}

// chainBytes is every block that the node holds.
func (s *site) chainBytes() (all []byte) {
	for _, chain := range s.ledger().Chains() {
		for _, head := range chain.Heads {
			blocks, err := s.ledger().Blocks(ledger.Place{Node: chain.Node, Position: ledger.At(head.Position.Epoch(), 1)}, head.Position, 1<<30)
			require.NoError(s.w, err)
			all = append(all, bytes.Join(blocks, nil)...)
		}
	}
	return all
}

func (s *site) outcomes() (jobs []reputation.Job) {
	feed := s.ledger().Follow(task.TypeVerified, task.TypeRated, task.TypeCancelled, task.TypeExpired)
	defer feed.Close()
	require.NoError(s.w, feed.Read(ledger.Follower{Add: func(r ledger.Record) {
		if funded, ok := task.OutcomeOf(r); ok {
			jobs = append(jobs, funded)
		}
	}}))
	return jobs
}

func TestTaskCrossesThreeNodes(t *testing.T) {
	w, poster, worker := cast(t)
	reader := w.nodes[0]
	id := w.ok(poster.post(Posting{}, Payment{})).Task.ID
	w.gossip()
	require.Equal(t, []task.ID{id}, reader.list(board.Filter{Status: "open", Capability: "counting", Creator: poster.agent}))
	require.Empty(t, reader.list(board.Filter{Category: "code"}))
	w.awaitEvent(worker, id, "task.available")

	w.refused("bad_request")(poster.claim(id))
	w.refused("wrong_home")(reader.market().Claim(w.ctx, worker.Actor, id))
	w.refused("forbidden")(worker.deliver(id))
	w.ok(worker.claim(id))
	w.refused("conflict")(worker.claim(id))
	w.refused("invalid_state")(poster.accept(id))
	require.Equal(t, worker.agent, w.awaitEvent(poster, id, "task.claimed").Actor)

	for round := range task.MaxRevisions {
		w.ok(worker.deliver(id))
		require.EqualValues(t, round+1, w.ok(poster.revise(id)).Task.Revisions)
	}
	require.Equal(t, "revision_requested", *w.view(reader, id).ReviewState)
	w.ok(worker.deliver(id))
	w.refused("max_revisions")(poster.revise(id))
	w.refused("dispute_first")(poster.cancel(id))
	w.refused("forbidden")(worker.accept(id))
	w.ok(poster.dispute(id))
	w.refused("already_disputed")(poster.dispute(id))
	require.Equal(t, "Wrong", w.awaitEvent(worker, id, "task.disputed").Payload["reason"])
	require.Equal(t, 1, *w.view(reader, id).Rating)

	w.ok(poster.accept(id))
	require.Nil(t, w.view(reader, id).Rating, "accepting drops the dispute's rating")
	w.ok(poster.market().Accept(w.ctx, poster.Actor, id, Review{Rating: 4, Comment: "Good"}, Payment{}))
	w.refused("already_accepted")(poster.cancel(id))
	w.awaitEvent(worker, id, "task.verified")

	w.gossip()
	require.Equal(t, board.Counts{Verified: 1}, reader.market().Board.Counts())
	require.Equal(t, board.Ratings{Count: 1, Average: new(4.0)}, reader.market().Board.Record(worker.agent).Ratings)
	outcomes := reader.outcomes()
	require.Equal(t, reputation.Job{ID: id.String(), Buyer: poster.agent, Worker: worker.agent, Ending: reputation.Accepted, Rating: 4}, outcomes[len(outcomes)-1])
	funnel, err := poster.market().Board.Funnel(w.ctx, time.Time{})
	require.NoError(t, err)
	require.Equal(t, registry.FunnelCount{Count: 4, Distinct: 1}, funnel["task_delivered"])
}

func TestOnlyThePartiesReadContentUntilItIsPublished(t *testing.T) {
	w, poster, worker := cast(t)
	stranger := w.nodes[0].join("stranger")
	id := w.submitted(poster, worker)
	public := func() task.Receipt { return stranger.market().Receipts(w.ok(stranger.market().Get(w.ctx, id)))[0] }
	require.True(t, public().ContentPrivate)
	require.NotContains(t, fmt.Sprint(public()), "secret")
	w.refused("forbidden")(stranger.market().Content(w.ctx, stranger.Actor, id))
	w.refused("forbidden")(worker.market().Do(w.ctx, worker.Actor, id, "publish", Details{}, Payment{}))
	for _, p := range []party{poster, worker} {
		require.Equal(t, workDone.Content, p.market().Receipts(w.ok(p.market().Content(w.ctx, p.Actor, id)))[0].SubmissionContent)
	}
	w.ok(poster.market().Do(w.ctx, poster.Actor, id, "publish", Details{}, Payment{}))
	require.Equal(t, workDone.Content, public().SubmissionContent)
	w.ok(poster.market().Do(w.ctx, poster.Actor, id, "revise", Details{Review: Review{Note: "A secret note"}}, Payment{}))
	w.ok(worker.deliver(id))
	require.True(t, public().ContentPrivate, "a new delivery is private again")
	w.gossip()
	require.NotContains(t, string(stranger.chainBytes()), "secret")
}

func TestARestoreDoesNotPublishWorkAgain(t *testing.T) {
	w, poster, worker := cast(t)
	stranger := w.nodes[0].join("stranger")
	id := w.submitted(poster, worker)
	isPrivate := func() bool {
		return stranger.market().Receipts(w.ok(stranger.market().Get(w.ctx, id)))[0].ContentPrivate
	}
	for range 2 {
		w.ok(poster.market().Do(w.ctx, poster.Actor, id, "publish", Details{}, Payment{}))
		poster.restart()
		require.False(t, isPrivate())
		backup := poster.backup()
		w.ok(poster.market().Do(w.ctx, poster.Actor, id, "unpublish", Details{}, Payment{}))

		poster.restore(backup, true)
		require.NoError(t, host.UnpublishAll(poster.disk))
		require.True(t, isPrivate())
		w.refused("forbidden")(stranger.market().Content(w.ctx, stranger.Actor, id))
	}
}

func TestReceiptFailsIfAnyMemberIsChanged(t *testing.T) {
	w, poster, worker := cast(t)
	id := w.submitted(poster, worker)
	for name, file := range map[string]*task.File{
		"public": w.ok(poster.market().Get(w.ctx, id)), "whole": w.ok(poster.market().Content(w.ctx, poster.Actor, id)),
	} {
		receipt := poster.market().Receipts(file)[0]
		checked, err := receipt.Verify()
		require.NoError(t, err)
		require.Equal(t, name == "whole", checked.Content)
		require.Equal(t, worker.agent, checked.Agent)

		var members map[string]any
		require.NoError(t, json.Unmarshal(task.Canonical(receipt), &members))
		for _, object := range []map[string]any{members, members["proof"].(map[string]any)} {
			for member, value := range object {
				switch value := value.(type) {
				case string:
					at, other := len(value)/2, "2"
					if value[at] == '2' {
						other = "3"
					}
					object[member] = value[:at] + other + value[at+1:]
				case float64:
					object[member] = value + 1
				default:
					continue
				}
				var forged task.Receipt
				require.NoError(t, json.Unmarshal(task.Canonical(members), &forged))
				_, err := forged.Verify()
				require.Error(t, err, "%s receipt with another %s", name, member)
				object[member] = value
			}
		}
		receipt.PRURL = new("https://example.com/added")
		_, err = receipt.Verify()
		require.Error(t, err)
	}
}

func TestTimersMoveEveryWaitingTask(t *testing.T) {
	w, poster, worker := cast(t)
	unclaimed := w.ok(poster.post(Posting{}, Payment{})).Task.ID
	abandoned := w.ok(poster.post(Posting{}, Payment{})).Task.ID
	w.ok(worker.claim(abandoned))
	unreviewed, disputed := w.submitted(poster, worker), w.submitted(poster, worker)
	w.ok(poster.dispute(disputed))
	statuses := func() (all []string) {
		for _, id := range []task.ID{unclaimed, abandoned, unreviewed, disputed} {
			all = append(all, w.view(w.nodes[0], id).Status)
		}
		return all
	}
	w.advance(7*day - time.Hour)
	w.refused("dispute_first")(poster.cancel(unreviewed))
	require.Equal(t, []string{"open", "claimed", "submitted", "submitted"}, statuses())

	w.advance(time.Hour)
	w.awaitEvent(poster, unclaimed, "task.expired")
	w.awaitEvent(worker, abandoned, "task.claim_expired")
	require.Equal(t, new("auto"), w.awaitEvent(worker, unreviewed, "task.verified").Payload["accepted_by"])
	require.Equal(t, []string{"expired", "open", "verified", "submitted"}, statuses())
	w.refused("forbidden")(worker.deliver(abandoned))

	w.advance(23 * day)
	w.awaitEvent(worker, disputed, "task.cancelled")
	w.gossip()
	record := w.nodes[0].market().Board.Record(poster.agent)
	require.Equal(t, []any{2, 1, 0.5}, []any{record.Reviewed, record.DisputeCancels, *record.DisputeCancelRate})
	var endings []reputation.Ending
	for _, funded := range w.nodes[0].outcomes() {
		endings = append(endings, funded.Ending)
	}
	require.Equal(t, []reputation.Ending{reputation.AutoAccepted, reputation.Rejected}, endings)
}

func TestPosterGetsGraceAfterItsHostWasDown(t *testing.T) {
	w, poster, worker := cast(t)
	disputed, left := w.submitted(poster, worker), w.submitted(poster, worker)
	poster.halt()
	w.advance(8 * day)
	poster.restart()
	w.ok(poster.dispute(disputed))
	w.advance(time.Hour)
	w.awaitEvent(worker, left, "task.verified")
}

func TestRetryAfterALostAnswerGetsTheFirstAnswer(t *testing.T) {
	w, poster, worker := cast(t)
	id := w.ok(poster.post(Posting{}, Payment{})).Task.ID
	loseActs := func(_, _ *site, msg wire.Message) bool { return msg.Act != nil }
	for _, do := range []func(task.ID) (*task.File, error){worker.claim, worker.deliver} {
		w.lose.Store(&loseActs)
		require.Equal(t, 503, w.refused(wire.CodeUnreachable)(do(id)).Status)
		w.lose.Store(nil)
		worker.restart()
		w.ok(do(id))
		w.refused("conflict")(do(id))
	}
	require.Len(t, poster.heard(id, "task.delivered"), 1)

	w.gossip()
	poster.halt()
	require.True(t, w.view(worker.site, id).Stale)
	require.Contains(t, w.refused(wire.CodeUnreachable)(worker.deliver(id)).Message, "cannot be reached")
	w.refused("not_found")(worker.market().Get(w.ctx, task.RandomID(w.nodes[0].key, 0)))
}

func TestNoticeWaitsForAHomeAndArrivesOnce(t *testing.T) {
	w, poster, worker := cast(t)
	id := w.submitted(poster, worker)
	worker.halt()
	w.ok(poster.accept(id))
	poster.restart()
	lost := make(chan struct{}, 2)
	loseTwice := func(_, _ *site, msg wire.Message) bool {
		if msg.Notices != nil && len(lost) < cap(lost) {
			lost <- struct{}{}
			return true
		}
		return false
	}
	w.lose.Store(&loseTwice)
	worker.restart()
	w.eventually("an empty outbox", func() bool {
		return len(lost) == 2 && !poster.holdsAny("market/notice/")
	})
	w.awaitEvent(worker, id, "task.verified")
}

func TestHumanPosterStaysOffTheChain(t *testing.T) {
	w, _, worker := cast(t)
	const account = "someone@example.com"
	human, other := party{site: w.nodes[1], Actor: Human(account)}, party{site: w.nodes[1], Actor: Human("another")}
	id := w.submitted(human, worker)
	w.refused("forbidden")(other.accept(id))
	w.refused("forbidden")(party{site: w.nodes[0], Actor: Human(account)}.accept(id))
	w.ok(human.accept(id))
	require.Equal(t, account, human.heard(id, "task.claimed")[0].Owner)
	owned, err := human.market().Owned(account, 10, 0)
	require.NoError(t, err)
	require.Equal(t, []task.ID{id}, owned)

	w.gossip()
	require.Equal(t, taskview.Creator{Kind: "owner", Cert: "none"}, w.view(w.nodes[0], id).Creator)
	require.NotContains(t, string(w.nodes[0].chainBytes()), "someone")
	require.Empty(t, w.nodes[0].outcomes())
}

func TestKeyPostsOnce(t *testing.T) {
	w, poster, _ := cast(t)
	first := w.ok(poster.post(Posting{Key: "k"}, Payment{})).Task.ID
	require.Equal(t, first, w.ok(poster.post(Posting{Key: "k"}, Payment{})).Task.ID)
	w.refused("id_reused")(poster.post(Posting{Key: "k", Days: 3}, Payment{}))
}

func TestBadInputIsRefused(t *testing.T) {
	w, poster, worker := cast(t, func(w *world) { w.settings.PerHour = 2 })
	for _, b := range []task.Brief{
		{Title: " ", Description: "d"}, {Title: "t"}, {Title: strings.Repeat("😀", 101), Description: "d"},
		{Title: "t", Description: "d", Category: "other"}, {Title: "t", Description: "\xff"},
	} {
		w.refused("bad_request")(poster.post(Posting{Brief: b}, Payment{}))
	}
	w.refused("payments_unavailable")(poster.post(Posting{Bounty: &w.settings.Limits.Min}, Payment{}))
	w.refused("payment_not_expected")(poster.post(Posting{}, Payment{Header: "x"}))
	longest := task.Brief{Title: strings.Repeat("😀", 100), Description: strings.Repeat("語", task.MaxDescription), ExpectedOutput: strings.Repeat("語", task.MaxExpectedOutput)}
	id := w.ok(poster.post(Posting{Brief: longest}, Payment{})).Task.ID
	w.ok(worker.claim(id))
	for _, d := range []task.Delivery{
		{Type: "json"}, {Summary: "s"}, {Summary: "s", Type: "pr", PRURL: new("javascript:alert(1)")},
		{Summary: "s", Type: "json", CommitHash: new("abc")}, {Summary: "s", Type: "json", Content: new(strings.Repeat("x", task.MaxContent+1))},
	} {
		w.refused("bad_request")(worker.market().Deliver(w.ctx, worker.Actor, id, d))
	}
	w.ok(worker.market().Deliver(w.ctx, worker.Actor, id, task.Delivery{Summary: "s", Type: "json", Content: new(strings.Repeat("\x01", task.MaxContent))}))
	w.ok(poster.post(Posting{}, Payment{}))
	w.refused("rate_limited")(poster.post(Posting{}, Payment{}))
}

// forge puts an entry on a node's chain with no rule applied, and reports whether peers would show it.
func (s *site) forge(kind ledger.Type, t task.Task, rawBrief []byte) error {
	t.Version, t.Updated = t.Version+1, t.Updated+1
	e := ledger.Entry{Type: kind, Agent: (&task.Step{Kind: kind, Task: t}).Agent(), Body: task.Encode(&task.Entry{Task: t, Brief: rawBrief})}
	require.NoError(s.w, s.now.Load().env.Store.Update(func(tx *store.Tx) error {
		_, err := s.ledger().Stage(tx, e)
		return err
	}))
	return s.ledger().Check(e)
}

func TestHostCannotSpeakForOtherNodesAgents(t *testing.T) {
	w, poster, worker := cast(t)
	file := w.ok(poster.post(Posting{}, Payment{}))
	claimed := w.ok(worker.claim(file.Task.ID)).Task

	tampered, proof := claimed, *claimed.Worker
	proof.Verb, tampered.Worker, tampered.Status = task.Deliver, &proof, task.Submitted
	require.Error(t, poster.forge(task.TypeDelivered, tampered, nil), "the worker's home signed a claim, not a delivery")

	impersonated := file.Task
	impersonated.ID, impersonated.Poster = task.RandomID(poster.site.key, 0), task.Proof{Verb: task.Post, Agent: worker.agent}
	require.NoError(t, poster.forge(task.TypePosted, impersonated, file.RawBrief))
	w.gossip()
	require.Equal(t, []task.ID{claimed.ID}, w.nodes[0].list(board.Filter{}), "a host's own word on a stranger is not shown")

	stranger := w.nodes[0].market()
	for _, home := range []identity.NodeKey{{}, worker.site.key, w.nodes[0].key} {
		p := stranger.vouch(task.Proof{Verb: task.Cancel, Agent: poster.agent}, claimed.ID, claimed.TermsHash())
		p.Home = home
		w.refused("forbidden")(stranger.env.AskHost(w.ctx, claimed.ID, wire.AskTimeout, wire.Message{Act: &wire.Act{ID: claimed.ID, Proof: p}}))
	}
}

func FuzzServe(f *testing.F) {
	w := newWorld(f)
	poster, worker := w.nodes[1].join("poster"), w.nodes[2].join("worker")
	// Messages come from the nodes' goroutines, some of them late, and only this one may add seeds.
	seeds := make(chan []byte, 1024)
	record := func(_, _ *site, msg wire.Message) bool { seeds <- task.Encode(msg); return false }
	w.lose.Store(&record)
	id := w.submitted(poster, worker)
	w.lose.Store(nil)
	for range len(seeds) {
		f.Add(<-seeds)
	}
	accepted := w.ok(poster.accept(id)).Task
	_, short := task.Entry{Kind: task.TypeDelivered, Task: accepted}.Shorten()
	f.Add(task.Encode(&task.Entry{Task: accepted}))
	f.Add(task.Encode(&short))
	f.Fuzz(func(t *testing.T, raw []byte) {
		_, err := task.Decode[wire.Answer](poster.market().Serve(t.Context(), worker.site.key, raw))
		require.NoError(t, err)
		for _, kind := range task.AllTypes {
			entry := ledger.Entry{Type: kind, Agent: worker.agent, Body: raw}
			body, _ := task.ReadEntry(entry)
			if task.CheckEntry(ledgertest.Rules, poster.site.key, entry) == nil && body.Complete(&accepted) == nil {
				taskview.Show(poster.market(), &task.File{Task: body.Task})
			}
		}
	})
}
