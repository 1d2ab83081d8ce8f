package call

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAHashCoversTheSaltAndTheCanonicalForm(t *testing.T) {
	long := `"` + strings.Repeat("a", longContent) + `"`
	for written, canonical := range map[string]string{
		` { "b": [1.50, 1e2, "\u00e9\/"], "a": {"z": null, "y": true} }`: `{"a":{"y":true,"z":null},"b":[1.5,100,"é/"]}`,
		`12345678901234567890123`:    `12345678901234567890123`,
		`{"b":` + long + `,"a":0.0}`: `{"a":0,"b":` + long + `}`,
		`{"b":1, "b":2}`:             `{"b":1, "b":2}`,
	} {
		value := jsontext.Value(written)
		want := sha256.Sum256([]byte("salt" + canonical))
		require.Equal(t, hex.EncodeToString(want[:]), ContentHash("salt", value))
		require.Equal(t, hex.EncodeToString(want[:]), StartHash("salt", value)())
		require.Equal(t, written, string(value))
	}
}

func TestAnEnvelopeIsOneLineOfTheSameJSONAtAnySize(t *testing.T) {
	const lookalike = `","input":0,"result":0`
	long := strings.Repeat("a", longContent)
	for _, text := range []string{`{"a": 1}`, `{"a": "` + long + `"}`, "[\n\"" + long + `"]`, "[\r\"" + long + `"]`} {
		request := Request{TraceID: lookalike, Input: jsontext.Value(text), HungUp: true}
		answer := Answer{TraceID: lookalike, Result: jsontext.Value(text), Salt: "salt"}
		requireEncodes(t, request, EncodeRequest)
		requireEncodes(t, answer, EncodeAnswer)
		requireEncodes(t, Result{ID: lookalike, Answer: answer, Rejoined: true}, EncodeResult)
	}
}

func requireEncodes[T any](t *testing.T, envelope T, encode func(T) ([]byte, error)) {
	got, err := encode(envelope)
	require.NoError(t, err)
	want, err := json.Marshal(envelope)
	require.NoError(t, err)
	require.JSONEq(t, string(want), string(got))
	require.False(t, strings.ContainsAny(string(got), "\r\n"))
}

func TestAnAnswerGetsItsReceiptOnce(t *testing.T) {
	answer := Answer{Status: Completed, Result: jsontext.Value(`{"receipt":{}}`), Salt: "salt"}
	open, err := OpenAnswer(answer)
	require.NoError(t, err)
	answer.Receipt = jsontext.Value(`{"signature":"first"}`)
	whole, err := EncodeAnswer(answer)
	require.NoError(t, err)
	require.JSONEq(t, string(whole), string(WithReceipt(open, answer.Receipt)))
	require.Equal(t, whole, WithReceipt(whole, jsontext.Value(`{"signature":"second"}`)))
}
