package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/escrow/journal"
	"hanse/internal/dev/devnet"
	"hanse/node/statement"
)

// checkStatement holds a quiet node's statement against its balance. All that came from outside is its first funds.
func checkStatement(t *testing.T, n *devnet.Node) (s statement.Statement) {
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		s = mustJSON[statement.Statement](t, n.Dir, "statement")
		var sum journal.Amount
		for _, line := range s.Lines {
			sum += line.Amount
			assert.NotEqual(c, journal.Difference, line.Kind, n.Dir)
		}
		assert.Empty(c, s.Problem, n.Dir)
		assert.Equal(c, journal.In(balanceOf(t, n))+s.InChannels, sum, n.Dir)
		assert.Equal(c, journal.In(devnet.Funds), s.Of(journal.Outside), "%s: %+v", n.Dir, s.Lines[:min(len(s.Lines), 40)])
	}, 2*time.Minute, time.Second)
	return s
}
