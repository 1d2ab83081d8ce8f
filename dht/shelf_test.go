package dht

import (
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"hanse/ledger/identity"
)

var epoch = time.Unix(1_800_000_000, 0)

// stub is an unsigned record, which will do for a shelf. With no keys it is a tombstone.
func stub(agent, home int, version uint64, keys ...key) record {
	l := &lease{version: version, line: identity.Line{{Home: identity.NodeKey{byte(home)}}}}
	binary.BigEndian.PutUint32(l.agent[:], uint32(agent))
	if len(keys) == 0 {
		return record{lease: l}
	}
	c := &content{raw: make([]byte, 360), keys: map[key]bool{}}
	for _, k := range keys {
		c.keys[k] = false
	}
	return record{l, c}
}

func stock(s *shelf, from source, home, firstAgent, count int) (kept int) {
	for i := range count {
		if s.put(stub(firstAgent+i, home, 1, key{1}), from, []key{{1}}, epoch.Add(time.Minute)).statuses[0] == stored {
			kept++
		}
	}
	return kept
}

func TestShelfLimits(t *testing.T) {
	far, near := source{name: "11.0.0.0/24", scope: public}, source{name: "peer", scope: loopback}
	size := stub(0, 0, 0, key{1}).size()
	for name, c := range map[string]struct {
		change func(*limits)
		from   source
		want   int
	}{
		"a range under one key": {func(*limits) {}, far, 128},
		"a devnet node":         {func(*limits) {}, near, 1000},
		"one publisher":         {func(l *limits) { l.perPublisher = 10 }, near, 10},
		"one key":               {func(l *limits) { l.perKey = 11 }, near, 11},
		"a range's bytes":       {func(l *limits) { l.bytesPerRange = 12 * size }, far, 12},
		"all bytes":             {func(l *limits) { l.bytes = 13 * size }, near, 13},
		"our own":               {func(l *limits) { *l = limits{} }, self, 1000},
	} {
		l := defaultLimits
		c.change(&l)
		require.Equal(t, c.want, stock(newShelf(testRules, l), c.from, 1, 0, 1000), name)
	}
}

func TestFloodsLeaveRoomForOthers(t *testing.T) {
	for _, change := range []func(*limits){
		func(l *limits) { l.perKey = 500 },
		func(l *limits) { l.bytes = 500 * stub(0, 0, 0, key{1}).size() },
	} {
		l := defaultLimits
		change(&l)
		s := newShelf(testRules, l)
		require.Equal(t, 500, stock(s, source{name: "flood", scope: private}, 1, 0, 1000))
		require.Equal(t, 5, stock(s, source{name: "latecomer", scope: public}, 2, 5000, 5))
		served := map[byte]int{}
		for _, it := range s.under(key{1}, epoch) {
			served[it.lease.line.Last().Home[0]]++
		}
		require.Equal(t, map[byte]int{1: maxEntries - 5, 2: 5}, served)
	}
}

func TestShelfKeepsItsBooks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := limits{bytes: 6000, bytesPerRange: 3500, bytesPerLocalPeer: 5000, perPublisher: 4, perKey: 4, perKeyAndRange: 2}
		s, now := newShelf(testRules, l), epoch
		for range 60 {
			var keys []key
			for _, k := range rapid.SliceOfN(rapid.ByteRange(1, 3), 0, 3).Draw(t, "keys") {
				keys = append(keys, key{k})
			}
			home := rapid.IntRange(0, 3).Draw(t, "home")
			r := stub(rapid.IntRange(0, 9).Draw(t, "agent"), home, rapid.Uint64Range(0, 5).Draw(t, "version"), keys...)
			before := s.get(r.lease.id()).lease
			s.put(r, source{name: fmt.Sprint(home), scope: scope(home % 2)}, keys, now.Add(time.Minute))
			if before != nil {
				require.GreaterOrEqual(t, s.get(r.lease.id()).lease.version, before.version)
			}
			require.LessOrEqual(t, s.total, l.bytes)
			for _, in := range s.indexes {
				require.LessOrEqual(t, len(in.slots), l.perKey)
			}
			now = now.Add(time.Duration(rapid.IntRange(0, 10).Draw(t, "seconds")) * time.Second)
			s.sweep(now)
		}
		s.sweep(now.Add(time.Hour))
		require.Zero(t, s.total+len(s.agents)+len(s.indexes)+len(s.byHome)+len(s.bySource))
	})
}
