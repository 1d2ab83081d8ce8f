package copies

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/internal/work"
)

// Each note goes to the first few peers, in an order that every run shares. A run asks more of them once.
const peersTold, peersAsked = 2, 8

// Run compares with peers until ctx ends. If the store is an old copy, which is complete up to some time,
// recoverRest must do what a restore does for all but the ledger.
func (w *Watch) Run(ctx context.Context, recoverRest func(complete time.Time) error) {
	met, err := w.cfg.Host.EventBus().Subscribe(new(event.EvtPeerIdentificationCompleted))
	if err != nil {
		w.cfg.Log.Error("cannot watch for copies of this node", "error", err)
		return
	}
	// The bus waits for its readers, and a comparison waits for peers.
	newPeer := make(chan struct{}, 1)
	var forwarding sync.WaitGroup
	defer forwarding.Wait()
	defer met.Close()
	forwarding.Go(func() {
		for range met.Out() {
			work.Signal(newPeer)
		}
	})

	next := time.NewTimer(0)
	defer next.Stop()
	signing := w.signing
	for last := time.Now().Add(-interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-newPeer:
			w.conclude(w.compare(ctx, 0), recoverRest)
		case <-signing:
			next.Reset(shortestInterval - time.Since(last))
			signing = nil
		case <-next.C:
			w.conclude(w.compare(ctx, peersTold), recoverRest)
			last, signing = time.Now(), w.signing
			next.Reset(w.pause())
		}
	}
}

// pause is short while signatures wait to hear whether another copy runs.
func (w *Watch) pause() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Now().Before(w.holdUntil) {
		return shortestInterval
	}
	return interval
}

// choose returns the first few peers, and those among some more that this run has not asked.
func (w *Watch) choose(few int) (chosen []peer.ID) {
	bootstrap := w.cfg.Bootstrap()
	peers := w.cfg.Gossip.Neighbours()
	ranks := make(map[peer.ID]int, len(peers))
	for _, id := range peers {
		if !w.keepsNotes(id) {
			ranks[id] += 2
		}
		if !slices.ContainsFunc(bootstrap, func(info peer.AddrInfo) bool { return info.ID == id }) {
			ranks[id]++
		}
	}
	slices.SortFunc(peers, func(a, b peer.ID) int { return cmp.Or(cmp.Compare(ranks[a], ranks[b]), cmp.Compare(a, b)) })
	asked := map[peer.ID]bool{}
	for i, id := range peers[:min(len(peers), peersAsked)] {
		asked[id] = w.asked[id]
		if i < few || !asked[id] {
			chosen = append(chosen, id)
		}
	}
	w.asked = asked
	return chosen
}

// keepsNotes is false of a peer of an earlier release.
func (w *Watch) keepsNotes(id peer.ID) bool {
	supported, _ := w.cfg.Host.Peerstore().FirstSupportedProtocol(id, w.protocol)
	return supported != ""
}

// compare leaves a note with some peers, and reads those that they hold.
func (w *Watch) compare(ctx context.Context, few int) (answered bool) {
	w.mu.Lock()
	outdated := time.Since(w.compared).Abs() >= validFor
	w.mu.Unlock()
	if outdated {
		clear(w.asked)
	}
	peers := w.choose(few)
	if len(peers) == 0 {
		return false
	}
	before := w.told
	sealed := w.nextNote()
	answers, failures := work.Map(peers, func(id peer.ID) ([]sighting, error) { return w.ask(ctx, id, sealed, !w.asked[id]) })
	for i, id := range peers {
		w.asked[id] = failures[i] == nil
		answered = answered || failures[i] == nil
		for _, seen := range answers[i] {
			w.consider(seen, before)
		}
	}
	return answered
}

func (w *Watch) ask(ctx context.Context, id peer.ID, sealed []byte, first bool) (answer []sighting, err error) {
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	keepsNotes := w.keepsNotes(id)
	if keepsNotes {
		answer, err = w.leaveNote(ctx, id, sealed)
	}
	if first || !keepsNotes {
		err = errors.Join(err, w.cfg.Gossip.FetchFrom(ctx, id, w.cfg.Ledger.Self()))
	}
	return answer, err
}

// nextNote has a new stamp if the store has changed, and can be written.
func (w *Watch) nextNote() []byte {
	if w.cfg.Store.Commits() != w.commits {
		if next, err := advance(w.cfg.Store, w.told.Stamp); err == nil {
			w.told, w.commits = next, w.cfg.Store.Commits()
		}
	}
	return w.seal(note{Started: w.started.UnixMilli(), Sent: time.Now().UnixMilli(), Stamp: w.told.Stamp, Place: w.place})
}

// consider reads one note that a peer returned. before is what this run had told until now.
func (w *Watch) consider(seen sighting, before progress) {
	from, n, ok := w.open(seen.Sealed)
	if !ok {
		return
	}
	if from == w.run {
		// The machine was put back to a snapshot that had this process in it.
		if n.Stamp > before.Stamp {
			w.behind, w.known = true, progress{n.Stamp, before.Time}
		}
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	heard := time.Now().Add(-time.Duration(seen.AgoMS) * time.Millisecond)
	// The peer's clock and the copy's must both say that it spoke after this run began.
	if heard.After(w.started) && n.Sent > max(w.started.UnixMilli(), w.other.Sent) && seen.AgoMS >= 0 {
		known := w.other.running()
		w.other = otherCopy{n, seen.Address, heard}
		if !known && w.other.running() {
			w.cfg.Log.Error(w.describeOther())
		}
	}
	// A copy that began while this one ran has signed nothing that this store lacks.
	if n.Started <= w.started.UnixMilli() || heard.Before(w.started) {
		w.noteStamp(n.Stamp, seen.Connected)
	}
}

// noteStamp needs mu.
func (w *Watch) noteStamp(stamp int64, connected bool) {
	if stamp <= w.known.Stamp {
		return
	}
	w.behind, w.known.Stamp = true, stamp
	if connected && w.holdUntil.IsZero() {
		w.holdUntil = time.Now().Add(interval + 2*shortestInterval)
	}
}

// conclude recovers if the store is behind. With an older copy running, that waits until it has stopped.
func (w *Watch) conclude(answered bool, recoverRest func(complete time.Time) error) {
	w.behind = w.behind || w.cfg.Ledger.Outrun()
	w.mu.Lock()
	yields := w.yields()
	w.mu.Unlock()
	if w.behind && !yields {
		w.recover(recoverRest)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if answered && !w.behind {
		w.compared, w.giveUp = time.Now().Round(0), time.Time{}
	}
	w.yielded = yields
	close(w.changed)
	w.changed = make(chan struct{})
}

func (w *Watch) recover(rest func(complete time.Time) error) {
	w.cfg.Log.Warn("peers know a later state of this node, so its folder is an old copy or its disk was rolled back; " +
		"it recovers as after a restore, and each buying token waits for `hanse token resume`")
	err := errors.Join(w.cfg.Ledger.StartEpoch(), rest(w.known.Time))
	if err != nil {
		w.cfg.Log.Error("the recovery failed, and is tried again", "error", err)
		return
	}
	w.behind = false
	// Other peers may hold later notes of the runs that were lost.
	w.known.Stamp = max(w.known.Stamp, time.Now().UnixMilli())
	w.told.Stamp = max(w.told.Stamp, w.known.Stamp)
}
