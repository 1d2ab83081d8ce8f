//go:build soak

package channel

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSoakModel(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			for what, count := range runModel(t, seed, 10_000) {
				seen[what] += count
			}
			for i := range uint64(5) {
				runCheats(t, 5*seed+i)
			}
		})
	}
	t.Log(seen)
	for _, what := range []string{"buyer killed", "seller killed", "buyer restored", "seller restored", "lost answer", "unanswered", "withdrawal", "reorganisation"} {
		require.Positive(t, seen[what], what)
	}
}
