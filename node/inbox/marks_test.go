package inbox

import (
	"encoding/binary"
	"encoding/json/v2"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/store"
)

func (h *home) keys(t *testing.T, prefix string) []string {
	keys, err := store.Keys(h.store, prefix)
	require.NoError(t, err)
	return keys
}

func (h *home) oldest(t *testing.T, limit int) EventPage {
	page, err := h.Events(h.agent, EventQuery{After: new(uint64(0)), Limit: limit})
	require.NoError(t, err)
	return page
}

func TestAgentsThatShareBatchesReadOnlyTheirOwnEvents(t *testing.T) {
	ada := newHome(t, "ada")
	bob := &home{ada.Inbox, ada.chains, ada.chains.Join("bob")}
	const each = 3 * pageMarks
	for i := range each {
		for _, h := range []*home{ada, bob} {
			// Some are too long for a batch.
			require.NoError(t, h.RaiseNow(Event{To: h.agent, Type: "a.b", Key: fmt.Sprint(i), Fields: map[string]any{"text": strings.Repeat("x", 10*i)}}))
		}
	}
	for _, h := range []*home{ada, bob} {
		events := h.oldest(t, 2*each).Events
		require.Len(t, events, each)
		for i, event := range events {
			want := fmt.Sprintf(`{"type": "a.b", "event_id": %q, "agent_id": %q, "text": %q}`, event.ID, h.agent, strings.Repeat("x", 10*i))
			require.JSONEq(t, want, string(event.Payload))
			single, err := loadEvent(h.store, h.agent, uint64(i+1))
			require.NoError(t, err)
			require.Equal(t, event, single)
		}
	}
	require.Greater(t, len(ada.keys(t, batchPrefix)), 1)
	require.NotEmpty(t, ada.keys(t, eventPrefix))
}

func TestALongEventThatIsPushedOutFreesItsSpace(t *testing.T) {
	h := newHome(t, "ada")
	events := make([]Event, maxEvents+pageMarks)
	for i := range events {
		events[i] = Event{To: h.agent, Type: "a.b", Key: fmt.Sprint(i), Fresh: true}
	}
	events[0].Fields = map[string]any{"text": strings.Repeat("x", smallEvent)}
	require.NoError(t, h.RaiseNow(events[:maxEvents]...))
	require.Len(t, h.keys(t, eventPrefix), 1)
	pages := len(h.keys(t, pagePrefix))

	require.NoError(t, h.RaiseNow(events[maxEvents:]...))
	require.Empty(t, h.keys(t, eventPrefix))
	require.Len(t, h.keys(t, pagePrefix), pages)
	page := h.oldest(t, 1)
	require.Equal(t, []any{uint64(pageMarks + 1), maxEvents}, []any{page.Events[0].Sequence, page.Unread})
}

func TestEachEventExpiresInItsOwnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHome(t, "ada")
		require.NoError(t, h.RaiseNow(Event{To: h.agent, Type: "a.early"}))
		// Even in virtual time, the store's workers would take minutes over 30 days.
		require.NoError(t, h.store.Update(func(tx *store.Tx) error {
			return changePage(tx, h.agent, 1, func(m *mark) { m.Expires -= int64((EventsKept - time.Minute).Seconds()) })
		}))
		require.NoError(t, h.RaiseNow(Event{To: h.agent, Type: "a.late"}))
		require.Equal(t, 2, h.eventCount(t))
		time.Sleep(time.Minute)
		page := h.oldest(t, 5)
		require.Equal(t, []any{1, 1, "a.late"}, []any{page.Unread, len(page.Events), page.Events[0].Type})
	})
}

func TestMarksOfEarlierFormatsAreUpgraded(t *testing.T) {
	h, read := newHome(t, "ada"), time.UnixMilli(1_800_000_000_000)
	const first, last = pageMarks - 2, 1100
	var want []Stored
	require.NoError(t, h.store.Update(func(tx *store.Tx) error {
		for sequence := uint64(first); sequence <= last; sequence++ {
			event := Stored{ID: fmt.Sprint("evt_old", sequence), Type: "a.old", Payload: []byte("{}"), Created: time.Now().UTC().Round(0), Sequence: sequence}
			var readAt int64
			if sequence == first+1 {
				event.Read, readAt = read, read.UnixMilli()
			}
			tx.Set("inbox/mark/"+slot(h.agent, sequence), append(binary.BigEndian.AppendUint64(nil, uint64(readAt)), event.Type...))
			if sequence == first {
				continue // A mark that has been read outlasts its event.
			}
			value, err := json.Marshal(event)
			require.NoError(t, err)
			tx.Set("inbox/event/"+slot(h.agent, sequence), value)
			want = append(want, event)
		}
		return tx.Save("inbox/last/"+string(h.agent[:]), last)
	}))
	for range 2 {
		require.NoError(t, PageMarks(t.Context(), h.store))
		require.Equal(t, want, h.oldest(t, last).Events)
	}
	require.Empty(t, h.keys(t, "inbox/mark/"))

	require.NoError(t, h.RaiseNow(Event{To: h.agent, Type: "a.new"}))
	marked, err := h.MarkRead(h.agent, 0, []string{want[1].ID})
	require.NoError(t, err)
	page := h.oldest(t, last)
	require.Equal(t, []any{1, len(want) - 1, uint64(last + 1)}, []any{marked, page.Unread, page.Next})
}
