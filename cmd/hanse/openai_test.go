package main

import (
	"bufio"
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/modeltest"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/call/inference"
	"hanse/node/config"
)

// At these prices a token costs 2, 1 and 10 atomic units.
var tokenPrices = []string{"--price-in", "2", "--price-cached", "1", "--price-out", "10"}

func costOfTokens(u inference.Usage) money.Amount {
	return money.Amount(2*(u.Prompt-u.Input.Cached) + u.Input.Cached + 10*u.Completion)
}

const (
	promptCost = 2*(modeltest.PromptTokens-modeltest.CachedTokens) + modeltest.CachedTokens
	usualCost  = promptCost + 10*modeltest.Words
	question   = "What is a secret escrow?"
)

// modelMarket is a buyer, and nodes that each sell one stand-in server's models.
type modelMarket struct {
	t       testing.TB
	buyer   *devnet.Node
	sellers []*devnet.Node
	servers []*modeltest.Server
	agents  []string
	key     string
}

func startModelMarket(t testing.TB, sellers int) *modelMarket {
	// A killed seller falls silent on QUIC and hangs up on TCP, for which callers get different errors.
	quicOnly := func(_ int, c *config.Config) {
		c.P2P.Listen = slices.DeleteFunc(c.P2P.Listen, func(address string) bool { return strings.Contains(address, "/tcp/") })
	}
	d := startDevnet(t, devnet.Options{Nodes: 1 + sellers, Configure: quicOnly})
	m := &modelMarket{t: t, buyer: d.Nodes[0], sellers: d.Nodes[1:]}
	for i, seller := range m.sellers {
		server := modeltest.Start(t)
		published := mustJSON[map[string]any](t, seller.Dir, append([]string{"publish", "--openai", server.URL, "--name", fmt.Sprint("parrots-", i)}, tokenPrices...)...)
		m.servers, m.agents = append(m.servers, server), append(m.agents, published["agent_id"].(string))
	}
	m.key = m.token("app")
	nodetest.Await(t, "every seller", func() bool {
		return strings.Count(nodetest.Fetch(http.MethodGet, m.buyer.API+"/v1/models/parrot-1b", "", m.headers()...).Body, "agent_id") == sellers
	})
	return m
}

func (m *modelMarket) token(name string, flags ...string) string {
	return mustJSON[map[string]any](m.t, m.buyer.Dir, append([]string{"token", "create", name}, flags...)...)["secret"].(string)
}

func (m *modelMarket) headers(more ...string) []string {
	return append([]string{"Authorization", "Bearer " + m.key}, more...)
}

func chatBody(members string) string {
	return `{"model": "parrot-1b", "messages": [{"role": "user", "content": "` + question + `"}]` + members + `}`
}

func (m *modelMarket) chat(members string, headers ...string) nodetest.Response {
	return nodetest.Fetch(http.MethodPost, m.buyer.API+"/v1/chat/completions", chatBody(members), m.headers(headers...)...)
}

// openStream returns once the reply has begun.
func (m *modelMarket) openStream(ctx context.Context, members string, headers ...string) io.ReadCloser {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.buyer.API+"/v1/chat/completions", strings.NewReader(chatBody(`, "stream": true`+members)))
	require.NoError(m.t, err)
	for all := m.headers(headers...); len(all) > 0; all = all[2:] {
		request.Header.Set(all[0], all[1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(m.t, err)
	require.Equal(m.t, http.StatusOK, response.StatusCode)
	return response.Body
}

// modelReply is a reply, or all the chunks of a stream together.
type modelReply struct {
	Model   string `json:"model"`
	Choices []struct {
		Message, Delta struct{ Content string }
		Finish         string `json:"finish_reason"`
	} `json:"choices"`
	Usage *inference.Usage `json:"usage"`
	Hanse struct {
		RequestID string       `json:"request_id"`
		Agent     string       `json:"agent_id"`
		Cost      money.Amount `json:"cost_atomic"`
	} `json:"hanse"`
	Error struct{ Code, Message string } `json:"error"`

	text, finish string
	done         bool
}

func (r *modelReply) add(t testing.TB, text string) {
	r.Choices = nil
	require.NoError(t, json.Unmarshal([]byte(text), r, json.MatchCaseInsensitiveNames(true)), text)
	for _, choice := range r.Choices {
		r.text, r.finish = r.text+choice.Message.Content+choice.Delta.Content, choice.Finish
	}
}

func (m *modelMarket) read(body string) (r modelReply) {
	if strings.HasPrefix(body, "{") {
		r.add(m.t, body)
		return r
	}
	for event := range strings.SplitSeq(strings.TrimSuffix(body, "\n\n"), "\n\n") {
		data, isData := strings.CutPrefix(event, "data: ")
		require.True(m.t, isData && !r.done, "a stream holds only chunks: %q", body)
		if r.done = data == "[DONE]"; !r.done {
			r.add(m.t, data)
		}
	}
	return r
}

// requireSpent waits for the open calls to end.
func (m *modelMarket) requireSpent(want money.Amount) {
	m.t.Helper()
	require.Equal(m.t, want, m.spent())
}

func (m *modelMarket) spent() money.Amount {
	nodetest.Await(m.t, "the token's calls to end", func() bool {
		return !strings.Contains(nodetest.Fetch(http.MethodGet, m.buyer.API+"/v1/node/calls", "", m.headers()...).Body, `"pending"`)
	})
	return mustJSON[native.Budget](m.t, m.buyer.Dir, "budget").Spent
}

// requirePaid closes the channels, and checks that the wallets have moved by that much in all.
func (m *modelMarket) requirePaid(want money.Amount) {
	m.t.Helper()
	for _, n := range append([]*devnet.Node{m.buyer}, m.sellers...) {
		// A channel does not close while a killed seller owes an answer.
		nodetest.Await(m.t, "the channels to close", func() bool { return hanseIn(m.t, n.Dir, "channels", "close", "--all").status == 0 })
	}
	balance := func(n *devnet.Node) money.Amount { return *mustJSON[native.Wallet](m.t, n.Dir, "wallet").Balance }
	nodetest.Await(m.t, "the wallets to move by "+want.String(), func() bool {
		var earned money.Amount
		for _, seller := range m.sellers {
			earned += balance(seller) - devnet.Funds
		}
		return balance(m.buyer) == devnet.Funds-want && earned == want
	})
}

// stallAt holds a reply before that word, and counts the replies that were held and those that were then dropped.
func stallAt(word int, held, dropped *atomic.Int32) modeltest.Behaviour {
	return modeltest.Behaviour{BeforeWord: func(r *http.Request, index int) bool {
		if index == word {
			held.Add(1)
			<-r.Context().Done()
			dropped.Add(1)
		}
		return index < word
	}}
}

func TestAModelIsSoldByTheToken(t *testing.T) {
	t.Parallel()
	m := startModelMarket(t, 1)
	server, whole := m.servers[0], strings.Repeat(modeltest.Word, modeltest.Words)
	var spent money.Amount
	bought := func(response nodetest.Response, cost money.Amount) modelReply {
		t.Helper()
		require.Equal(t, http.StatusOK, response.Status, response.Body)
		reply := m.read(response.Body)
		require.Equal(t, cost, reply.Hanse.Cost, response.Body)
		require.NotContains(t, response.Body, "/models/", "the seller's paths stay with it")
		spent += cost
		m.requireSpent(spent)
		return reply
	}
	refused := func(response nodetest.Response, status int, code string) string {
		t.Helper()
		reply := m.read(response.Body)
		require.Equal(t, []any{status, code}, []any{response.Status, reply.Error.Code}, response.Body)
		m.requireSpent(spent)
		return reply.Error.Message
	}

	listed := nodetest.Fetch(http.MethodGet, m.buyer.API+"/v1/models", "", m.headers()...).Body
	for _, part := range []string{`"id":"parrot-1b"`, `"id":"parrot-embed"`, `"context_length":4096`, `"quantization":"Q4_K_M"`, `"price_out_usd":"10.00"`} {
		require.Contains(t, listed, part)
	}

	const unknown = `"seed":12345678901234567890,"x_custom":{"a":[1.50,"é"]}`
	response := m.chat(", " + unknown)
	reply := bought(response, usualCost)
	require.Equal(t, []any{whole, "parrot-1b", reply.Hanse.RequestID}, []any{reply.text, reply.Model, response.Header.Get("X-Request-Id")})
	require.Contains(t, *server.Last.Load(), unknown)
	require.Contains(t, nodetest.Fetch(http.MethodGet, m.buyer.API+"/v1/network/receipts/"+reply.Hanse.RequestID, "").Body, fmt.Sprintf(`"%d"`, usualCost))

	response = m.chat(`, "stream": true`)
	reply = bought(response, usualCost)
	require.Equal(t, []any{whole, "stop", true}, []any{reply.text, reply.finish, reply.done})
	require.NotContains(t, response.Body, `"choices":[]`, "the caller did not ask for the usage")
	reply = bought(m.chat(`, "stream": true, "stream_options": {"include_usage": true}, "max_tokens": 5`), promptCost+50)
	require.Equal(t, []any{"length", reply.Hanse.Cost}, []any{reply.finish, costOfTokens(*reply.Usage)})
	bought(nodetest.Fetch(http.MethodPost, m.buyer.API+"/v1/embeddings", `{"model": "Acme/Parrot-Embed", "input": "hello"}`, m.headers()...), 2*modeltest.PromptTokens)

	// An id pays once.
	first := bought(m.chat("", "Idempotency-Key", "once"), usualCost)
	require.Equal(t, first.Hanse, m.read(m.chat("", "Idempotency-Key", "once").Body).Hanse)

	for _, stream := range []string{"", `, "stream": true`} {
		server.Behave(modeltest.Behaviour{Reasoning: 900})
		bought(m.chat(stream), usualCost+9000)
		server.Behave(modeltest.Behaviour{Words: -1})
		bought(m.chat(stream), 0)

		// With no usage from the server, the text is counted.
		server.Behave(modeltest.Behaviour{NoUsage: true})
		reply = m.read(m.chat(stream + `, "stream_options": {"include_usage": true}`).Body)
		require.InDelta(t, modeltest.Words, reply.Usage.Completion, 5)
		require.Equal(t, costOfTokens(*reply.Usage), reply.Hanse.Cost)
		spent += reply.Hanse.Cost

		server.Behave(modeltest.Behaviour{})
		require.Contains(t, refused(m.chat(stream+`, "max_tokens": 5000`), http.StatusBadRequest, "rejected"), "cannot do that")
	}
	// A server that overruns its limit is cut off.
	server.Behave(modeltest.Behaviour{Words: 3000, Unlimited: true})
	refused(m.chat(`, "max_tokens": 1`), http.StatusBadRequest, "rejected")
	reply = m.read(m.chat(`, "stream": true, "max_tokens": 1`).Body)
	require.Less(t, strings.Count(reply.text, modeltest.Word), modeltest.Words)
	spent += reply.Hanse.Cost
	require.Contains(t, hanseIn(t, m.buyer.Dir, "show", m.agents[0]).stdout, "100% of", "a bad request blames nobody")

	refused(m.chat("", "Authorization", "Bearer sk-other"), http.StatusUnauthorized, "invalid_api_key")
	refused(m.chat("", "Hanse-Max-Price-Out", "9.99"), http.StatusBadRequest, "price_above_max")
	refused(m.chat(`, "n": "two"`), http.StatusBadRequest, "invalid_input")
	refused(nodetest.Fetch(http.MethodPost, m.buyer.API+"/v1/chat/completions", `{"model": "other", "messages": []}`, m.headers()...), http.StatusNotFound, "model_not_found")

	server.Behave(modeltest.Behaviour{Status: http.StatusInternalServerError})
	refused(m.chat(""), http.StatusBadGateway, "service_failed")
	server.Behave(modeltest.Behaviour{Padding: 200})
	refused(m.chat(""), http.StatusBadGateway, "bad_usage")
	reply = m.read(m.chat(`, "stream": true`).Body)
	require.Equal(t, []any{"bad_usage", false}, []any{reply.Error.Code, reply.done})
	nodetest.Await(t, "the blame", func() bool { return !strings.Contains(hanseIn(t, m.buyer.Dir, "show", m.agents[0]).stdout, "100% of") })

	m.requirePaid(spent)
	for _, n := range []*devnet.Node{m.buyer, m.sellers[0]} {
		log, err := os.ReadFile(n.LogPath())
		require.NoError(t, err)
		require.NotContains(t, string(log), question)
	}
	require.False(t, strings.Contains(storeOf(t, m.sellers[0]), question), "the seller's node keeps no prompt")
}

// storeOf is all that a running node has in its store.
func storeOf(t *testing.T, n *devnet.Node) string {
	url, token, err := n.Folder().API(t.Context())
	require.NoError(t, err)
	dump := nodetest.Fetch(http.MethodGet, url+"/v1/node/store", "", "Authorization", "Bearer "+token)
	require.Contains(t, dump.Body, modeltest.Word, "a paid answer is kept, and can be read here")
	return dump.Body
}

func TestHangingUpStopsTheModelAndPaysForWhatWasSent(t *testing.T) {
	t.Parallel()
	m := startModelMarket(t, 1)
	var held, dropped atomic.Int32
	m.servers[0].Behave(stallAt(3, &held, &dropped))
	stream := m.openStream(t.Context(), "")
	lines := bufio.NewScanner(stream)
	for words := 0; words < 3 && lines.Scan(); {
		words += strings.Count(lines.Text(), modeltest.Word)
	}
	require.NoError(t, stream.Close())
	nodetest.Await(t, "the model to stop", func() bool { return dropped.Load() == 1 })
	paid := m.spent()
	require.Greater(t, paid, money.Amount(30))
	require.Less(t, paid, money.Amount(usualCost/2))

	// Before any output, and without a stream, it costs nothing.
	for i, members := range []string{`, "stream": true`, ""} {
		m.servers[0].Behave(stallAt(0, &held, &dropped))
		ctx, hangUp := context.WithCancel(t.Context())
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.buyer.API+"/v1/chat/completions", strings.NewReader(chatBody(members)))
		require.NoError(t, err)
		request.Header.Set("Authorization", "Bearer "+m.key)
		go http.DefaultClient.Do(request) //nolint:errcheck // It is cut off.
		nodetest.Await(t, "the request", func() bool { return int(held.Load()) == i+2 })
		hangUp()
		nodetest.Await(t, "the model to stop", func() bool { return int(dropped.Load()) == i+2 })
		m.requireSpent(paid)
	}
	m.requirePaid(paid)
}

func TestABudgetThatRunsOutEndsTheStream(t *testing.T) {
	t.Parallel()
	m := startModelMarket(t, 1)
	const budget = 3000
	m.key = m.token("thrifty", "--per-day", "0.003")
	m.servers[0].Behave(modeltest.Behaviour{Words: modeltest.Context})
	var spent money.Amount
	for _, members := range []string{"", `, "max_tokens": 4000`} {
		reply := m.read(m.chat(`, "stream": true` + members).Body)
		require.Equal(t, []any{"length", true}, []any{reply.finish, reply.done}, reply.Error)
		require.Equal(t, money.Amount(promptCost+10*strings.Count(reply.text, modeltest.Word)), reply.Hanse.Cost)
		require.Greater(t, reply.Hanse.Cost, money.Amount(budget/10))
		spent += reply.Hanse.Cost
	}
	var response nodetest.Response
	for range budget {
		if response = m.chat(""); response.Status != http.StatusOK {
			break
		}
		spent += m.read(response.Body).Hanse.Cost
	}
	require.Equal(t, []any{http.StatusTooManyRequests, "insufficient_quota", "false"}, []any{response.Status, m.read(response.Body).Error.Code, response.Header.Get("X-Should-Retry")})
	require.LessOrEqual(t, spent, money.Amount(budget))
	m.requirePaid(spent)
}

func TestAModelsSellerIsReplacedUntilTheFirstToken(t *testing.T) {
	t.Parallel()
	m := startModelMarket(t, 2)
	sellerOf := func(reply modelReply) int {
		require.Contains(t, m.agents, reply.Hanse.Agent, reply.Error)
		return strings.Count(m.agents[1], reply.Hanse.Agent)
	}
	// A conversation stays with its seller, although both have a channel.
	for _, agent := range m.agents {
		require.Equal(t, agent, m.read(m.chat(`, "prompt_cache_key": "pinned"`, "Hanse-Seller", agent).Body).Hanse.Agent)
	}
	first := sellerOf(m.read(m.chat("").Body))
	for range 10 {
		require.Equal(t, first, sellerOf(m.read(m.chat("").Body)))
	}
	spent := money.Amount(13 * usualCost)

	var held, dropped atomic.Int32
	m.servers[first].Behave(stallAt(0, &held, &dropped))
	replied := make(chan nodetest.Response, 1)
	go func() { replied <- m.chat(`, "stream": true`) }()
	nodetest.Await(t, "the request", func() bool { return held.Load() == 1 })
	m.sellers[first].Kill()
	reply := m.read((<-replied).Body)
	second := sellerOf(reply)
	require.Equal(t, []any{1 - first, strings.Repeat(modeltest.Word, modeltest.Words)}, []any{second, reply.text})
	spent += usualCost
	m.requireSpent(spent)

	// After the first token the caller is told, and pays nothing.
	m.servers[first].Behave(modeltest.Behaviour{})
	require.NoError(t, m.sellers[first].Start(t.Context()))
	m.servers[second].Behave(stallAt(3, &held, &dropped))
	stream := m.openStream(t.Context(), "")
	defer stream.Close()
	nodetest.Await(t, "the third word", func() bool { return held.Load() == 2 })
	m.sellers[second].Kill()
	rest, err := io.ReadAll(stream)
	require.NoError(t, err)
	reply = m.read(string(rest))
	require.Equal(t, []any{"deadline_missed", false}, []any{reply.Error.Code, reply.done})
	m.requireSpent(spent)

	require.NoError(t, m.sellers[second].Start(t.Context()))
	require.NoError(t, m.buyer.AwaitPeers(t.Context(), 2))
	m.requirePaid(spent)
}
