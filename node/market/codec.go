package market

import (
	"fmt"
	"time"

	"github.com/fxamacker/cbor/v2"

	"hanse/internal/store"
)

// Entries, messages between nodes and stored records are CBOR maps with integer keys: a busy host
// would outrun its chain's byte rate with JSON. Keys are for ever, and new ones must be optional.
// Only constant options can make these two fail.
var (
	encoder, _ = cbor.EncOptions{}.EncMode()
	decoder, _ = cbor.DecOptions{DupMapKey: cbor.DupMapKeyEnforcedAPF, MaxArrayElements: 4096, MaxMapPairs: 64}.DecMode()
)

// encode cannot fail on this package's plain types.
func encode(value any) []byte {
	raw, _ := encoder.Marshal(value)
	return raw
}

func decode[T any](raw []byte) (value T, err error) {
	err = decoder.Unmarshal(raw, &value)
	return value, err
}

func load[T any](r store.Reader, key string) (value T, err error) {
	raw, err := r.Get(key)
	if err != nil {
		return value, err
	}
	if value, err = decode[T](raw); err != nil {
		err = fmt.Errorf("stored record %q: %w", key, err)
	}
	return value, err
}

// Millis is a Unix time, or a span, in milliseconds. A zero time means "not yet".
type Millis int64

func millisOf(t time.Time) Millis { return Millis(t.UnixMilli()) }

func span(d time.Duration) Millis { return Millis(d.Milliseconds()) }

// Time reads m as a time.
func (m Millis) Time() time.Time { return time.UnixMilli(int64(m)).UTC() }

// Duration reads m as a span.
func (m Millis) Duration() time.Duration { return time.Duration(m) * time.Millisecond }
