package console

import (
	"context"
	"encoding/json/jsontext"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/trust"
	"hanse/reputation"
)

func TestAFormGivesTheInputThatItsSchemaDescribes(t *testing.T) {
	fields := fieldsOf(jsontext.Value(`{"type": "object", "required": ["text"], "properties": {
		"text": {"type": "string"}, "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": null}, "a:b": {"type": ["integer", "null"], "default": 3},
		"rate": {"type": "number"}, "mode": {"enum": ["fast", 2]}, "on": {"type": "boolean"}, "tags": {"type": "array", "items": {"type": "string"}}, "more": true}}`))
	require.Equal(t, "3", fields[2].Value)
	filled := form{"agent": "ag_x"}
	for i, typed := range []string{" x", "", " 12345678901234567890 ", ".5", `"fast"`, "false", "a b\r\nc\n", `{"x": [1]}`} {
		filled[fields[i].Name] = typed
	}
	input, err := inputOf(filled)
	require.NoError(t, err)
	require.Equal(t, `{"a:b":12345678901234567890,"mode":"fast","more":{"x":[1]},"on":false,"rate":0.5,"tags":["a b","c"],"text":" x"}`, string(input))

	filled[fields[3].Name] = "1,5"
	_, err = inputOf(filled)
	require.ErrorContains(t, err, "rate: write a number")
	filled[wholeInput] = " [1, 2] "
	input, err = inputOf(filled)
	require.NoError(t, err)
	require.Equal(t, "[1,2]", string(input))
	require.Empty(t, fieldsOf(jsontext.Value(`{"type": "array"}`)))
	require.Empty(t, fieldsOf(nil))
}

func TestATallyMatchesASumOfEverything(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		now := time.Date(2027, 3, 1, 0, 0, 0, 0, time.UTC)
		var all []movement
		counted := tally{read: func(_ context.Context, since time.Time) ([]movement, error) {
			return slices.DeleteFunc(slices.Clone(all), func(m movement) bool { return m.At.Before(since) }), nil
		}}
		for range 40 {
			now = now.Add(rapid.SampledFrom([]time.Duration{time.Second, time.Minute, day, 30 * day}).Draw(t, "wait"))
			all = append(all, movement{At: now.Add(-writeLag / 2), Taken: 9, Amount: money.Amount(rapid.IntRange(0, 9).Draw(t, "amount")), Open: rapid.Bool().Draw(t, "open")})
			if m := &all[rapid.IntRange(0, len(all)-1).Draw(t, "settles")]; m.Open {
				m.Amount, m.Open = 5, false
			}
			naive := totals{}
			for _, m := range all {
				naive.add(m)
			}
			sums, err := counted.days(t.Context(), now)
			require.NoError(t, err)
			require.Equal(t, newChart("", naive, now, longestPeriod), newChart("", sums, now, longestPeriod))
		}
	})
}

func TestTheTrustPictureKeepsItsBoxesApart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := trust.Why{}
		w.Agent = identity.AgentID{1}
		through := [][]identity.AgentID{nil}
		for i := 1; i < 12; i++ {
			var path []identity.AgentID
			if parent := rapid.IntRange(-1, i-1).Draw(t, "parent"); parent >= 0 {
				path = append(slices.Clone(through[parent]), identity.AgentID{byte(parent)})
			}
			through = append(through, path)
		}
		for _, i := range rapid.SliceOfDistinct(rapid.IntRange(0, 11), rapid.ID).Draw(t, "authors") {
			hearing := rapid.SampledFrom([]reputation.Hearing{reputation.Counted, reputation.NoPath}).Draw(t, "hearing")
			w.Reports = append(w.Reports, reputation.Testimonial{Word: reputation.Word{Author: identity.AgentID{byte(i)}}, Hearing: hearing, Through: through[i]})
		}
		p, taken := drawTrust(w, "target"), map[[2]int]bool{}
		for _, b := range p.Boxes {
			require.False(t, taken[[2]int{b.X, b.Y}])
			require.True(t, b.X >= margin && b.X+boxWidth <= p.Width && b.Y+boxHeight <= p.Height)
			taken[[2]int{b.X, b.Y}] = true
		}
	})
}

func TestEveryFormThatDeletesAsksFirst(t *testing.T) {
	files, err := fs.Glob(pageFiles, "pages/*.html")
	require.NoError(t, err)
	forms, deletes := regexp.MustCompile(`(?s)<form.*?</form>`), regexp.MustCompile(`<button[^>]*>(Delete|Remove)`)
	found := 0
	for _, file := range files {
		html, err := fs.ReadFile(pageFiles, file)
		require.NoError(t, err)
		for _, form := range forms.FindAllString(string(html), -1) {
			if deletes.MatchString(form) {
				require.Contains(t, form, "data-confirm=", file)
				found++
			}
		}
	}
	require.NotZero(t, found)
}

func TestDeepJSONIsNotIndented(t *testing.T) {
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	require.Equal(t, deep, pretty(deep))
	require.Equal(t, "{\n  \"n\": 12345678901234567890\n}", pretty(`{"n":12345678901234567890}`))
	require.Equal(t, "plain words", pretty("plain words"))
}
