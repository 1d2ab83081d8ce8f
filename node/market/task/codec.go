package task

import (
	"time"

	"github.com/fxamacker/cbor/v2"
)

// Entries, messages between nodes and stored records are CBOR maps with integer keys: a busy host
// would outrun its chain's byte rate with JSON. Keys are for ever, and new ones must be optional.
// Only constant options can make these two fail.
var (
	encoder, _ = cbor.EncOptions{}.EncMode()
	decoder, _ = cbor.DecOptions{DupMapKey: cbor.DupMapKeyEnforcedAPF, MaxArrayElements: 4096, MaxMapPairs: 64}.DecMode()
)

// Encode cannot fail on this package's plain types.
func Encode(value any) []byte {
	raw, _ := encoder.Marshal(value)
	return raw
}

func Decode[T any](raw []byte) (value T, err error) {
	err = decoder.Unmarshal(raw, &value)
	return value, err
}

// Millis is a Unix time, or a span, in milliseconds. A zero time means "not yet".
type Millis int64

func MillisOf(t time.Time) Millis { return Millis(t.UnixMilli()) }

func Span(d time.Duration) Millis { return Millis(d.Milliseconds()) }

// Time reads m as a time.
func (m Millis) Time() time.Time { return time.UnixMilli(int64(m)).UTC() }

// Duration reads m as a span.
func (m Millis) Duration() time.Duration { return time.Duration(m) * time.Millisecond }
