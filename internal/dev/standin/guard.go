package standin

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

const (
	minCodeSize, maxCodeSize = 63, 65535
	maxInstructions          = 65535
	maxBlockDepth            = 16
)

// Counts are a hook's worst-case instruction counts, which are its fees in drops.
type Counts struct{ Hook, Callback uint64 }

// cursor reads WebAssembly, and yields zeros past the end.
type cursor []byte

func (c *cursor) take(n uint64) cursor {
	taken := (*c)[:min(n, uint64(len(*c)))]
	*c = (*c)[len(taken):]
	return taken
}

func (c *cursor) byte() byte {
	if taken := c.take(1); len(taken) == 1 {
		return taken[0]
	}
	return 0
}

// leb also skips a signed number.
func (c *cursor) leb() uint64 {
	size := slices.IndexFunc(*c, func(b byte) bool { return b < 0x80 }) + 1
	n, _ := binary.Uvarint(c.take(uint64(size)))
	return n
}

// CheckGuards applies the ledger's static rules to a valid WebAssembly 1.0 module: it calls only
// imports, every loop starts with its guard, and its worst case is bounded.
func CheckGuards(code []byte) (Counts, error) {
	if len(code) < minCodeSize || len(code) > maxCodeSize {
		return Counts{}, fmt.Errorf("a hook has %d to %d bytes", minCodeSize, maxCodeSize)
	}
	const custom, imports, exports, bodies, function = 0, 2, 7, 10, 0
	var imported []string
	names, counts := map[uint64]string{}, map[string]uint64{}
	for module := cursor(code[8:]); len(module) > 0; {
		id := module.byte()
		section := module.take(module.leb())
		if id == custom {
			return Counts{}, errors.New("a hook has no custom sections")
		}
		for i := range min(section.leb(), uint64(len(section))) {
			switch id {
			case imports:
				from, name := string(section.take(section.leb())), string(section.take(section.leb()))
				if _, known := hookAPI[name]; from != "env" || !known || section.byte() != function {
					return Counts{}, fmt.Errorf("the stand-in has no import %s.%s", from, name)
				}
				section.leb()
				imported = append(imported, name)
			case exports:
				if name, kind, index := section.take(section.leb()), section.byte(), section.leb(); kind == function {
					names[index] = string(name)
				}
			case bodies:
				count, err := worstCase(section.take(section.leb()), imported)
				if err != nil {
					return Counts{}, err
				}
				counts[names[uint64(len(imported))+i]] = count
			}
		}
	}
	if counts["hook"] == 0 || !slices.Contains(imported, "_g") {
		return Counts{}, errors.New("a hook exports hook and imports _g")
	}
	return Counts{counts["hook"], counts["cbak"]}, nil
}

// worstCase adds up all branches. An instruction in a loop counts as often as the loop's guard allows.
func worstCase(body cursor, imported []string) (total uint64, err error) {
	for range min(body.leb(), uint64(len(body))) {
		body.leb()
		body.byte()
	}
	for bounds := []uint64{1}; len(bounds) > 0; {
		bound := bounds[len(bounds)-1]
		total += bound
		if total >= maxInstructions || len(bounds) > maxBlockDepth+1 {
			return 0, errors.New("the hook is too long or nests too deep")
		}
		switch op := body.byte(); {
		case op == 0x02, op == 0x04: // block, if
			body.byte()
			bounds = append(bounds, bound)
		case op == 0x03: // loop
			body.byte()
			first, _, second, most, call, callee := body.byte(), body.leb(), body.byte(), body.leb(), body.byte(), body.leb()
			if first != 0x41 || second != 0x41 || most == 0 || call != 0x10 || int(callee) != slices.Index(imported, "_g") {
				return 0, errors.New("a loop does not start with its guard")
			}
			bounds = append(bounds, min(most, maxInstructions))
		case op == 0x0B: // end
			bounds = bounds[:len(bounds)-1]
		case op == 0x0E: // br_table
			for range min(body.leb(), uint64(len(body))) + 1 {
				body.leb()
			}
		case op == 0x10: // call
			if body.leb() >= uint64(len(imported)) {
				return 0, errors.New("a hook calls only imports")
			}
		case op == 0x11, op == 0x40, op > 0xBF:
			return 0, fmt.Errorf("a hook may not use the instruction %#x", op)
		case op >= 0x28 && op <= 0x3E: // loads and stores
			body.leb()
			body.leb()
		case op == 0x0C, op == 0x0D, op >= 0x20 && op <= 0x24, op == 0x3F, op == 0x41, op == 0x42:
			body.leb()
		case op == 0x43, op == 0x44: // float constants
			body.take(4 << (op - 0x43))
		}
	}
	return total, nil
}
