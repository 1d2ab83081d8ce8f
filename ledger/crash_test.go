package ledger_test

import (
	"bufio"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/store"
	"hanse/ledger"
	lt "hanse/ledger/ledgertest"
)

var kills = flag.Int("kills", 100, "how often to kill the writer")

const writerDir = "TEST_LEDGER_WRITER_DIR"

func openOnDisk(t *testing.T, dir string) *lt.Node {
	s, err := store.Open(dir, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return lt.New(t, "writer", func(c *ledger.Config) { c.Store = s })
}

// writeUntilKilled prints each block as peers would hear of it, and each entry once it is acknowledged.
func writeUntilKilled(t *testing.T, dir string) {
	n := openOnDisk(t, dir)
	n.Announce(func(b *ledger.Block, _ *ledger.Fork) { fmt.Printf("block %d %s\n", b.Position, b.Hash) })
	go n.Run(t.Context())
	for writer := range 8 {
		go func() {
			for {
				// Some blocks are large enough for Badger's value log.
				name, size := fmt.Sprint(rand.Uint64()), 200
				if rand.N(100) == 0 {
					size = 40 << 10
				}
				entry := ledger.Entry{Type: lt.Note, Body: []byte(name + strings.Repeat(" ", size))}
				var err error
				if writer%2 == 0 {
					_, err = n.Append(t.Context(), entry)
				} else {
					err = n.Config.Store.Update(func(tx *store.Tx) error { _, err := n.Stage(tx, entry); return err })
				}
				if err != nil {
					panic(err)
				}
				fmt.Printf("entry 0 %s\n", name)
			}
		}()
	}
	time.Sleep(time.Minute)
}

func TestKillingTheWriterLosesNothingAndForksNothing(t *testing.T) {
	if dir := os.Getenv(writerDir); dir != "" {
		writeUntilKilled(t, dir)
		return
	}
	rounds := *kills
	if testing.Short() {
		rounds = 5
	}
	dir, acknowledged, heard := t.TempDir(), map[string]bool{}, map[ledger.Position]string{}
	for round := range rounds {
		writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run", "^"+t.Name()+"$")
		writer.Env, writer.Stderr = append(os.Environ(), writerDir+"="+dir), os.Stderr
		out, err := writer.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, writer.Start())
		kill := func() { _ = writer.Process.Kill() }
		// Every fifth kill may come while the store is still recovering from the last.
		if round%5 == 4 {
			time.AfterFunc(rand.N(60*time.Millisecond), kill)
		}
		killSoon := sync.OnceFunc(func() { time.AfterFunc(rand.N(20*time.Millisecond), kill) })
		blocks, entries := 0, 0
		for lines := bufio.NewScanner(out); lines.Scan(); {
			var kind, name string
			var at ledger.Position
			if _, err := fmt.Sscan(lines.Text(), &kind, &at, &name); err != nil {
				t.Errorf("round %d: the writer says: %s", round, lines.Text())
				continue
			}
			if kind == "entry" {
				acknowledged[name] = true
				entries++
			} else {
				require.NotContains(t, heard, at, "a second block for one place")
				heard[at] = name
				blocks++
			}
			if blocks >= 1 && entries >= 2 {
				killSoon()
			}
		}
		require.Error(t, writer.Wait())
		require.False(t, t.Failed())
	}

	n := openOnDisk(t, dir)
	require.NoError(t, n.Flush(t.Context()))
	held := map[string]int{}
	require.NoError(t, n.Follow(lt.Note).Read(ledger.Follower{Add: func(r ledger.Record) { held[strings.TrimSpace(string(r.Body))]++ }}))
	for name := range acknowledged {
		require.Equal(t, 1, held[name])
	}
	for at, hash := range heard {
		b, err := n.Block(ledger.Place{Node: n.Self(), Position: at})
		require.NoError(t, err)
		require.Equal(t, hash, b.Hash.String())
	}
	audit, err := verify(t, export(t, n))
	require.NoError(t, err)
	require.Equal(t, len(held), audit.Entries)
	require.Len(t, n.Chain(n.Self()).Heads, 1, "a crash costs no epoch")
	require.Greater(t, len(acknowledged), rounds)
	t.Logf("%d kills, %d entries acknowledged, %d blocks", rounds, len(acknowledged), audit.Blocks)
}
