package manifest

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// large has a capability for each id.
func large(ids []string, input string) []byte {
	var capabilities []string
	for _, id := range ids {
		capabilities = append(capabilities, fmt.Sprintf(`{"id": %q, "description": %q, "input": %s, "output": {},
			"pricing": {"model": "fixed", "price": "0.01"}, "sla": {"deliverWithin": "1m", "maxConcurrent": 1}}`, id, strings.Repeat("ä", 700), input))
	}
	return []byte(`{"name": "big", "version": "1.0.0", "description": "d", "operator": "0x` + strings.Repeat("1", 40) + `",
		"endpoint": {"transport": "websocket"}, "capabilities": [` + strings.Join(capabilities, ",") + `]}`)
}

func TestALargeManifestIsListedInOutline(t *testing.T) {
	var ids []string
	for i := range MaxCapabilities {
		ids = append(ids, fmt.Sprintf([]string{"compute.big.own-%d@1", "data.shared-%d@1"}[i/960], i))
	}
	m, err := Check(large(ids, `{"required": ["a"]}`), Options{})
	require.NoError(t, err)
	split, err := m.Split()
	require.NoError(t, err)
	listed := split.Listed
	require.Less(t, len(listed.Raw), MaxListedBytes/2)
	require.Len(t, listed.Keys(), 2*40, "only shared ids need keys")
	require.Contains(t, listed.Keys(), "data.shared-999")

	fetch := func(hash [32]byte) *Manifest {
		raw := split.Part(hash)
		require.Equal(t, hash, sha256.Sum256(raw))
		part, err := Parse(raw)
		require.NoError(t, err)
		return part
	}
	whole, err := listed.WithIndex(fetch(listed.Index))
	require.NoError(t, err)
	outline, _ := whole.Capability("compute.big.own-900")
	one, err := whole.WithDetail(outline, fetch(outline.Detail))
	require.NoError(t, err)
	require.Error(t, one.Capabilities[0].Input.Validate([]byte(`{}`)))
	require.Equal(t, split.Narrow(&m.Capabilities[900]), one.Raw)

	outline.Price--
	_, err = whole.WithDetail(outline, one)
	require.Error(t, err, "a part cannot raise the price")
	audit, err := Parse(large([]string{"audit.big.x@1"}, "{}"))
	require.NoError(t, err)
	_, err = listed.WithIndex(audit)
	require.Error(t, err, "an index cannot add an audit")
	_, err = ParseListed(m.Raw)
	require.Error(t, err)
	_, err = Check(listed.Raw, Options{})
	require.ErrorContains(t, err, "written by the node")
}

func TestASmallManifestIsListedAsWritten(t *testing.T) {
	for input, asWritten := range map[string]bool{`{}`: true, `{"anyOf": ` + repeated(maxListedSubschemas, "{}") + `}`: false} {
		m, err := Check(large([]string{"data.one@1"}, input), Options{})
		require.NoError(t, err)
		split, err := m.Split()
		require.NoError(t, err)
		require.Equal(t, asWritten, split.Listed == m)
		require.False(t, split.Listed.Partial())
	}
}
