// Package money holds amounts of USDC as integers of its smallest unit.
package money

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// Amount counts millionths of a dollar. In JSON it is a string of digits.
type Amount uint64

const (
	// USD is one dollar.
	USD Amount = 1_000_000
	// Max bounds every parsed amount, so that sums of thousands cannot overflow.
	Max = 1_000_000_000 * USD

	decimals = 6
)

var decimalForm = regexp.MustCompile(`^(\d+)(?:\.(\d*))?$|^\.(\d+)$`)

// ParseUSD reads dollars such as "0.40". It never rounds.
func ParseUSD(text string) (Amount, error) {
	parts := decimalForm.FindStringSubmatch(text)
	if parts == nil {
		return 0, fmt.Errorf("%q is not an amount: write dollars with digits and a point, such as 0.40", text)
	}
	fraction := strings.TrimRight(parts[2]+parts[3], "0")
	if len(fraction) > decimals {
		return 0, fmt.Errorf("%q has more than six decimals, which USDC cannot hold", text)
	}
	amount, err := ParseAtomic(parts[1] + fraction + strings.Repeat("0", decimals-len(fraction)))
	if err != nil {
		return 0, fmt.Errorf("%q is over the limit of %s", text, Max)
	}
	return amount, nil
}

// ParseAtomic reads a count of the smallest unit.
func ParseAtomic(text string) (Amount, error) {
	units, err := strconv.ParseUint(text, 10, 64)
	if err != nil || Amount(units) > Max {
		return 0, fmt.Errorf("%q is not a whole number of atomic units up to %s", text, Max.Atomic())
	}
	return Amount(units), nil
}

// Atomic writes the count of the smallest unit.
func (a Amount) Atomic() string { return strconv.FormatUint(uint64(a), 10) }

// Dollars writes the amount with two to six decimals.
func (a Amount) Dollars() string {
	// Adding a dollar keeps the fraction's leading zeros.
	fraction := (USD + a%USD).Atomic()[1:]
	return (a / USD).Atomic() + "." + fraction[:2] + strings.TrimRight(fraction[2:], "0")
}

func (a Amount) String() string { return a.Dollars() + " USDC" }

// Big returns the amount as contracts take it.
func (a Amount) Big() *big.Int { return new(big.Int).SetUint64(uint64(a)) }

// FromBig converts a number of atomic units that is not negative, stopping at Max.
func FromBig(units *big.Int) Amount {
	if units.Cmp(Max.Big()) > 0 {
		return Max
	}
	return Amount(units.Uint64())
}

// Minus subtracts, stopping at zero.
func (a Amount) Minus(b Amount) Amount { return a - min(a, b) }

func (a Amount) MarshalText() ([]byte, error) { return []byte(a.Atomic()), nil }

func (a *Amount) UnmarshalText(text []byte) (err error) {
	*a, err = ParseAtomic(string(text))
	return err
}
