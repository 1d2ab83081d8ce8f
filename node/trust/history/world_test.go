package history

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"hanse/gossip"
	"hanse/ledger"
)

const day = 24 * time.Hour

// clock is shared by all nodes of a test.
type clock struct{ millis atomic.Int64 }

func newClock() *clock {
	c := new(clock)
	c.millis.Store(time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli())
	return c
}

func (c *clock) now() time.Time { return time.UnixMilli(c.millis.Load()).UTC() }

func (c *clock) skip(d time.Duration) { c.millis.Add(d.Milliseconds()) }

func operator(i int) string { return fmt.Sprint("operator ", i) }

func bootstrap() gossip.Role { return gossip.Bootstrap }

func asking(peer *ledger.Ledger) gossip.Ask {
	return func(_ context.Context, request []byte) ([]byte, error) { return gossip.Answer(peer, request) }
}
