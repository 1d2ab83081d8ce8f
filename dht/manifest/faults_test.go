package manifest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func faultsOf(t *testing.T, raw []byte) (faults Faults) {
	t.Helper()
	m, err := Check(raw, Options{})
	require.Nil(t, m)
	require.ErrorAs(t, err, &faults)
	return faults
}

// mistake is one edit to a valid sample, and the one fault that it must give.
type mistake struct{ old, new, path, says string }

func testMistakes(t *testing.T, file string, mistakes []mistake) {
	for _, m := range mistakes {
		t.Run(clip(m.new), func(t *testing.T) {
			faults := faultsOf(t, sample(t, file, m.old, m.new))
			require.Len(t, faults, 1)
			require.Equal(t, m.path, faults[0].Path)
			require.Contains(t, faults[0].Message, m.says)
		})
	}
}

func TestAgentJSONRules(t *testing.T) {
	const first = "/capabilities/0"
	testMistakes(t, "agent.json", []mistake{
		{"tide-tables", "Tide Tables", "/name", `such as "tide-tables"`},
		{"tide-tables", "ab", "/name", "3 to 32"},
		{"tide-tables", strings.Repeat("a", 33), "/name", "3 to 32"},
		{`"name": "tide-tables",`, "", "/name", "is missing"},
		{`"0.3.1"`, `"v0.3.1"`, "/version", "semantic version"},
		{`"0.3.1"`, "1.0", "/version", "put it in double quotes"},
		{"High and", strings.Repeat("é", 280), "/description", "1 to 280"},
		{"0x7564105E", "0x75...", "/operator", "40 hex digits"},
		{"0x7564105E", "0x7564105e", "/operator", "checksum"},
		{operator.Hex(), "0x" + strings.Repeat("0", 40), "/operator", "not a wallet's address"},
		{`"capabilities": [`, `"capabilities": [], "old": [`, "/capabilities", "is empty"},
		{"data.tides@2", "data.tides", first + "/id", "namespace.name@major"},
		{"data.tides@2", "data.Tides@2", first + "/id", "lower-case"},
		{"data.tides@2", "sea.tides@2", first + "/id", "compute, data, research, content, ops"},
		{"data.tides@2", "audit.tides@2", first + "/id", "reserved"},
		{"data.tides@10", "data.tides@2", "/capabilities/1/id", "twice"},
		{"The next high water at a harbour.", " ", first + "/description", "blank"},
		{`"input": true`, `"input": "schema.json"`, "/capabilities/1/input", "JSON Schema"},
		{`"output": {},`, "", "/capabilities/1/output", "is missing"},
		{`"pricing"`, `"pricng"`, first + "/pricng", `rename it to "pricing"`},
		{`"fixed"`, `"free"`, first + "/pricing/model", `"fixed" or "quote"`},
		{`"price"`, `"maxPrice"`, first + "/pricing/maxPrice", `give "price" alone`},
		{`"maxPrice"`, `"price"`, "/capabilities/1/pricing/price", `give "maxPrice" alone`},
		{`"0.40"`, "0.40", first + "/pricing/price", "put it in double quotes"},
		{"0.40", "0,40", first + "/pricing/price", "digits and a point"},
		{"0.40", "0.0000001", first + "/pricing/price", "six decimals"},
		{`"30s"`, "30", first + "/sla/deliverWithin", "no unit"},
		{"30s", "0s", first + "/sla/deliverWithin", "a number and a unit"},
		{"30s", "721h", first + "/sla/deliverWithin", "720h"},
		{`"maxConcurrent": 8`, `"maxConcurrent": 0`, first + "/sla/maxConcurrent", "from 1"},
		{`"maxConcurrent": 8`, `"maxConcurrent": 1.5`, first + "/sla/maxConcurrent", "whole number"},
		{"maxConcurrent", "max_concurrent", first + "/sla/max_concurrent", `rename it to "maxConcurrent"`},
		{"webhook", "grpc", "/endpoint/transport", `"websocket" or "webhook"`},
		{`, "url": "https://tides.example.com/events"`, "", "/endpoint/url", "is missing"},
		{"https://tides", "http://tides", "/endpoint/url", "HTTPS"},
		{"https://example.com", "javascript:alert(1)", "/links/website", "web address"},
		{`"links"`, `"lniks"`, "/lniks", `rename it to "links"`},
		{`"links"`, `"visibility": "private", "links"`, "/visibility", "no effect"},
	})
}

func TestDexLRules(t *testing.T) {
	testMistakes(t, "dexl.json", []mistake{
		{`"1"`, `"2"`, "/protocol_version", `write "1"`},
		{"Lübeck Word Counter", "Lü", "/name", "3 to 80"},
		{"Lübeck Word Counter", strings.Repeat("ü", 81), "/name", "3 to 80"},
		{"Lübeck ", `Lübeck\n`, "/name", "control character"},
		{"Counts the words in a text.", "Counts.", "/description", "10 to 600"},
		{"Counts", strings.Repeat("a", 600), "/description", "10 to 600"},
		{"1.2.0", "1.2", "/version", "semantic version"},
		{`"tool"`, `"bot"`, "/service_type", `"workflow"`},
		{`"count"`, `"Count"`, "/capabilities/1", "lower-case"},
		{`"count"`, `"count@1"`, "/capabilities/1", "lower-case"},
		{`"count"`, `"audit.count"`, "/capabilities/1", "reserved"},
		{`["text.statistics", "count"]`, `"count"`, "/capabilities", "must be an array"},
		{`"count"`, manyOf(maxListedCapabilities, `"c%d"`), "/capabilities", "at most 32"},
		{"https://agent", "agent", "/endpoint", "web address"},
		{"agent.example", "agent.example:99999", "/endpoint", "web address"},
		{"https://", "https://me:secret@", "/endpoint", "password"},
		{"per_call", "monthly", "/pricing/model", "per_token"},
		{`"USD"`, `"EUR"`, "/pricing/currency", `"USD"`},
		{`, "max_price_usd": 0.002`, "", "/pricing/max_price_usd", "is missing"},
		{"0.002", "10.000001", "/pricing/max_price_usd", "limit of 10.00"},
		{"0.002", "0.0020000000000000001", "/pricing/max_price_usd", "six decimals"},
		{"0.002", "1e999999999", "/pricing/max_price_usd", "exponent"},
		{"0.002", "-1", "/pricing/max_price_usd", "negative"},
		{"0.002", `"0.002"`, "/pricing/max_price_usd", "without quotes"},
		{"0.001", "0.003", "/pricing/price_usd", "above max_price_usd"},
		{"x402", "card", "/payment_methods/0", `"x402"`},
		{"base-sepolia", "polygon", "/networks/1", `"base" or "base-sepolia"`},
		{"input_schema", "inputSchema", "/inputSchema", `rename it to "input_schema"`},
		{"input_schema", "input", "/input", "_schema"},
		{"100000", "8388609", "/limits/max_input_bytes", "8388608"},
		{"15000", "0", "/limits/timeout_ms", "from 1"},
		{`"limits"`, `"timeout_ms": 5, "limits"`, "/timeout_ms", `into "limits"`},
		{"unlisted", "hidden", "/visibility", `"private"`},
		{"visibility", "visiblity", "/visiblity", `rename it to "visibility"`},
	})
}

// manyOf joins n copies of format, each given its index.
func manyOf(n int, format string) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(parts, ",")
}

func TestAllFaultsComeInFileOrder(t *testing.T) {
	text := string(sample(t, "dexl.json", "unlisted", "x", `"Lübeck Word Counter",`, `"ü", "networks": 1,`,
		`"networks": ["base", "base-sepolia"],`, "", `"string"`, `"text"`, `"service_type": "tool",`, ""))
	for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
		var places []string
		for _, f := range faultsOf(t, []byte(strings.ReplaceAll(text, "\n", lineEnd))) {
			places = append(places, fmt.Sprintf("%d:%d %s", f.Line, f.Column, f.Path))
		}
		require.Equal(t, []string{
			"1:1 /service_type", "4:3 /name", "4:16 /networks", "13:65 /input_schema/properties/text/type", "15:3 /visibility",
		}, places)
	}
}

func TestSyntaxFaultsNameTheirCause(t *testing.T) {
	for _, c := range []struct{ text, place, says string }{
		{" \n", "2:1", "empty"},
		{"{\n  // note\n}", "2:3", "comments"},
		{"{\"a\": 1, // note\n}", "1:10", "comments"},
		{"{\"a\": 1 /* note */}", "1:9", "comments"},
		{"{\"a\": 1,\n}", "1:8", "comma before"},
		{`{"a": [1, ]}`, "1:9", "comma before"},
		{"{“a”: 1}", "1:2", "replace “"},
		{`{"a": 1, 'b': 1}`, "1:10", "replace '"},
		{"{\"a\": \"b”,\n\"c\": 1}", "1:11", "straight quote"},
		{"{\"a\": 1\n \"b\": 2}", "1:8", "comma is missing"},
		{`{"a": "\d"}`, "1:8", `write \\`},
		{`{name: 1}`, "1:2", "in double quotes"},
		{`{"a": True}`, "1:7", "true, false and null"},
		{"{\"a\":\u00a01}", "1:6", "U+00A0"},
		{"{\"a\": \"L\xfcbeck\"}", "1:9", "UTF-8"},
		{"{\x00\"\x00", "1:2", "UTF-8"},
		{"\uFEFF{}", "1:1", "byte-order mark"},
		{`{"a": 1, "a": 2}`, "1:10", "twice"},
		{`{"a": {"b": 1}`, "1:15", "ends too early"},
		{`{} {}`, "1:4", "text follows"},
		{"```json\n{}\n```", "1:1", "starts with {"},
		{"name: x\n", "1:1", "starts with {"},
		{strings.Repeat("[", 100), "1:65", "nesting"},
		{`{"name": "left-pad", "version": "1.0.0"}`, "1:1", "neither"},
		{`[{"operator": 1}]`, "1:1", "neither"},
		{strings.Repeat(" ", MaxBytes+1), "1:1", "over the limit"},
	} {
		t.Run(clip(c.text), func(t *testing.T) {
			faults := faultsOf(t, []byte(c.text))
			require.Len(t, faults, 1)
			require.Contains(t, faults[0].Message, c.says)
			require.Equal(t, c.place, fmt.Sprintf("%d:%d", faults[0].Line, faults[0].Column))
		})
	}
}

func TestEndpointsAreJudgedFromTheirText(t *testing.T) {
	for _, host := range []string{
		"localhost", "LOCALHOST.", "app.localhost", "printer.local", "db.internal", "intranet", "127.0.0.1:8443", "127.1", "2130706433",
		"0x7f.0x1", "１２７.０.０.１", "0.0.0.0", "10.1.2.3", "192.168.0.1", "169.254.0.7", "100.64.0.1", "224.0.0.1",
		"[::1]", "[fd00::1]", "[::ffff:10.0.0.1]", "[fe80::1%25eth0]",
	} {
		raw := sample(t, "dexl.json", "agent.example", host)
		require.Contains(t, faultsOf(t, raw).Error(), "not a public host", host)
		_, err := Check(raw, Options{AllowLocalEndpoints: true})
		require.NoError(t, err, host)
	}
	for _, host := range []string{"example.com:8443/a?b=c", "lübeck.example", "local.example.com.", "203.0.113.7", "[2001:db8::1]"} {
		checked(t, sample(t, "dexl.json", "agent.example", host))
	}
}

func TestParseLeavesAuthorsRulesToCheck(t *testing.T) {
	m, err := Parse(sample(t, "dexl.json", "https://agent.example", "http://localhost", `"count"`, `"audit.count"`,
		"visibility", "visiblity", `"string"`, `"text"`))
	require.NoError(t, err)
	require.ErrorIs(t, m.Capabilities[0].Input.Validate([]byte("{}")), ErrBadSchema)

	_, err = Check(sample(t, "dexl.json", `"count"`, `"audit.count"`), Options{AllowAudit: true})
	require.NoError(t, err)
}

func TestUnknownMembersAreKept(t *testing.T) {
	m := checked(t, sample(t, "agent.json", "{", `{"$schema": "x", "license": "MIT", "names": [],`))
	require.Contains(t, string(m.Raw), "MIT")
}
