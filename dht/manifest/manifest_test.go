package manifest

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/internal/money"
)

var operator = common.HexToAddress("0x7564105E977516C53bE337314c7E53838967bDaC")

// sample reads a file of testdata, and makes the edits: pairs of old and new text.
func sample(t testing.TB, name string, edits ...string) []byte {
	t.Helper()
	raw, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	text := string(raw)
	for i := 0; i < len(edits); i += 2 {
		require.Contains(t, text, edits[i])
		text = strings.Replace(text, edits[i], edits[i+1], 1)
	}
	return []byte(text)
}

func checked(t testing.TB, raw []byte) *Manifest {
	t.Helper()
	m, err := Check(raw, Options{})
	require.NoError(t, err)
	return m
}

func TestAgentJSON(t *testing.T) {
	raw := sample(t, "agent.json")
	m, err := Parse(raw)
	require.NoError(t, err)
	first := m.Capabilities[0]
	require.NoError(t, first.Input.Validate([]byte(`{"port": "DEHAM"}`)))
	require.ErrorContains(t, first.Input.Validate([]byte(`{"port": "Hamburg"}`)), `at "/port": does not match`)
	require.Equal(t, jsontext.Value("true"), m.Capabilities[1].Input.Raw())
	for i := range m.Capabilities {
		m.Capabilities[i].Input, m.Capabilities[i].Output = nil, nil
		require.EqualValues(t, MaxUploadBytes, m.Capabilities[i].MaxUploadBytes)
		m.Capabilities[i].raw, m.Capabilities[i].MaxUploadBytes = nil, 0
	}
	m.head = head{}
	require.Equal(t, &Manifest{
		Raw: raw, Dialect: AgentJSON, Name: "tide-tables", Version: "0.3.1", ServiceType: "agent", Operator: operator,
		Description: "High and low water for harbours on the Baltic and the North Sea.",
		Capabilities: []Capability{
			{ID: "data.tides@2", Description: "The next high water at a harbour.", PriceModel: "fixed", Price: 400_000, Timeout: 30 * time.Second, MaxConcurrent: 8},
			{ID: "data.tides@10", Description: "A year of tides at a harbour.", Files: anyFile, PriceModel: "quote", Price: 5 * money.USD, Timeout: 24 * time.Hour, MaxConcurrent: 1},
		},
		Endpoint: Endpoint{Webhook, "https://tides.example.com/events"}, Visibility: Public,
		Links: map[string]string{"website": "https://example.com", "x": "@tides"}, Limits: Limits{0, 1 << 20},
	}, m)
}

var anyFile = Files{Type: "*/*", MaxBytes: DefaultFileBytes}

func TestDexL(t *testing.T) {
	m := checked(t, sample(t, "dexl.json"))
	require.Equal(t, DexL, m.Dialect)
	require.Zero(t, m.Operator)
	require.Equal(t, Endpoint{Envelope, "https://agent.example"}, m.Endpoint)
	require.Equal(t, Unlisted, m.Visibility)
	require.Equal(t, []string{"eip155:8453", "eip155:84532"}, m.Networks)
	require.Equal(t, Limits{60, 100_000}, m.Limits)
	require.Equal(t, []string{"text.statistics", "count"}, m.Keys())
	require.Equal(t, Capability{
		ID: "count", Description: m.Description, Input: m.Capabilities[0].Input, Files: anyFile,
		PriceModel: "per_call", Price: 2000, Timeout: 15 * time.Second, MaxConcurrent: 64, MaxUploadBytes: MaxUploadBytes,
	}, m.Capabilities[1])
}

func TestDexLDefaults(t *testing.T) {
	m := checked(t, []byte(`{"name": "Echo", "description": "Says it back.", "version": "1.0.0", "service_type": "api",
		"capabilities": ["echo"], "endpoint": "https://agent.example", "pricing": {"model": "per_call", "max_price_usd": 0}, "limits": null}`))
	require.Equal(t, Public, m.Visibility)
	require.Empty(t, m.Networks)
	require.Equal(t, Limits{0, 1 << 20}, m.Limits)
	only, ok := m.Capability("")
	require.True(t, ok)
	require.Equal(t, Capability{ID: "echo", Description: "Says it back.", Files: anyFile, PriceModel: "per_call", Timeout: 30 * time.Second, MaxConcurrent: 64, MaxUploadBytes: MaxUploadBytes}, *only)
}

func TestDexLPricesAreReadFromTheirText(t *testing.T) {
	for text, want := range map[string]money.Amount{"0.29": 290_000, "1e-6": 1, "8.2": 8_200_000, "1E1": 10 * money.USD, "0.0100000000": 10_000} {
		m := checked(t, sample(t, "dexl.json", "0.002", text, "0.001", "1e-7"))
		require.Equal(t, want, m.Capabilities[0].Price, text)
	}
}

func TestCapabilityNames(t *testing.T) {
	m := checked(t, sample(t, "agent.json"))
	require.Equal(t, []string{"data.tides@2", "data.tides", "data.tides@10"}, m.Keys())
	for name, want := range map[string]string{"data.tides": "data.tides@10", "data.tides@2": "data.tides@2"} {
		c, ok := m.Capability(name)
		require.True(t, ok)
		require.Equal(t, want, c.ID)
		require.True(t, ValidKey(name))
	}
	for _, name := range []string{"", "data", "data.tides@1"} {
		_, ok := m.Capability(name)
		require.False(t, ok, name)
	}
	for _, name := range []string{"", "Data", "two words", "a@", "a@01", "@1", "a\n", strings.Repeat("a", 129)} {
		require.False(t, ValidKey(name), name)
	}
}

func TestSlug(t *testing.T) {
	require.Equal(t, "lubeck-word-counter", checked(t, sample(t, "dexl.json")).Slug())
	require.Equal(t, "tide-tables", checked(t, sample(t, "agent.json")).Slug())
	require.Regexp(t, `^agent-[0-9a-f]{8}$`, slug("翻訳係"))
	require.NotEqual(t, slug("翻訳係"), slug("Переводчик"))
}

func TestStarterPassesForAnyName(t *testing.T) {
	for folder, want := range map[string]string{
		"My Agent (2)": "my-agent-2", "x": "x-agent", `"%s\`: "s-agent", "café": "cafe",
		strings.Repeat("abc ", 20): "abc-abc-abc-abc-abc-abc-abc-abc", "": slug(""), "/": slug("/"), "翻訳": slug("翻訳"),
	} {
		m := checked(t, Starter(folder, operator, 0))
		require.Equal(t, want, m.Name)
		require.Equal(t, operator, m.Operator)
		require.Zero(t, m.Capabilities[0].Price)
	}
}

func TestDigestVectors(t *testing.T) {
	var vectors struct {
		Canonical []struct {
			Input  string `json:"input_json"`
			Digest string `json:"sha256"`
		} `json:"canonical"`
		Manifests []struct {
			Manifest jsontext.Value `json:"manifest"`
			Digest   string         `json:"digest"`
		} `json:"manifests"`
	}
	require.NoError(t, json.Unmarshal(sample(t, "digests.json"), &vectors))
	require.NotEmpty(t, vectors.Canonical)
	require.NotEmpty(t, vectors.Manifests)
	for _, v := range vectors.Canonical {
		if v.Input == `{"lone":"\ud800"}` || v.Input == `{"a":1,"a":2}` {
			_, err := Parse(sample(t, "dexl.json", "{", `{"extra": `+v.Input+","))
			require.Error(t, err)
			continue
		}
		require.Equal(t, v.Digest, (&Manifest{Raw: []byte(v.Input)}).Digest().String(), v.Input)
	}
	for _, v := range vectors.Manifests {
		m := checked(t, v.Manifest)
		require.Equal(t, v.Digest, m.Digest().String())
		require.Equal(t, []byte(v.Manifest), m.Raw)
	}
}
