// Package xahautest helps tests that use the stand-in ledger.
package xahautest

import (
	"bytes"
	"encoding/binary"
	"encoding/json/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow/xahau"
	"hanse/internal/dev/standin"
)

// Key is the same for the same name.
func Key(name string) *xahau.Key {
	hash := xahau.Half([]byte(name))
	return xahau.Ed25519Key([16]byte(hash[:16]))
}

// Clock stands still until it is moved.
type Clock struct{ elapsed atomic.Int64 }

// Now starts at noon.
func (c *Clock) Now() time.Time {
	return time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC).Add(time.Duration(c.elapsed.Load()))
}

// Advance moves the clock on.
func (c *Clock) Advance(d time.Duration) { c.elapsed.Add(int64(d)) }

// Serve runs a stand-in until the test ends.
func Serve(t testing.TB, options standin.Options, interval time.Duration) (*standin.Server, *xahau.Client) {
	server, err := standin.Serve(options, interval)
	require.NoError(t, err)
	client := xahau.NewClient(server.URL, standin.NetworkID)
	t.Cleanup(server.Stop)
	t.Cleanup(client.Close)
	return server, client
}

// As converts a value through JSON, as a client would receive it.
func As[T any](t testing.TB, value any) (converted T) {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &converted))
	return converted
}

// Instructions of a Module.
var (
	Guard    = []byte{0x41, 1, 0x41, 1, 0x10, 0, 0x1A}
	Accept   = []byte{0x41, 0, 0x41, 0, 0x42, 0, 0x10, 1, 0x1A}
	Rollback = []byte{0x41, 0, 0x41, 0, 0x42, 0, 0x10, 2, 0x1A}
)

// Nops is n instructions that only cost their fee.
func Nops(n int) []byte { return bytes.Repeat([]byte{0x01}, n) }

// Module assembles a hook whose imports are _g, accept and rollback.
func Module(instructions ...[]byte) []byte {
	sized := func(data string) string { return string(binary.AppendUvarint(nil, uint64(len(data)))) + data }
	body := "\x00" + string(slices.Concat(instructions...)) + "\x42\x00\x0B"
	return []byte("\x00asm\x01\x00\x00\x00" +
		"\x01" + sized("\x03\x60\x02\x7F\x7F\x01\x7F\x60\x03\x7F\x7F\x7E\x01\x7E\x60\x01\x7F\x01\x7E") +
		"\x02" + sized("\x03\x03env\x02_g\x00\x00\x03env\x06accept\x00\x01\x03env\x08rollback\x00\x01") +
		"\x03" + sized("\x01\x02") +
		"\x05" + sized("\x01\x00\x01") +
		"\x07" + sized("\x01\x04hook\x00\x03") +
		"\x0A" + sized("\x01"+sized(body)))
}

// Install is a SetHook for code that fires on payments. No code removes the hook.
func Install(code []byte) xahau.Object {
	return xahau.Object{"TransactionType": "SetHook", "Hooks": []xahau.Object{{"Hook": xahau.Object{
		"CreateCode": xahau.Blob(code), "HookOn": xahau.HookOn(0), "HookNamespace": xahau.Hash{}, "HookApiVersion": 0, "Flags": 1,
	}}}}
}

// Flag is an AccountSet that sets or clears a flag.
func Flag(flag uint32, on bool) xahau.Object {
	if on {
		return xahau.Object{"TransactionType": "AccountSet", "SetFlag": flag}
	}
	return xahau.Object{"TransactionType": "AccountSet", "ClearFlag": flag}
}

// Pay is a plain Payment.
func Pay(to xahau.Account, amount xahau.Drops) xahau.Object {
	return xahau.Object{"TransactionType": "Payment", "Destination": to, "Amount": amount}
}
