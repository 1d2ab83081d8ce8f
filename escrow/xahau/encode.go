package xahau

import (
	"cmp"
	"encoding"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// Object is a transaction or a part of one. A value is as JSON would give it, or of the type that
// Decode gives: uint32, string, Hash, Account, Drops, Blob, Object or []Object.
type Object map[string]any

// Get returns a member of a decoded object, or the zero value.
func Get[T any](o Object, name string) T {
	value, _ := o[name].(T)
	return value
}

const (
	objectEnd = 0xE1
	arrayEnd  = 0xF1
	// The longest values that a length prefix of one, two and three bytes can announce.
	shortLength, mediumLength, longLength = 192, 12480, 918744
)

var (
	integerSizes = map[string]int{"UInt8": 1, "UInt16": 2, "UInt32": 4}
	hashSizes    = map[string]int{"Hash128": 16, "Hash160": 20, "Hash256": 32}
)

// Encode writes an object in the binary format. A member that it cannot write is an error.
func (d *Definitions) Encode(o Object) (Blob, error) { return d.appendObject(nil, o) }

func (d *Definitions) appendObject(b []byte, o Object) (_ []byte, err error) {
	for _, name := range slices.SortedFunc(maps.Keys(o), func(x, y string) int { return cmp.Compare(d.code(d.byName[x]), d.code(d.byName[y])) }) {
		field, ok := d.byName[name]
		if !ok {
			return nil, fmt.Errorf("%q is not a field", name)
		}
		if b, err = d.AppendValue(appendHeader(b, d.Types[field.Type], field.Nth), name, o[name]); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return b, nil
}

func appendHeader(b []byte, kind, nth int) []byte {
	first := len(b)
	b = append(b, 0)
	for i, number := range []int{kind, nth} {
		if number < 16 {
			b[first] |= byte(number << (4 - 4*i))
		} else {
			b = append(b, byte(number))
		}
	}
	return b
}

// AppendValue writes a field's value without its header.
func (d *Definitions) AppendValue(b []byte, name string, value any) (_ []byte, err error) {
	switch kind := d.byName[name].Type; kind {
	case "UInt8", "UInt16", "UInt32":
		size := integerSizes[kind]
		if number, named := d.enumOf(name)[textOf(value)]; named {
			value = number
		}
		n, err := strconv.ParseUint(textOf(value), 10, 8*size)
		return append(b, binary.BigEndian.AppendUint64(nil, n)[8-size:]...), err
	case "UInt64":
		n, err := strconv.ParseUint(textOf(value), 16, 64)
		return binary.BigEndian.AppendUint64(b, n), err
	case "Hash128", "Hash160", "Hash256":
		if text := textOf(value); len(text) == 2*hashSizes[kind] {
			return hex.AppendDecode(b, []byte(text))
		}
		return nil, fmt.Errorf("not %d bytes of hex", hashSizes[kind])
	case "Blob":
		data, err := hex.DecodeString(textOf(value))
		if err != nil {
			return nil, err
		}
		return appendPrefixed(b, data)
	case "AccountID":
		account, typed := value.(Account)
		if !typed {
			if account, err = ParseAddress(textOf(value)); err != nil {
				return nil, err
			}
		}
		return appendPrefixed(b, account[:])
	case "Amount":
		return appendAmount(b, value)
	case "STObject":
		if o, ok := asObject(value); ok {
			b, err = d.appendObject(b, o)
			return append(b, objectEnd), err
		}
		return nil, errors.New("not an object")
	case "STArray":
		return d.appendArray(b, value)
	default:
		return nil, fmt.Errorf("the type %q is not supported", kind)
	}
}

func (d *Definitions) appendArray(b []byte, value any) (_ []byte, err error) {
	items, typed := value.([]Object)
	if !typed {
		loose, ok := value.([]any)
		if !ok {
			return nil, errors.New("not an array")
		}
		for _, item := range loose {
			o, _ := asObject(item)
			items = append(items, o)
		}
	}
	for _, item := range items {
		if len(item) != 1 {
			return nil, errors.New("each item must be an object with one member")
		}
		if b, err = d.appendObject(b, item); err != nil {
			return nil, err
		}
	}
	return append(b, arrayEnd), nil
}

func appendPrefixed(b, data []byte) ([]byte, error) {
	switch n := len(data); {
	case n <= shortLength:
		b = append(b, byte(n))
	case n <= mediumLength:
		n -= shortLength + 1
		b = append(b, byte(193+n>>8), byte(n))
	case n <= longLength:
		n -= mediumLength + 1
		b = append(b, byte(241+n>>16), byte(n>>8), byte(n))
	default:
		return nil, fmt.Errorf("over the limit of %d bytes", longLength)
	}
	return append(b, data...), nil
}

func asObject(value any) (Object, bool) {
	if loose, ok := value.(map[string]any); ok {
		return loose, true
	}
	o, ok := value.(Object)
	return o, ok
}

func textOf(value any) string {
	switch v := value.(type) {
	case encoding.TextMarshaler:
		text, _ := v.MarshalText() // This package's types never fail.
		return string(text)
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	}
	return fmt.Sprint(value)
}
