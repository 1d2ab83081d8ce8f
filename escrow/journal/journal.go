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
	return string(binary.BigEndian.AppendUint64([]byte(j.linePrefix()), uint64(at.UnixNano())))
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
		if err := j.count(tx, line, line.Amount); err != nil {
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
	if err := j.count(tx, old, -old.Amount); err != nil {
		return err
	}
	line := old
	change(&line)
	line.Time, line.Amount = old.Time, old.Amount
	return j.Add(tx, name, line)
}

func (j Journal) count(tx *store.Tx, line Line, amount Amount) error {
	key := j.totalPrefix() + string(line.Account) + "/" + string(line.Kind)
	stored, err := store.OrZero(tx.Get(key))
	total, _ := binary.Varint(stored) // A kind with no line yet has zero.
	tx.Set(key, binary.AppendVarint(nil, total+int64(amount)))
	return err
}

// Lines visits the lines from a time on, oldest first.
func (j Journal) Lines(r store.Reader, since time.Time, visit func(Line)) error {
	prefix, from := j.linePrefix(), ""
	if since.Unix() > 0 {
		from = j.timeKey(since)
	}
	return r.Scan(prefix, from, func(key string, value []byte) error {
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
	ByKind    map[Kind]Amount
}

// Totals reads no line.
func (j Journal) Totals(r store.Reader) (Totals, error) {
	totals := Totals{map[Account]Amount{}, map[Kind]Amount{}}
	err := r.Scan(j.totalPrefix(), "", func(key string, value []byte) error {
		account, kind, _ := strings.Cut(strings.TrimPrefix(key, j.totalPrefix()), "/")
		total, _ := binary.Varint(value)
		totals.ByAccount[Account(account)] += Amount(total)
		totals.ByKind[Kind(kind)] += Amount(total)
		return nil
	})
	return totals, err
}
