package x402

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
	sdk "github.com/x402-foundation/x402/go/v2"
	"github.com/x402-foundation/x402/go/v2/mechanisms/evm"
	exact "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/facilitator"
	"golang.org/x/sync/errgroup"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
)

// sdkSigner gives the SDK's facilitator the stranger's key, as far as plain transfers need.
type sdkSigner struct {
	evm.FacilitatorEvmSigner
	w *world
}

func (s sdkSigner) GetAddresses() []string { return []string{addressOf(s.w.stranger).Hex()} }

func (s sdkSigner) GetCode(ctx context.Context, address string) ([]byte, error) {
	return s.w.eth.CodeAt(ctx, common.HexToAddress(address), nil)
}

func (s sdkSigner) ReadContract(ctx context.Context, address string, definition []byte, function string, args ...any) (any, error) {
	data, err := ethrpc.MustABI(definition).Pack(function, args...)
	if err != nil {
		return nil, err
	}
	return s.w.eth.CallContract(ctx, ethereum.CallMsg{To: new(common.HexToAddress(address)), Data: data}, nil)
}

func (s sdkSigner) WriteContract(_ context.Context, address string, definition []byte, function string, _ []byte, args ...any) (string, error) {
	data, err := ethrpc.MustABI(definition).Pack(function, args...)
	if err != nil {
		return "", err
	}
	return s.w.strangerCalls(common.HexToAddress(address), data).Hash().Hex(), nil
}

func (s sdkSigner) WaitForTransactionReceipt(ctx context.Context, hash string) (*evm.TransactionReceipt, error) {
	s.w.seal(1)
	receipt, err := s.w.eth.TransactionReceipt(ctx, common.HexToHash(hash))
	if err != nil {
		return nil, err
	}
	return &evm.TransactionReceipt{Status: receipt.Status, BlockNumber: receipt.BlockNumber.Uint64(), TxHash: hash, Logs: receipt.Logs}, nil
}

// hosted serves the SDK's own facilitator on loopback. A front that returns true has answered itself.
func (w *world) hosted(network sdk.Network, front func(http.ResponseWriter, *http.Request) bool) Config {
	core := sdk.Newx402Facilitator()
	core.Register([]sdk.Network{network}, exact.NewExactEvmScheme(sdkSigner{w: w}, nil))
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if front != nil && front(out, in) {
			return
		}
		var request struct{ PaymentPayload, PaymentRequirements json.RawMessage }
		_ = json.NewDecoder(in.Body).Decode(&request)
		var answer any
		var err error
		switch in.URL.Path {
		case "/platform/v2/x402/supported":
			answer = core.GetSupported()
		case "/platform/v2/x402/verify":
			answer, err = core.Verify(in.Context(), request.PaymentPayload, request.PaymentRequirements)
		case "/platform/v2/x402/settle":
			answer, err = core.Settle(in.Context(), request.PaymentPayload, request.PaymentRequirements)
		}
		if err != nil {
			http.Error(out, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(out).Encode(answer)
	}))
	w.Cleanup(server.Close)
	config := Config{Chain: w.terms, Store: w.store}
	config.Chain.Facilitator = server.URL + "/platform/v2/x402/"
	return config
}

// answering fakes one route, and counts its requests.
func answering(route string, status int, body string, count *atomic.Int32) func(http.ResponseWriter, *http.Request) bool {
	return func(out http.ResponseWriter, in *http.Request) bool {
		if !strings.HasSuffix(in.URL.Path, route) {
			return false
		}
		count.Add(1)
		out.WriteHeader(status)
		_, _ = out.Write([]byte(body))
		return true
	}
}

func (w *world) payThrough(config Config) {
	r := w.open(config, quickWaits)
	readiness, err := r.Ready(w.ctx)
	require.NoError(w, err)
	require.Nil(w, readiness.GasWei)
	transfer, since := w.offer(r, price)
	require.NoError(w, r.Submit(w.ctx, transfer))
	require.Equal(w, escrow.Settled, w.await(r, transfer, since).State)
	require.NoError(w, r.Submit(w.ctx, transfer), "repeating a settlement that succeeded")
}

func TestRemoteFacilitatorSettlesAndGetsNoCredentials(t *testing.T) {
	w := newWorld(t)
	var authorized atomic.Bool
	config := w.hosted("eip155:84532", func(_ http.ResponseWriter, in *http.Request) bool {
		authorized.CompareAndSwap(false, in.Header.Get("Authorization") != "")
		return false
	})
	config.GasKey = w.gas
	w.payThrough(config)
	require.False(t, authorized.Load())
	require.Zero(t, w.pooled(w.gas))
	require.EqualValues(t, 1, w.mined(w.stranger))
}

func TestCDPAuthentication(t *testing.T) {
	edPublic, edPrivate, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	ecPrivate, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	der, err := x509.MarshalECPrivateKey(ecPrivate)
	require.NoError(t, err)
	ecPEM := string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))
	const id = "organizations/o/apiKeys/k"

	w := newWorld(t)
	config := w.hosted("eip155:84532", func(out http.ResponseWriter, in *http.Request) bool {
		var claims struct {
			jwt.RegisteredClaims
			URIs []string `json:"uris"`
		}
		token, err := jwt.ParseWithClaims(strings.TrimPrefix(in.Header.Get("Authorization"), "Bearer "), &claims,
			func(token *jwt.Token) (any, error) {
				return map[string]any{"EdDSA": edPublic, "ES256": &ecPrivate.PublicKey}[token.Method.Alg()], nil
			}, jwt.WithIssuer("cdp"), jwt.WithSubject(id), jwt.WithExpirationRequired())
		if err == nil && token.Header["kid"] == id && token.Header["nonce"] != nil &&
			strings.Join(claims.URIs, ",") == in.Method+" "+in.Host+in.URL.Path {
			return false
		}
		http.Error(out, "Unauthorized", http.StatusUnauthorized)
		return true
	})
	config.CDPKeyID = id
	for _, config.CDPKeySecret = range []string{
		base64.StdEncoding.EncodeToString(edPrivate) + "\n", ecPEM, strings.ReplaceAll(ecPEM, "\n", `\n`),
	} {
		w.payThrough(config)
	}

	config.CDPKeySecret = base64.StdEncoding.EncodeToString(make([]byte, ed25519.PrivateKeySize))
	_, err = w.open(config, quickWaits).Ready(w.ctx)
	require.ErrorContains(t, err, "credentials")
	require.ErrorContains(t, err, "401")

	for want, change := range map[string]func(*Config){
		"needs both":      func(c *Config) { c.CDPKeyID = "" },
		"neither":         func(c *Config) { c.CDPKeySecret = "rubbish" },
		"only over https": func(c *Config) { c.Chain.Facilitator = "http://facilitator.invalid" },
	} {
		faulty := config
		change(&faulty)
		_, err := New(faulty)
		require.ErrorContains(t, err, want)
	}
}

func TestNoDefaultFacilitator(t *testing.T) {
	w := newWorld(t)
	config := Config{Chain: w.terms, CDPKeyID: "id", CDPKeySecret: "secret"}
	r := w.open(config, quickWaits)
	require.Nil(t, r.remote)
	require.Nil(t, r.sender)
	transfer, _ := w.offer(r, price)
	require.ErrorIs(t, r.Submit(w.ctx, transfer), ErrNoFacilitator)

	// The SDK would trim slashes to nothing, and then use its public default.
	for _, config.Chain.Facilitator = range []string{"/", " ", "//"} {
		_, err := New(config)
		require.ErrorContains(t, err, "the facilitator URL must start with")
	}
}

func TestFacilitatorOfAnotherChainIsNotReady(t *testing.T) {
	w := newWorld(t)
	_, err := w.open(w.hosted("eip155:8453", nil), quickWaits).Ready(w.ctx)
	require.ErrorContains(t, err, "does not settle x402 v2 exact payments on eip155:84532")
}

func TestFacilitatorsRefusalIsToldFromItsFailure(t *testing.T) {
	w := newWorld(t)
	for _, c := range []struct {
		status  int
		body    string
		invalid bool
	}{
		{200, `{"isValid":false,"invalidReason":"payer_not_allowed"}`, true},
		{400, `{"isValid":false,"invalidReason":"insufficient_funds"}`, true},
		{500, `{"isValid":false,"invalidReason":"unexpected_verify_error"}`, false},
		{400, `{"isValid":false,"invalidReason":"unknown_error"}`, false},
		{400, `{"isValid":false,"invalidReason":"amount_too_low"}`, false},
		{400, `{"isValid":false,"invalidReason":"self_send_not_allowed"}`, false},
		{200, `{"isValid":false}`, false},
		{200, `<html>`, false},
		{503, ``, false},
	} {
		r := w.open(w.hosted("eip155:84532", answering("/verify", c.status, c.body, new(atomic.Int32))), quickWaits)
		_, err := r.Verify(w.ctx, w.signAs(r, w.payer, payee, price, randomNonce()))
		require.Error(t, err)
		_, invalid := errors.AsType[*escrow.Refusal](err)
		require.Equal(t, c.invalid, invalid, c.body)
	}
}

func TestFacilitatorThatGivesUpIsNotAskedTwiceNorBelieved(t *testing.T) {
	w := newWorld(t)
	var asked atomic.Int32
	config := w.hosted("eip155:84532", answering("/settle", http.StatusGatewayTimeout, "", &asked))
	r := w.open(config, quickWaits)
	transfer, since := w.offer(r, price)
	var repeats errgroup.Group
	for range 10 {
		repeats.Go(func() error { return r.Submit(w.ctx, transfer) })
	}
	require.ErrorContains(t, repeats.Wait(), "504")
	require.NoError(t, w.open(config, quickWaits).Submit(w.ctx, transfer), "after a restart")
	require.EqualValues(t, 1, asked.Load())

	w.batch(transfer)
	require.Equal(t, escrow.Settled, w.await(r, transfer, since).State)
}

func TestFacilitatorThatSentNothingIsAskedAgain(t *testing.T) {
	w := newWorld(t)
	var asked atomic.Int32
	refusal := `{"success":false,"errorReason":"invalid_exact_evm_insufficient_balance","transaction":"","network":"eip155:84532"}`
	r := w.open(w.hosted("eip155:84532", answering("/settle", http.StatusBadRequest, refusal, &asked)), quickWaits)
	transfer, _ := w.offer(r, price)
	for range 2 {
		require.ErrorContains(t, r.Submit(w.ctx, transfer), "insufficient_balance")
	}
	require.EqualValues(t, 2, asked.Load())
}

func TestFacilitatorThatClaimsSuccessIsNotBelieved(t *testing.T) {
	w := newWorld(t)
	var asked atomic.Int32
	waits := quickWaits
	waits.remote = time.Millisecond
	lie := `{"success":true,"transaction":"0x01","network":"eip155:84532"}`
	r := w.open(w.hosted("eip155:84532", answering("/settle", http.StatusOK, lie, &asked)), waits)
	transfer, since := w.offer(r, price)
	w.eventually(func() bool {
		require.NoError(t, r.Submit(w.ctx, transfer))
		return asked.Load() == 2
	})
	require.NoError(t, w.chain.Advance(time.Hour))
	require.Equal(t, escrow.Expired, w.await(r, transfer, since).State)
}

func TestFacilitatorsRefusalOfTheOperatorStopsSales(t *testing.T) {
	w := newWorld(t)
	for _, c := range []struct {
		route  string
		status int
		body   string
	}{
		{"/settle", 402, `{"errorType":"payment_method_required","errorMessage":"Add a payment method."}`},
		{"/verify", 401, `Unauthorized`},
		{"/verify", 400, `{"isValid":false,"invalidReason":"request_blocked_by_location"}`},
	} {
		var asked atomic.Int32
		var lifted atomic.Bool
		refuse := answering(c.route, c.status, c.body, &asked)
		r := w.open(w.hosted("eip155:84532", func(out http.ResponseWriter, in *http.Request) bool {
			return !lifted.Load() && refuse(out, in)
		}), quickWaits)
		transfer := w.signAs(r, w.payer, payee, price, randomNonce())
		_, err := r.Verify(w.ctx, transfer)
		if err == nil {
			err = r.Submit(w.ctx, transfer)
		}
		require.Error(t, err)
		require.NotErrorAs(t, err, new(*escrow.Refusal))
		_, err = r.Ready(w.ctx)
		require.ErrorContains(t, err, "the facilitator refuses this node")

		lifted.Store(true)
		require.NoError(t, r.Submit(w.ctx, transfer), "a refused handover does not count as one")
		_, err = r.Ready(w.ctx)
		require.NoError(t, err)
	}
}

func TestFacilitatorsRefusalOfAPayeeStopsOnlyItsSales(t *testing.T) {
	w := newWorld(t)
	body := `{"isValid":false,"invalidReason":"invalid_exact_evm_payload_authorization_to_address_kyt"}`
	r := w.open(w.hosted("eip155:84532", answering("/verify", 400, body, new(atomic.Int32))), quickWaits)
	_, err := r.Verify(w.ctx, w.signAs(r, w.payer, payee, price, randomNonce()))
	require.NotErrorAs(t, err, new(*escrow.Refusal))
	require.ErrorContains(t, r.CheckPayee(w.ctx, payee), "choose another payout wallet")
	require.NoError(t, r.CheckPayee(w.ctx, common.Address{1}))
	_, err = r.Ready(w.ctx)
	require.NoError(t, err)
}

func TestCoinbasesMinimumIsNotThePayersFault(t *testing.T) {
	w := newWorld(t)
	config := w.hosted("eip155:84532", nil)
	require.Zero(t, w.open(config, quickWaits).remote.minimum)
	config.CDPKeyID, config.CDPKeySecret = "id", base64.StdEncoding.EncodeToString(make([]byte, ed25519.PrivateKeySize))
	r := w.open(config, quickWaits)
	w.offer(r, 1000)
	_, err := r.Verify(w.ctx, w.signAs(r, w.payer, payee, 999, randomNonce()))
	require.ErrorContains(t, err, "settles no less than 0.001")
	require.NotErrorAs(t, err, new(*escrow.Refusal))

	config.GasKey = w.gas
	r = w.open(config, quickWaits)
	require.Equal(t, escrow.Settled, w.settle(r, w.signAs(r, w.payer, payee, 999, randomNonce()), 0).State)
	require.EqualValues(t, 1, w.mined(w.gas), "what the node already owes goes by its gas key")
}
