package memory

import (
	"math"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestRoomForGarbageFollowsWhatIsScanned(t *testing.T) {
	require.Equal(t, 100, headroomPercent(0, 0))
	require.Equal(t, 100, headroomPercent(30<<20, 10<<20), "a small heap is left as Go has it")
	require.Equal(t, 100, headroomPercent(1<<30, 1<<30), "and so is one that is all pointers")
	require.Equal(t, 25, headroomPercent(256<<20, 10<<20))
	require.Equal(t, 1, headroomPercent(100<<30, 0))
}

func TestOnlyANodeNearTheOrdinarySizeGivesUpRoom(t *testing.T) {
	require.EqualValues(t, ordinaryMemory, softLimit(100<<20, 50<<20))
	require.EqualValues(t, 340<<20, softLimit(300<<20, 80<<20))
	require.EqualValues(t, int64(math.MaxInt64), softLimit(500<<20, 80<<20))
}

func TestTheCollectorIsPacedAfterEachCollection(t *testing.T) {
	t.Setenv("GOGC", "")
	PaceCollector()
	percentIs := func(want func(uint64) bool) func() bool {
		return func() bool {
			runtime.GC()
			sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
			metrics.Read(sample)
			return want(sample[0].Value.Uint64())
		}
	}
	buffer := make([]byte, 512<<20)
	require.Eventually(t, percentIs(func(percent uint64) bool { return percent < 20 }), time.Minute, time.Millisecond)
	runtime.KeepAlive(buffer)
	require.Eventually(t, percentIs(func(percent uint64) bool { return percent == 100 }), time.Minute, time.Millisecond)
}
