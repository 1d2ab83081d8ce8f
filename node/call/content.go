package call

import (
	"bytes"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"sync"

	"hanse/internal/memory"
	"hanse/ledger/identity"
)

const (
	// canonicalCopies is about how much memory sorting a JSON value takes, in multiples of its size.
	canonicalCopies = 4
	// longContent is the size of an input or a result from which each pass over it counts.
	longContent = 32 << 10
)

// canonicalForm is RFC 8785, but integers keep their digits, so that two large ones never hash alike.
var canonicalForm = json.JoinOptions(jsontext.CanonicalizeRawFloats(true), jsontext.ReorderRawObjects(true))

var hashBuffers = sync.Pool{New: func() any { return new([]byte) }}

// ContentHash is SHA-256 over the salt and the value's canonical JSON.
func ContentHash(salt string, value jsontext.Value) string {
	if len(value) == 0 {
		return ""
	}
	defer memory.Work(canonicalCopies * len(value))()
	buffer := hashBuffers.Get().(*[]byte)
	defer hashBuffers.Put(buffer)
	*buffer = append((*buffer)[:0], salt...)
	*buffer, _ = jsontext.AppendFormat(*buffer, value, canonicalForm) // Invalid JSON is appended as it is.
	return identity.Hash(sha256.Sum256(*buffer)).String()
}

// StartHash is ContentHash for a caller that has other work or a wait ahead. A long value is hashed meanwhile.
func StartHash(salt string, value jsontext.Value) (hash func() string) {
	hash = sync.OnceValue(func() string { return ContentHash(salt, value) })
	if len(value) >= longContent {
		go hash()
	}
	return hash
}

// EncodeRequest writes a request whose input is known to be valid JSON.
func EncodeRequest(r Request) ([]byte, error) { return encodeAround(&r, "input", &r.Input) }

// EncodeAnswer writes an answer whose result is known to be valid JSON.
func EncodeAnswer(a Answer) ([]byte, error) { return encodeAround(&a, "result", &a.Result) }

// OpenAnswer writes an answer that has no receipt yet, and leaves it open for one.
func OpenAnswer(a Answer) ([]byte, error) {
	text, err := EncodeAnswer(a)
	return bytes.TrimSuffix(text, []byte("}")), err
}

// WithReceipt closes an open answer, which ends in its salt. One that is closed has its receipt.
func WithReceipt(answer []byte, receipt jsontext.Value) []byte {
	if bytes.HasSuffix(answer, []byte("}")) {
		return answer
	}
	return slices.Concat(answer, []byte(`,"receipt":`), receipt, []byte("}"))
}

// EncodeResult is EncodeAnswer for the buyer's caller.
func EncodeResult(r Result) ([]byte, error) { return encodeAround(&r, "result", &r.Result) }

// encodeAround writes an envelope on one line. Its named member, if that is long, is copied in and not read again.
func encodeAround(envelope any, name string, member *jsontext.Value) ([]byte, error) {
	content := *member
	if len(content) < longContent || bytes.IndexByte(content, '\n') >= 0 || bytes.IndexByte(content, '\r') >= 0 {
		return json.Marshal(envelope, envelopeForm)
	}
	*member = jsontext.Value("0")
	text, err := json.Marshal(envelope, envelopeForm)
	if err != nil {
		return nil, err
	}
	// Only strings come before the member, and their quotes are escaped.
	label := []byte(`"` + name + `":`)
	before, after, _ := bytes.Cut(text, append(label, '0'))
	return bytes.Join([][]byte{before, label, content, after}, nil), nil
}

// envelopeForm mends a message that was cut in the middle of a character.
var envelopeForm = json.JoinOptions(json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
