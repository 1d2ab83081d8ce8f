package xahau

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strconv"
)

const maxNesting = 10

// Decode reads the binary format, and accepts only the bytes that Encode would write.
func (d *Definitions) Decode(blob []byte) (Object, error) {
	r := &reader{defs: d, rest: blob}
	o := Object{}
	for len(r.rest) > 0 && r.err == nil {
		r.member(o, 0)
	}
	if r.err != nil {
		return nil, r.err
	}
	if again, err := d.Encode(o); err != nil || !bytes.Equal(again, blob) {
		return nil, errors.New("the bytes are not in canonical form")
	}
	return o, nil
}

// reader yields zeros after its first error.
type reader struct {
	defs *Definitions
	rest []byte
	err  error
}

func (r *reader) fail(format string, args ...any) {
	r.err = cmp.Or(r.err, fmt.Errorf(format, args...))
}

func (r *reader) take(n int) Blob {
	if n > len(r.rest) {
		r.fail("the bytes end too soon")
		return make(Blob, n)
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) number(size int) (n uint64) {
	for _, b := range r.take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (r *reader) prefixed() Blob {
	switch first := int(r.number(1)); {
	case first <= shortLength:
		return r.take(first)
	case first < 241:
		return r.take(shortLength + 1 + (first-193)<<8 + int(r.number(1)))
	default:
		return r.take(mediumLength + 1 + (first-241)<<16 + int(r.number(2)))
	}
}

// before reports whether more comes before the end marker, which it consumes.
func (r *reader) before(marker byte) bool {
	if len(r.rest) > 0 && r.rest[0] == marker {
		r.rest = r.rest[1:]
		return false
	}
	return r.err == nil
}

func (r *reader) member(into Object, depth int) {
	first := r.number(1)
	kind, nth := first>>4, first&15
	if kind == 0 {
		kind = r.number(1)
	}
	if nth == 0 {
		nth = r.number(1)
	}
	switch field, ok := r.defs.byCode[uint32(kind<<16|nth)]; {
	case !ok:
		r.fail("field %d of type %d is not defined", nth, kind)
	case depth > maxNesting:
		r.fail("objects nest more than %d deep", maxNesting)
	default:
		into[field.Name] = r.value(field, depth)
	}
}

func (r *reader) value(field NamedField, depth int) any {
	switch field.Type {
	case "UInt8", "UInt16", "UInt32":
		n := r.number(integerSizes[field.Type])
		for name, number := range r.defs.enumOf(field.Name) {
			if number == int(n) {
				return name
			}
		}
		return uint32(n)
	case "UInt64":
		return strconv.FormatUint(r.number(8), 16)
	case "Hash256":
		return Hash(r.take(len(Hash{})))
	case "Hash128", "Hash160":
		return r.take(hashSizes[field.Type])
	case "Blob":
		return r.prefixed()
	case "AccountID":
		var account Account
		copy(account[:], r.prefixed())
		return account
	case "Amount":
		return r.amount()
	case "STObject":
		o := Object{}
		for r.before(objectEnd) {
			r.member(o, depth+1)
		}
		return o
	case "STArray":
		items := []Object{}
		for r.before(arrayEnd) {
			item := Object{}
			r.member(item, depth+1)
			items = append(items, item)
		}
		return items
	}
	r.fail("the type %q is not supported", field.Type)
	return nil
}
