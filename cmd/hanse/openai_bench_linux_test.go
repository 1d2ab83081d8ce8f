package main

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/modeltest"
	"hanse/internal/dev/nodetest"
	"hanse/node/config"
)

// modelRoute is one way to the stand-in's model.
type modelRoute struct{ url, model, key string }

var streamClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}}

// stream reads one reply whole.
func (r modelRoute) stream() (firstToken time.Duration, words int, err error) {
	body := fmt.Sprintf(`{"model": %q, "stream": true, "max_tokens": 500, "messages": [{"role": "user", "content": %q}]}`, r.model, question)
	request, err := http.NewRequest(http.MethodPost, r.url+"/v1/chat/completions", strings.NewReader(body))
	if err != nil {
		return 0, 0, err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + r.key}, "Content-Type": {"application/json"}}
	began := time.Now()
	response, err := streamClient.Do(request)
	if err != nil {
		return 0, 0, err
	}
	defer response.Body.Close()
	var last string
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if lines.Text() != "" {
			last = lines.Text()
		}
		words += strings.Count(lines.Text(), modeltest.Word)
		if words > 0 && firstToken == 0 {
			firstToken = time.Since(began)
		}
	}
	if last != "data: [DONE]" {
		return 0, 0, fmt.Errorf("the stream ended with %q", last)
	}
	return firstToken, words, nil
}

// pacedAt makes the stand-in take this long over each word, so that each chunk travels alone.
func pacedAt(pause time.Duration, words int) modeltest.Behaviour {
	return modeltest.Behaviour{Words: words, BeforeWord: func(_ *http.Request, index int) bool {
		if index > 0 {
			time.Sleep(pause)
		}
		return true
	}}
}

func BenchmarkInferenceFirstToken(b *testing.B) {
	m := startModelMarket(b, 1)
	m.servers[0].Behave(pacedAt(5*time.Millisecond, 3))
	routes := []modelRoute{{m.servers[0].URL, modeltest.Chat, ""}, {m.buyer.API, "parrot-1b", m.key}}
	m.chat("") // This opens the channel.
	var took [2][]time.Duration
	for b.Loop() {
		for i, route := range routes {
			firstToken, _, err := route.stream()
			require.NoError(b, err)
			took[i] = append(took[i], firstToken)
		}
	}
	median := func(all []time.Duration) float64 {
		return slices.Sorted(slices.Values(all))[len(all)/2].Seconds() * 1000
	}
	b.ReportMetric(median(took[0]), "direct-ms")
	b.ReportMetric(median(took[1])-median(took[0]), "added-ms")
}

// BenchmarkInferenceChunks runs beside LiteLLM's proxy if HANSE_TEST_LITELLM names that program.
func BenchmarkInferenceChunks(b *testing.B) {
	const streams, words = 200, 90 // LiteLLM breaks off a stream that repeats a word a hundred times.
	m := startModelMarket(b, 1)
	m.key = m.token("bench", "--per-day", "100")
	mustJSON[map[string]any](b, m.buyer.Dir, "budget", "set", "--per-day", "100")
	m.chat("")
	m.servers[0].Behave(pacedAt(50*time.Millisecond, words))
	perCPUSecond := func(route modelRoute, count int, processes ...measured) float64 {
		var used time.Duration
		for _, process := range processes {
			used -= process.used(b)
		}
		var all errgroup.Group
		for range count {
			all.Go(func() error {
				_, got, err := route.stream()
				if err == nil && got != words {
					err = fmt.Errorf("a stream had %d words", got)
				}
				return err
			})
		}
		require.NoError(b, all.Wait())
		for _, process := range processes {
			used += process.used(b)
		}
		return float64(count*words) / used.Seconds()
	}
	buyer, seller := processOf(m.buyer), processOf(m.sellers[0])
	var ours float64
	for b.Loop() {
		ours = perCPUSecond(modelRoute{m.buyer.API, "parrot-1b", m.key}, streams, buyer, seller)
		b.Logf("%.0f chunks a CPU-second; the buyer holds %.0f MB and the seller %.0f", ours, buyer.memory(b, "RssAnon"), seller.memory(b, "RssAnon"))
	}
	b.ReportMetric(ours, "chunks/cpu-s")
	if program := os.Getenv("HANSE_TEST_LITELLM"); program != "" {
		route, proxy := startLiteLLM(b, program, m.servers[0].URL)
		perCPUSecond(route, 1, proxy)
		b.ReportMetric(perCPUSecond(route, streams, proxy), "litellm-chunks/cpu-s")
	}
}

func processOf(n *devnet.Node) measured {
	return measured{Cmd: &exec.Cmd{Process: &os.Process{Pid: n.PID}}}
}

func startLiteLLM(b *testing.B, program, upstream string) (modelRoute, measured) {
	const key = "sk-benchmark"
	settings := filepath.Join(b.TempDir(), "litellm.yaml")
	text := fmt.Sprintf(`model_list: [{model_name: parrot, litellm_params: {model: "openai/%s", api_base: "%s/v1", api_key: none}}]`, modeltest.Chat, upstream)
	require.NoError(b, os.WriteFile(settings, []byte(text), 0o600))
	free, err := config.OnFreePorts("127.0.0.1")
	require.NoError(b, err)
	host, port, err := net.SplitHostPort(free.API.Listen)
	require.NoError(b, err)
	proxy := exec.CommandContext(b.Context(), program, "--config", settings, "--host", host, "--port", port, "--telemetry", "False")
	// It would otherwise fetch its price list and its headers.
	proxy.Env = append(os.Environ(), "LITELLM_LOCAL_MODEL_COST_MAP=True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS=True", "LITELLM_MASTER_KEY="+key, "LITELLM_LOG=ERROR")
	require.NoError(b, proxy.Start())
	b.Cleanup(func() { _ = proxy.Wait() })
	url := "http://" + free.API.Listen
	require.Eventually(b, func() bool {
		return nodetest.Fetch(http.MethodGet, url+"/health/liveliness", "").Status == http.StatusOK
	}, 5*time.Minute, time.Second)
	return modelRoute{url, "parrot", key}, measured{Cmd: proxy}
}
