// Package xahau is a client for the Xahau ledger: keys, the binary format, and a node's API.
package xahau

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mr-tron/base58"

	"hanse/internal/money"
)

// Blob is bytes that JSON shows as upper-case hex.
type Blob []byte

func (b Blob) String() string               { return fmt.Sprintf("%X", []byte(b)) }
func (b Blob) MarshalText() ([]byte, error) { return []byte(b.String()), nil }

func (b *Blob) UnmarshalText(text []byte) (err error) {
	*b, err = hex.AppendDecode(Blob{}, text)
	return err
}

// Hash names a transaction, a ledger entry or a hook.
type Hash [32]byte

// Half is the first half of the SHA-512 of its parts.
func Half(parts ...[]byte) Hash {
	sum := sha512.Sum512(slices.Concat(parts...))
	return Hash(sum[:32])
}

// ParseHash reads 64 hex digits of either case.
func ParseHash(text string) (Hash, error) {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != len(Hash{}) {
		return Hash{}, fmt.Errorf("%.80q is not 64 hex digits", text)
	}
	return Hash(raw), nil
}

func (h Hash) String() string               { return Blob(h[:]).String() }
func (h Hash) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

func (h *Hash) UnmarshalText(text []byte) (err error) {
	*h, err = ParseHash(string(text))
	return err
}

// Account is an account id. As text it is an r-address.
type Account [20]byte

// BlackHole is an account id to which no key belongs.
var BlackHole = Account{19: 1}

var alphabet = base58.NewAlphabet("rpshnaf39wBUDNEGHJKLM4PQRST7VWXYZ2bcdeCg65jkm8oFqi1tuvAxyz")

func checksum(data []byte) []byte {
	once := sha256.Sum256(data)
	twice := sha256.Sum256(once[:])
	return twice[:4]
}

func encodeChecked(prefix string, body []byte) string {
	data := append([]byte(prefix), body...)
	return base58.EncodeAlphabet(append(data, checksum(data)...), alphabet)
}

func decodeChecked(text, prefix string, size int) (body []byte, ok bool) {
	end := len(prefix) + size
	if len(text) > 2*end {
		return nil, false
	}
	data, err := base58.DecodeAlphabet(text, alphabet)
	if err != nil || len(data) != end+4 || !bytes.Equal(data[end:], checksum(data[:end])) {
		return nil, false
	}
	return bytes.CutPrefix(data[:end], []byte(prefix))
}

// ParseAddress reads an r-address.
func ParseAddress(text string) (Account, error) {
	id, ok := decodeChecked(text, "\x00", len(Account{}))
	if !ok {
		// The text is not repeated, since it may be a seed pasted in the wrong place.
		return Account{}, errors.New("not a Xahau address: one starts with r, has about 34 characters and ends in a checksum")
	}
	return Account(id), nil
}

func (a Account) String() string               { return encodeChecked("\x00", a[:]) }
func (a Account) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText takes "" as the zero account, which is how a pseudo-transaction shows its sender.
func (a *Account) UnmarshalText(text []byte) (err error) {
	*a = (Account{})
	if len(text) > 0 {
		*a, err = ParseAddress(string(text))
	}
	return err
}

// Drops counts millionths of an XAH. In JSON it is a string of digits.
type Drops uint64

const (
	// XAH is one unit of the native currency.
	XAH Drops = 1_000_000
	// MaxDrops is the largest amount that a transaction can carry.
	MaxDrops = 100_000_000_000 * XAH
)

// ParseXAH reads an amount such as "0.25". It never rounds.
func ParseXAH(text string) (Drops, error) {
	// XAH and USDC both have six decimals.
	amount, err := money.ParseUSD(text)
	if err != nil || strings.Contains(text, "$") {
		return 0, fmt.Errorf("%.40q is not an amount of XAH such as 0.25, with at most six decimals", text)
	}
	return Drops(amount), nil
}

// Decimal writes the amount as ParseXAH reads it.
func (d Drops) Decimal() string { return money.Amount(d).Dollars() }

// Minus subtracts, stopping at zero.
func (d Drops) Minus(other Drops) Drops { return d - min(d, other) }

// Bytes is the amount as a hook parameter.
func (d Drops) Bytes() []byte { return binary.BigEndian.AppendUint64(nil, uint64(d)) }

func (d Drops) String() string               { return d.Decimal() + " XAH" }
func (d Drops) MarshalText() ([]byte, error) { return strconv.AppendUint(nil, uint64(d), 10), nil }

func (d *Drops) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 10, 64)
	*d = Drops(n)
	return err
}

// Time counts seconds from the start of the year 2000, as the ledger does.
type Time uint32

const epoch = 946684800

// TimeOf converts to the ledger's count.
func TimeOf(t time.Time) Time { return Time(t.Unix() - epoch) }

// UTC converts from the ledger's count.
func (t Time) UTC() time.Time { return time.Unix(int64(t)+epoch, 0).UTC() }

// Sub is t minus other.
func (t Time) Sub(other Time) time.Duration { return t.UTC().Sub(other.UTC()) }

// Day numbers the UTC day.
func (t Time) Day() uint32 { return uint32(t) / 86400 }
