package call

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json/v2"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/call/link"
)

// answeredBy returns a buyer's intake, and a seller's honest answer to it.
func answeredBy(t testing.TB, made product, failure *link.Failure) (*intake, Answer) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	seller := &Seller{cfg: Config{Key: key, Log: slog.New(slog.DiscardHandler)}, node: identity.NodeOf(key)}
	w := wanted{Incoming: Incoming{Request: Request{Input: []byte(`"in"`)}}, capability: &manifest.Capability{ID: "echo"}}
	receipt := w.receipt(requestID(seller.node, "", "secret"), "salt")
	answer, err := seller.conclude(&receipt, "salt", made, failure)
	require.NoError(t, err)
	return &intake{Buyer: &Buyer{}, delivery: delivery{Home: Home{Node: seller.node}, Request: w.Request}, capability: w.capability}, answer
}

func TestLittleIsKeptOfAFailureAndItStaysOne(t *testing.T) {
	long := strings.Repeat("é", 1<<16)
	in, honest := answeredBy(t, product{}, &link.Failure{Message: long})
	check := func(answer Answer) (Answer, error) {
		body, err := json.Marshal(answer)
		require.NoError(t, err)
		return in.check(body)
	}
	got, err := check(honest)
	require.NoError(t, err)
	require.Equal(t, "service_failed", got.Error.Code)
	require.Len(t, []rune(got.Error.Message), 500)

	padded := honest
	padded.TraceID = long
	_, err = check(padded)
	require.True(t, fault.Is(err, "bad_answer"))
	padded = honest
	padded.Receipt = slices.Concat([]byte("{"), bytes.Repeat([]byte(" "), maxReceiptBytes), honest.Receipt[1:])
	_, err = VerifyReceipt(padded.Receipt, identity.NetworkID{})
	require.ErrorContains(t, err, "over")
}

// FuzzAnswer checks that no change to a seller's answer gets another result past the buyer.
func FuzzAnswer(f *testing.F) {
	in, answer := answeredBy(f, product{result: []byte(`"out"`)}, nil)
	honest, err := json.Marshal(answer)
	require.NoError(f, err)
	_, err = in.check(honest)
	require.NoError(f, err)

	f.Add(honest)
	f.Add(bytes.Replace(honest, []byte(`"out"`), []byte(`"lie"`), 1))
	f.Add(bytes.Replace(honest, []byte(`"salt":"salt"`), []byte(`"salt":"sal"`), 1))
	f.Fuzz(func(t *testing.T, body []byte) {
		if got, err := in.check(body); err == nil {
			require.JSONEq(t, `"out"`, string(got.Result))
		}
	})
}

// FuzzEvents checks that whatever a service streams, the buyer gets the stored events and then the node's answer.
func FuzzEvents(f *testing.F) {
	for _, seed := range []string{"", "data: a\r\n\r\n", "data: a\n", answerMark + "data: {}\n\n", answerMark[:len(answerMark)-1], strings.Repeat("x", 4096) + answerMark} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		var stored, received bytes.Buffer
		require.NoError(t, copyServiceEvents(&stored, bytes.NewReader(sent)))
		stream := ThenAnswer(io.NopCloser(bytes.NewReader(stored.Bytes())), func() ([]byte, error) { return []byte("42"), nil })
		answer, err := ReadEvents(&received, stream)
		require.NoError(t, err)
		require.Equal(t, "42\n\n", string(answer))
		require.Equal(t, stored.String(), received.String())
	})
}
