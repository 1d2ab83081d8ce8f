package pace

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestBusyKeyStaysLimitedWhileOthersComeAndGo(t *testing.T) {
	limits, now := New[string](4), time.Unix(1e9, 0)
	require.True(t, limits.Allow("busy", 1, time.Hour, now))
	for i := range 20 {
		require.True(t, limits.Allow(strconv.Itoa(i), 1, time.Hour, now))
		require.False(t, limits.Allow("busy", 1, time.Hour, now))
	}
	require.True(t, limits.Allow("busy", 1, time.Hour, now.Add(time.Hour+time.Second)))
}
