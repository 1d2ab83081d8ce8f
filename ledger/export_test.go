package ledger_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
)

func export(t testing.TB, n *lt.Node) string {
	var out strings.Builder
	require.NoError(t, n.Export(t.Context(), &out, n.Chains()))
	return out.String()
}

func verify(t testing.TB, export string) (ledger.Audit, error) {
	return ledger.VerifyExport(t.Context(), strings.NewReader(export), func(done, total uint64) {})
}

// withAFork holds three blocks of its own, and the two that a fork leaves of another chain.
func withAFork(t testing.TB) (n *lt.Node, forked identity.NodeKey) {
	n = lt.New(t, "node")
	n.Join("ann")
	n.Write(lt.NoteBy("ann", "one"))
	n.Write(lt.NoteBy("ann", "two"), lt.NoteBy("ann", "three"))
	liar := lt.NewAuthor("liar", 1)
	shared := liar.Notes(t, 2, "")
	twin := liar
	_, err := n.Accept(slices.Concat(shared, liar.Notes(t, 2, "left"), twin.Notes(t, 1, "right"))...)
	require.NoError(t, err)
	return n, liar.Node()
}

func TestAnExportVerifiesAndNoChangeToItDoes(t *testing.T) {
	n, forked := withAFork(t)
	whole := export(t, n)
	for _, text := range []string{whole, strings.ReplaceAll(whole, "\n", "\r\n"), strings.TrimSpace(whole), whole + "\n"} {
		audit, err := verify(t, text)
		require.NoError(t, err)
		require.Equal(t, ledger.Audit{Network: lt.Rules.Network, Chains: 2, Blocks: 5, Entries: 6, Forked: []identity.NodeKey{forked}}, audit)
	}

	lines := strings.SplitAfter(strings.TrimSpace(whole), "\n")
	for i, line := range lines {
		_, err := verify(t, strings.Join(slices.Delete(slices.Clone(lines), i, i+1), ""))
		require.Error(t, err, "without line %d", i+1)
		if strings.HasPrefix(line, `{"block"`) {
			changed := []byte(line)
			changed[len(line)-12] ^= 'A' ^ 'B'
			_, err = verify(t, strings.Replace(whole, line, string(changed), 1))
			require.Error(t, err, "with line %d changed", i+1)
		}
	}
	_, err := verify(t, whole+whole)
	require.ErrorContains(t, err, "more follows")
}

func FuzzExport(f *testing.F) {
	n, _ := withAFork(f)
	f.Add(export(f, n))
	f.Add(`{"end":true}`)
	f.Fuzz(func(t *testing.T, text string) {
		if audit, err := verify(t, text); err == nil {
			require.LessOrEqual(t, audit.Blocks, audit.Entries)
		}
	})
}
