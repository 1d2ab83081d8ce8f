package xahau

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	issuedBit   = 1 << 63
	positiveBit = 1 << 62
	// An issued amount is a mantissa of 16 digits times ten to an exponent, which is stored plus 97.
	mantissaBits, mantissaDigits = 54, 16
	minExponent, maxExponent     = -96, 80
	exponentBias                 = 97
	currencySize                 = 20
)

var decimal = regexp.MustCompile(`^(-?)(\d+)(?:\.(\d*))?(?:[eE]([-+]?\d{1,3}))?$`)

func appendAmount(b []byte, value any) ([]byte, error) {
	issued, ok := asObject(value)
	if !ok {
		drops, err := strconv.ParseUint(textOf(value), 10, 64)
		if err != nil || Drops(drops) > MaxDrops {
			return nil, errors.New("not an amount of drops")
		}
		return binary.BigEndian.AppendUint64(b, drops|positiveBit), nil
	}
	number, err := issuedNumber(textOf(issued["value"]))
	if err != nil {
		return nil, err
	}
	code := textOf(issued["currency"])
	currency, err := hex.DecodeString(code)
	if len(code) == 3 {
		currency = make([]byte, currencySize)
		copy(currency[12:], code)
	} else if err != nil || len(currency) != currencySize {
		return nil, errors.New("a currency is three characters or 40 hex digits")
	}
	issuer, err := ParseAddress(textOf(issued["issuer"]))
	return append(append(binary.BigEndian.AppendUint64(b, number), currency...), issuer[:]...), err
}

func issuedNumber(text string) (uint64, error) {
	parts := decimal.FindStringSubmatch(text)
	if parts == nil {
		return 0, fmt.Errorf("%.40q is not a decimal number", text)
	}
	all := strings.TrimLeft(parts[2]+parts[3], "0")
	if all == "" {
		return issuedBit, nil
	}
	digits := strings.TrimRight(all, "0")
	exponent, _ := strconv.Atoi(parts[4]) // An absent one is zero.
	exponent += len(all) - len(parts[3]) - mantissaDigits
	if len(digits) > mantissaDigits || exponent < minExponent || exponent > maxExponent {
		return 0, fmt.Errorf("%.40q does not fit an issued amount", text)
	}
	number, err := strconv.ParseUint(digits+strings.Repeat("0", mantissaDigits-len(digits)), 10, 64)
	if parts[1] == "" {
		number |= positiveBit
	}
	return issuedBit | uint64(exponent+exponentBias)<<mantissaBits | number, err
}

func (r *reader) amount() any {
	number := binary.BigEndian.Uint64(r.take(8))
	if number&issuedBit == 0 {
		return Drops(number &^ positiveBit)
	}
	value := "0"
	if number != issuedBit {
		value = fmt.Sprintf("%de%d", number&(1<<mantissaBits-1), int(number>>mantissaBits&0xFF)-exponentBias)
		if number&positiveBit == 0 {
			value = "-" + value
		}
	}
	return Object{"value": value, "currency": r.take(currencySize).String(), "issuer": Account(r.take(len(Account{})))}
}
