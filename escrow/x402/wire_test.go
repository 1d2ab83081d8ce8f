package x402

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"
	sdk "github.com/x402-foundation/x402/go/v2"
	exactclient "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/client"
	signers "github.com/x402-foundation/x402/go/v2/signers/evm"
	"github.com/x402-foundation/x402/go/v2/types"

	"hanse/escrow"
	"hanse/ledger/network"
)

var (
	sampleChain = network.Chain{Network: "eip155:84532", Token: common.Address{0x70}, TokenName: "USDC", TokenVersion: "7"}
	sampleOffer = escrow.Offer{PayTo: payee, Amount: price, Lifetime: time.Minute, Extra: map[string]string{"claim": "secret"}}

	sampleTransfer = escrow.Transfer{
		Chain: sampleChain.Network, Token: sampleChain.Token, From: common.Address{1}, To: payee, Amount: price,
		ValidAfter: 5, ValidBefore: 1_800_000_000, Nonce: common.Hash{2}, Signature: []byte{3, 4},
	}
)

func decoded(t *testing.T, header string) string {
	text, err := base64.StdEncoding.DecodeString(header)
	require.NoError(t, err)
	return string(text)
}

func edited(t *testing.T, header, from, to string) string {
	text := decoded(t, header)
	require.Contains(t, text, from)
	return base64.StdEncoding.EncodeToString([]byte(strings.Replace(text, from, to, 1)))
}

func TestStockClientPaysOurChallenge(t *testing.T) {
	w := newWorld(t)
	header, body := challenge(w.terms, sampleOffer, "http://localhost/call", "a call", "")
	require.Equal(t, string(body), decoded(t, header))
	var challenge types.PaymentRequired
	require.NoError(t, json.Unmarshal(body, &challenge))

	signer, err := signers.NewClientSignerFromPrivateKey(hexutil.Encode(crypto.FromECDSA(w.payer)))
	require.NoError(t, err)
	client := sdk.Newx402Client().Register("eip155:84532", exactclient.NewExactEvmScheme(signer, nil))
	chosen, err := client.SelectPaymentRequirements(challenge.Accepts)
	require.NoError(t, err)
	payload, err := client.CreatePaymentPayload(w.ctx, chosen, challenge.Resource, nil)
	require.NoError(t, err)
	text, err := json.Marshal(payload)
	require.NoError(t, err)

	transfer, extra, err := ReadPayment(base64.StdEncoding.EncodeToString(text))
	require.NoError(t, err)
	require.Equal(t, sampleOffer.Extra, extra)
	r := w.rail()
	since, err := r.Verify(w.ctx, transfer)
	require.NoError(t, err)
	outcome := w.settle(r, transfer, since)
	require.JSONEq(t, `{"success":true,"payer":"`+addressOf(w.payer).Hex()+`","transaction":"`+outcome.Transaction.Hex()+
		`","network":"eip155:84532","amount":"10000"}`, decoded(t, SettledHeader(transfer, outcome)))
}

func TestOnlySettledIsReportedAsSuccess(t *testing.T) {
	for _, state := range []escrow.State{escrow.Pending, escrow.Diverted, escrow.Expired} {
		var response sdk.SettleResponse
		require.NoError(t, json.Unmarshal([]byte(decoded(t, SettledHeader(sampleTransfer, escrow.Outcome{State: state}))), &response))
		require.False(t, response.Success)
		require.NotEmpty(t, response.ErrorReason)
	}
}

func TestChallengeStaysSmall(t *testing.T) {
	for _, letter := range []string{"é", "\x01", "\xff", `"`} {
		long := "a" + strings.Repeat(letter, 20_000)
		header, _ := challenge(sampleChain, sampleOffer, long, long, long)
		require.Less(t, len(header), 8<<10)
		offer, err := ReadChallenge(header, sampleChain)
		require.NoError(t, err)
		require.Equal(t, sampleOffer, offer)
	}
}

func TestBuyerTakesOnlyItsOwnToken(t *testing.T) {
	header, _ := challenge(sampleChain, sampleOffer, "http://localhost/call", "", "")
	for from, to := range map[string]string{
		`"x402Version":2`: `"x402Version":1`, `"exact"`: `"upto"`, `84532`: `8453`, `"asset":"0x70`: `"asset":"0x71`,
		`"name":"USDC"`: `"name":"USD Coin"`, `"version":"7"`: `"version":"2"`, `"claim"`: `"assetTransferMethod"`,
		`"10000"`: `"-1"`, `"payTo":"0x`: `"payTo":"`, `"maxTimeoutSeconds":60`: `"maxTimeoutSeconds":0`,
		`"USDC"`: `["USDC"]`, `{`: `[`,
	} {
		_, err := ReadChallenge(edited(t, header, from, to), sampleChain)
		require.Error(t, err, to)
	}
	offer, err := ReadChallenge(edited(t, header, `"accepts":[`, `"accepts":[{"scheme":"exact","network":"solana:dev"},`), sampleChain)
	require.NoError(t, err)
	require.Equal(t, sampleOffer, offer)
}

func TestReadPaymentNamesTheFault(t *testing.T) {
	header := PaymentHeader(sampleChain, sampleOffer, sampleTransfer)
	transfer, extra, err := ReadPayment(header)
	require.NoError(t, err)
	require.Equal(t, sampleTransfer, transfer)
	require.Equal(t, sampleOffer.Extra, extra)

	for faulty, want := range map[string]string{
		"":                                 "not an x402 message",
		"not base64!":                      "not base64",
		strings.Repeat("A", headerLimit+4): "over 16384 bytes",
		edited(t, header, `"x402Version":2`, `"x402Version":1`):         "version 1",
		edited(t, header, `"accepted"`, `"other"`):                      "accepted",
		edited(t, header, `"exact"`, `"upto"`):                          "only the exact scheme",
		edited(t, header, `"claim"`, `"assetTransferMethod"`):           "EIP-3009",
		edited(t, header, `"payload"`, `"other"`):                       "no EIP-3009 authorization",
		edited(t, header, `"value":"10000"`, `"value":"1e4"`):           "value is",
		edited(t, header, `"value":"10000"`, `"value":"1","value":"2"`): "not an x402 message",
		edited(t, header, `"1800000000"`, `"99999999999999999999"`):     "validBefore is",
		edited(t, header, `"validAfter":"5"`, `"validAfter":"-5"`):      "validAfter is",
		edited(t, header, `"nonce":"0x02`, `"nonce":"0x`):               "nonce is",
		edited(t, header, `"0x0304"`, `"0x"`):                           "signature must have",
	} {
		_, _, err := ReadPayment(faulty)
		require.ErrorAs(t, err, new(*escrow.Refusal))
		require.ErrorContains(t, err, want)
	}
}

// FuzzReadPayment holds that whatever is read can be written again, and handled without a panic.
func FuzzReadPayment(f *testing.F) {
	f.Add(escrow.Marshal(payment(sampleChain, sampleOffer, sampleTransfer)))
	wrapped := sampleTransfer
	wrapped.Signature = common.FromHex(strings.Repeat("00", 160) + strings.Repeat("6492", 16))
	f.Add(escrow.Marshal(payment(sampleChain, sampleOffer, wrapped)))
	f.Fuzz(func(t *testing.T, text []byte) {
		header := base64.StdEncoding.EncodeToString(text)
		_, _ = ReadChallenge(header, sampleChain)
		transfer, _, err := ReadPayment(header)
		if err != nil {
			require.ErrorAs(t, err, new(*escrow.Refusal))
			return
		}
		_, _ = transferData(transfer)
		again, _, err := ReadPayment(PaymentHeader(network.Chain{Network: transfer.Chain, Token: transfer.Token}, escrow.Offer{}, transfer))
		require.NoError(t, err)
		require.Equal(t, transfer, again)
	})
}

// challenge is escrow.Challenge with one offer, in the exact scheme.
func challenge(chain network.Chain, o escrow.Offer, resourceURL, description, reason string) (header string, body []byte) {
	resource := types.ResourceInfo{URL: resourceURL, Description: description, MimeType: "application/json"}
	return escrow.Challenge([]escrow.Requirements{Requirements(chain, o)}, resource, nil, reason)
}
