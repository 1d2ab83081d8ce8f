//go:build interop

package toploc

import (
	"bufio"
	"encoding/json/v2"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow/toploc/hub"
	"hanse/escrow/toploc/kernel"
)

// sizedJob has a prompt of exactly so many tokens, and an answer that runs to its limit.
func sizedJob(b *testing.B, m *Model, promptTokens, outputTokens int) record {
	const story = "the long history of a trading town , its ships , its markets and its people in war and peace and "
	words := strings.Fields(strings.Repeat(story, 20))
	for n := range words {
		job := Job{hub.Default.Model, hub.Default.Revision, "Write an essay on " + strings.Join(words[:n], " "), outputTokens}
		if prompts, _ := m.prompts(job); len(prompts[0]) == promptTokens {
			payload := mustProve(b, m, job)
			require.Len(b, payload.Evidence.OutputIDs, outputTokens)
			return record{Job: job, Payload: payload}
		}
	}
	b.Fatalf("no prompt has %d tokens", promptTokens)
	return record{}
}

// race runs the two in turn, and reports each one's median time.
func race(b *testing.B, torch, hanse func()) (torchTime, hanseTime float64) {
	var times [2][]float64
	round := func() {
		for i, run := range []func(){torch, hanse} {
			// torch's threads spin for up to 200 ms after their work.
			time.Sleep(250 * time.Millisecond)
			start := time.Now()
			run()
			times[i] = append(times[i], time.Since(start).Seconds())
		}
	}
	round()
	times = [2][]float64{}
	for b.Loop() {
		round()
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	torchTime, hanseTime = median(times[0]), median(times[1])
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1000*torchTime, "torch-ms")
	b.ReportMetric(1000*hanseTime, "hanse-ms")
	b.ReportMetric(torchTime/hanseTime, "x")
	return torchTime, hanseTime
}

// BenchmarkBesideTorch times both on the real model. Every time includes tokenizing.
func BenchmarkBesideTorch(b *testing.B) {
	server := python(b, "bench.py")
	m, folder := openReal(b), b.TempDir()
	short, long := sizedJob(b, m, 40, 24), sizedJob(b, m, 256, 128)
	b.Logf("kernels: %s", kernel.Name())

	b.Run("start_to_verdict", func(b *testing.B) {
		binary, jobPath, payloadPath := filepath.Join(folder, "hanse"), filepath.Join(folder, "job"), filepath.Join(folder, "payload")
		require.NoError(b, exec.Command("go", "build", "-o", binary, "hanse/cmd/hanse").Run())
		for path, value := range map[string]any{jobPath: short.Job, payloadPath: short.Payload} {
			text, err := json.Marshal(value)
			require.NoError(b, err)
			require.NoError(b, os.WriteFile(path, text, 0o600))
		}
		// A child's own rusage would include the memory of this process, from which it is forked.
		cold := func(name string, args ...string) {
			peak := filepath.Join(folder, "peak")
			cmd := exec.Command("/usr/bin/time", append([]string{"-f", "%M", "-o", peak}, args...)...)
			cmd.Env = append(os.Environ(), "HF_HUB_OFFLINE=1")
			output, err := cmd.Output()
			require.NoError(b, err)
			require.True(b, strings.HasPrefix(string(output), "match"), "%s", output)
			text, err := os.ReadFile(peak)
			require.NoError(b, err)
			kibibytes, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
			require.NoError(b, err)
			b.ReportMetric(kibibytes*1024/1e9, name+"-GB")
		}
		race(b,
			func() { cold("torch", python(b, "bench.py", jobPath, payloadPath).Args...) },
			func() { cold("hanse", binary, "toploc", "verify", jobPath, payloadPath) })
	})

	requests, err := server.StdinPipe()
	require.NoError(b, err)
	stdout, err := server.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, server.Start())
	b.Cleanup(func() { _ = server.Wait() })
	answers := bufio.NewScanner(stdout)
	ask := func(b *testing.B, request record, want string) {
		line, err := json.Marshal(request)
		require.NoError(b, err)
		fmt.Fprintf(requests, "%s\n", line)
		require.True(b, answers.Scan())
		require.Equal(b, want, answers.Text())
	}
	for i, r := range []record{short, long} {
		size, tokens := []string{"40+24", "256+128"}[i], r.Job.MaxNewTokens
		b.Run("verify_"+size, func(b *testing.B) {
			race(b, func() { ask(b, r, "match") }, func() { require.Equal(b, Match, mustVerify(b, m, r.Job, r.Payload).Decision) })
		})
		b.Run("prove_"+size, func(b *testing.B) {
			torch, hanse := race(b, func() { ask(b, record{Job: r.Job}, strconv.Itoa(tokens)) }, func() { mustProve(b, m, r.Job) })
			b.ReportMetric(float64(tokens)/torch, "torch-tokens/s")
			b.ReportMetric(float64(tokens)/hanse, "hanse-tokens/s")
		})
	}
}
