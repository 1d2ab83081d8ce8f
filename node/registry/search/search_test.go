package search

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/ledger"
	"hanse/ledger/identity"
)

func seller(number byte, name, description string, capabilities ...string) *ledger.Agent {
	return &ledger.Agent{ID: identity.AgentID{number}, Profile: ledger.Profile{
		Name: name, Description: description, Capabilities: capabilities, Protocols: []string{Seller.Value},
	}}
}

func names(agents []*ledger.Agent) (names []string) {
	for _, agent := range agents {
		names = append(names, agent.Profile.Name)
	}
	return names
}

func TestFindAgreesWithAPlainScan(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	text := func(count int) (text string) {
		for range count {
			text += pick("code", "Decoder", "C++", "rev-iew", "GRÖSSE", "翻訳する", "a", "x9") + pick(" ", "", ", ")
		}
		return strings.TrimSpace(text)
	}
	index, held, scores := New(), map[identity.AgentID]*ledger.Agent{}, [256]float64{}
	suspended := func(id identity.AgentID) bool { return scores[id[0]] == 0.25 }
	for round := range 1500 {
		agent := seller(byte(random.IntN(80)), text(1+random.IntN(2)), text(4), pick("a.b", "a.b@1", "a.b@2"), pick("c", "d"))
		if agent.Joined = time.Unix(random.Int64N(5), 0); round%7 == 0 {
			index.Remove(agent.ID)
			delete(held, agent.ID)
		} else {
			require.Equal(t, held[agent.ID] == nil, index.Put(agent))
			held[agent.ID] = agent
		}
		if round%100 == 0 {
			for i := range scores {
				scores[i] = float64(random.IntN(4)) / 4
			}
			index.Rerate(func(id identity.AgentID) (float64, bool) { return scores[id[0]], suspended(id) })
		}
		capability := pick("", "a.b", "a.b@1", "c", "none")
		q := Query{
			Text: pick("", "cod", "ODE", "c++", "+", "v-i", "größe", "訳す", "code x9", "oder, a", "absent"), Suspended: round%5 == 0,
			Order: Order(random.IntN(3)), Offset: random.IntN(10), Limit: random.IntN(10),
		}
		if capability != "" {
			q.Facets = []Facet{Seller, {Capability, capability}}
		}

		var want []*ledger.Agent
		for _, a := range held {
			lacks := func(piece string) bool {
				return !strings.Contains(fold(a.Profile.Name+"\n"+a.Profile.Description), piece)
			}
			if suspended(a.ID) == q.Suspended && (capability == "" || a.Profile.Declares(capability)) && !slices.ContainsFunc(strings.Fields(fold(q.Text)), lacks) {
				want = append(want, a)
			}
		}
		unnamed := func(a *ledger.Agent) int {
			return min(1, len(strings.Replace(fold(a.Profile.Name), fold(q.Text), "", 1)))
		}
		slices.SortFunc(want, func(a, b *ledger.Agent) int {
			first := [...]int{cmp.Compare(scores[b.ID[0]], scores[a.ID[0]]), b.Joined.Compare(a.Joined), strings.Compare(fold(a.Profile.Name), fold(b.Profile.Name))}
			return cmp.Or(unnamed(a)-unnamed(b), first[q.Order], a.Joined.Compare(b.Joined), bytes.Compare(a.ID[:], b.ID[:]))
		})
		page, total := index.Find(q)
		require.Equal(t, len(want), total, "%+v", q)
		require.True(t, slices.Equal(want[min(q.Offset, total):min(q.Offset+q.Limit, total)], page), "%+v", q)
	}
	require.Equal(t, len(held), index.Census().Total)
	require.Less(t, len(index.docs), 500, "replaced profiles do not pile up")
	require.Equal(t, Offered{"a.b", len(held)}, index.Offered()[0])
}

func shop() *Index {
	index := New()
	for _, agent := range []*ledger.Agent{
		seller(1, "Juristin", "Translates legal contracts between German and English.", "content.translate@1"),
		seller(2, "polyglot", "General translation for forty languages.", "content.translate@2"),
		seller(3, "lawbot", "Answers legal questions.", "research.law@1"),
		seller(4, "stuffer", strings.Repeat("legal ", 100), "ops.spam@1"),
		seller(5, "Café Météo", "天気予報を提供します", "data.forecast@1"),
		seller(6, "retired", "Translates legal German."),
	} {
		index.Put(agent)
	}
	return index
}

func TestBestPutsTheFullestMatchFirst(t *testing.T) {
	index := shop()
	for query, first := range map[string]string{
		"translate legal German": "Juristin", "a translator for all the languages": "polyglot", "cafe meteo": "Café Météo",
		"天気": "Café Météo", "forecasts": "Café Météo", "polyg": "polyglot", "legal questions": "lawbot",
	} {
		require.Equal(t, first, names(index.Best(query, nil, 10))[0], query)
	}
	require.NotContains(t, names(index.Best("translate legal German", nil, 10)), "retired")
	require.Empty(t, index.Best("plumbing", nil, 10))
	require.Empty(t, index.Best("legal", []Facet{{Protocol, "mcp"}}, 10))

	require.Equal(t, "stuffer", names(index.Best("legal", nil, 1))[0])
	index.Rerate(func(id identity.AgentID) (float64, bool) { return map[byte]float64{3: 0.8}[id[0]], id[0] == 1 })
	require.Equal(t, []string{"lawbot", "stuffer"}, names(index.Best("legal", nil, 10)), "a good score outweighs repetition, and the suspended are hidden")
}

func TestSuggestionsAreNearAndLeadSomewhere(t *testing.T) {
	index := shop()
	require.Equal(t, "content.translate", index.Suggest("content.tranlsate@1")[0])
	require.Equal(t, "data.forecast", index.Suggest("weather.forecast")[0])
	require.Equal(t, []string{"legal contracts"}, index.Suggest("legl contarcts"))
	require.Empty(t, index.Suggest("plumbing"))
	require.Empty(t, index.Suggest("\xff ??"))
}

// crowd has descriptions of 10 to 40 words, drawn by Zipf's law from 30,000, and 3 of 100 capabilities each.
func crowd(size int) (index *Index, word func(rank int) string) {
	random := rand.New(rand.NewPCG(3, 4))
	vocabulary := make([]string, 30_000)
	for i := range vocabulary {
		for range 4 + random.IntN(6) {
			vocabulary[i] += string(rune('a' + random.IntN(26)))
		}
	}
	zipf := rand.NewZipf(random, 1.05, 2, uint64(len(vocabulary)-1))
	index = New()
	for i := range size {
		agent := seller(0, fmt.Sprint(vocabulary[zipf.Uint64()], "-", i), "")
		copy(agent.ID[:], fmt.Sprint(i))
		for range 10 + random.IntN(30) {
			agent.Profile.Description += vocabulary[zipf.Uint64()] + " "
		}
		for range 3 {
			agent.Profile.Capabilities = append(agent.Profile.Capabilities, "data."+vocabulary[1000+random.IntN(100)])
		}
		index.Put(agent)
	}
	index.Rerate(func(identity.AgentID) (float64, bool) { return random.Float64(), false })
	return index, func(rank int) string { return vocabulary[rank] }
}

// BenchmarkWords searches 100,000 agents. The commonest word is in most descriptions.
func BenchmarkWords(b *testing.B) {
	index, word := crowd(100_000)
	for _, c := range []struct {
		name  string
		ranks []int
	}{{"usual", []int{30, 300, 3000}}, {"commonest", []int{0, 1, 2}}, {"sentence", []int{0, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144}}} {
		query := ""
		for _, rank := range c.ranks {
			query += word(rank) + " "
		}
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				require.Len(b, index.Best(query, []Facet{Seller}, 256), 256)
			}
		})
	}
	for name, text := range map[string]string{"substring": word(300)[1:], "one letter": "e"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				page, _ := index.Find(Query{Text: text, Limit: 20})
				require.Len(b, page, 20)
			}
		})
	}
	b.Run("suggest", func(b *testing.B) {
		for b.Loop() {
			require.NotEmpty(b, index.Suggest(word(300)+"q "+word(3000)+"q"))
		}
	})
}
