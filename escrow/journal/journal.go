// Package journal stores each change to a node's USDC, in order of time. Whoever changes the money adds the
// line in the same update, so the two never part.
package journal

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/store"
)

// Journal is the start of the keys of one token's lines.
type Journal string

// Of returns the journal of a token on a chain.
func Of(chain string, token common.Address) Journal {
	return Journal(fmt.Sprintf("journal/%s/%x/", chain, token[:4]))
}

func (j Journal) linePrefix() string  { return string(j) + "line/" }
func (j Journal) totalPrefix() string { return string(j) + "total/" }

func (j Journal) timeKey(at time.Time) string {
	// Unlike UnixNano, Sub does not overflow.
	nanoseconds := max(at.Sub(time.Unix(0, 0)), 0)
	return string(binary.BigEndian.AppendUint64([]byte(j.linePrefix()), uint64(nanoseconds)))
}

func (j Journal) lineKey(at time.Time, name string, index int) string {
	digest := sha256.Sum256([]byte(name))
	return j.timeKey(at) + string(append(digest[:10], byte(index)))
}

// Add stores the lines of one movement, less those of no amount. name tells it from others at the same time.
func (j Journal) Add(tx *store.Tx, name string, lines ...Line) error {
	for i, line := range lines {
		if line.Amount == 0 {
			continue
		}
		tx.Set(j.lineKey(line.Time, name, i), line.encode())
		if err := j.count(tx, line, 1); err != nil {
			return err
		}
	}
	return nil
}

// Amend changes what the first line of a movement says of it. Its time and its amount stay.
func (j Journal) Amend(tx *store.Tx, name string, at time.Time, change func(*Line)) error {
	stored, err := tx.Get(j.lineKey(at, name, 0))
	if err != nil {
		return err
	}
	old, err := decode(at, stored)
	if err != nil {
		return err
	}
	if err := j.count(tx, old, -1); err != nil {
		return err
	}
	line := old
	change(&line)
	line.Time, line.Amount = old.Time, old.Amount
	return j.Add(tx, name, line)
}

// count adds a line to its total, or with a sign of -1 takes it away.
func (j Journal) count(tx *store.Tx, line Line, sign int64) error {
	key := j.totalPrefix() + string(line.Account) + "/" + string(line.Kind)
	stored, err := store.OrZero(tx.Get(key))
	amount, lines := readTotal(stored)
	tx.Set(key, binary.AppendVarint(binary.AppendVarint(nil, amount+sign*int64(line.Amount)), lines+sign))
	return err
}

// readTotal gives zeros for a kind that has no line yet.
func readTotal(stored []byte) (amount, lines int64) {
	amount, size := binary.Varint(stored)
	lines, _ = binary.Varint(stored[max(size, 0):])
	return amount, lines
}

// Lines visits the lines from a time on, oldest first.
func (j Journal) Lines(r store.Reader, since time.Time, visit func(Line)) error {
	prefix := j.linePrefix()
	return r.Scan(prefix, j.timeKey(since), func(key string, value []byte) error {
		nanoseconds := binary.BigEndian.Uint64([]byte(key[len(prefix):][:8]))
		line, err := decode(time.Unix(0, int64(nanoseconds)).UTC(), value)
		if err == nil {
			visit(line)
		}
		return err
	})
}

// Totals sums all lines ever added.
type Totals struct {
	ByAccount map[Account]Amount
	// Lines counts them by kind.
	Lines map[Kind]int64
}

// Totals reads no line.
func (j Journal) Totals(r store.Reader) (Totals, error) {
	totals := Totals{map[Account]Amount{}, map[Kind]int64{}}
	err := r.Scan(j.totalPrefix(), "", func(key string, value []byte) error {
		account, kind, _ := strings.Cut(strings.TrimPrefix(key, j.totalPrefix()), "/")
		amount, lines := readTotal(value)
		totals.ByAccount[Account(account)] += Amount(amount)
		totals.Lines[Kind(kind)] += lines
		return nil
	})
	return totals, err
}
