package x402

import (
	"encoding/json/jsontext"
	"math/big"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"
	reasons "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/facilitator"

	"hanse/escrow"
	"hanse/internal/dev/devchain"
	"hanse/internal/money"
)

func requireReason(t *testing.T, reason string, err error, about ...any) {
	t.Helper()
	var invalid *escrow.Refusal
	require.ErrorAs(t, err, &invalid, about...)
	require.Equal(t, reason, invalid.Reason, about...)
}

// resign signs a changed transfer with the payer's key.
func (w *world) resign(k token, t *escrow.Transfer) {
	digest, err := k.digest(*t)
	require.NoError(w, err)
	t.Signature, err = crypto.Sign(digest, w.payer)
	require.NoError(w, err)
}

func TestVerifyRefusesWhatCannotSettle(t *testing.T) {
	w := newWorld(t)
	r := w.rail()
	now := time.Now().Unix()
	signed := func(change func(*escrow.Transfer)) func(*escrow.Transfer) {
		return func(t *escrow.Transfer) { change(t); w.resign(r.token, t) }
	}
	for name, c := range map[string]struct {
		reason string
		change func(*escrow.Transfer)
	}{
		"another chain":   {reasons.ErrNetworkMismatch, func(t *escrow.Transfer) { t.Chain = "eip155:8453" }},
		"another token":   {reasons.ErrNetworkMismatch, func(t *escrow.Transfer) { t.Token = laxAddress }},
		"changed amount":  {reasons.ErrInvalidSignature, func(t *escrow.Transfer) { t.Amount++ }},
		"changed payee":   {reasons.ErrInvalidSignature, func(t *escrow.Transfer) { t.To[0]++ }},
		"short signature": {reasons.ErrInvalidSignature, func(t *escrow.Transfer) { t.Signature = t.Signature[:64] }},
		"no signature":    {reasons.ErrInvalidSignature, func(t *escrow.Transfer) { t.Signature = nil }},
		"Base Sepolia's domain": {reasons.ErrInvalidSignature, func(t *escrow.Transfer) {
			usdc := r.token
			usdc.TokenName, usdc.TokenVersion = "USDC", "2"
			w.resign(usdc, t)
		}},
		"mirrored signature": {reasons.ErrInvalidSignature, func(t *escrow.Transfer) {
			s := new(big.Int).SetBytes(t.Signature[32:64])
			s.Sub(crypto.S256().Params().N, s).FillBytes(t.Signature[32:64])
			t.Signature[64] = 27 + 28 - t.Signature[64]
		}},
		"about to expire": {reasons.ErrValidBeforeExpired, signed(func(t *escrow.Transfer) { t.ValidBefore = now + 3 })},
		"lasting days":    {reasons.ErrValidBeforeExpired, signed(func(t *escrow.Transfer) { t.ValidBefore = now + 25*3600 })},
		"not valid yet":   {reasons.ErrValidAfterInFuture, signed(func(t *escrow.Transfer) { t.ValidAfter = now + 500 })},
		"negative time":   {reasons.ErrInvalidPayload, func(t *escrow.Transfer) { t.ValidAfter = -1 }},
		"overdrawn":       {escrow.ReasonInsufficientBalance, signed(func(t *escrow.Transfer) { t.Amount = 1000*money.USD + 1 })},
		"to nobody":       {reasons.ErrEip3009SimulationFailed, signed(func(t *escrow.Transfer) { t.To = common.Address{} })},
	} {
		transfer := w.signAs(r, w.payer, payee, price, randomNonce())
		c.change(&transfer)
		_, err := r.Verify(w.ctx, transfer)
		requireReason(t, c.reason, err, name)
	}

	require.NoError(t, w.chain.Advance(time.Hour))
	_, err := r.Verify(w.ctx, w.signAs(r, w.payer, payee, price, randomNonce()))
	requireReason(t, reasons.ErrValidBeforeExpired, err)
}

func TestAuthorizationUsedBeforeItIsSeenBuysNothing(t *testing.T) {
	w := newWorld(t)
	r := w.rail()
	transfer := w.signAs(r, w.payer, payee, 10*money.USD, randomNonce())
	w.resign(r.token, &transfer) // This leaves v as 0 or 1, as some wallets do.
	since, err := r.Verify(w.ctx, transfer)
	require.NoError(t, err)
	require.Equal(t, escrow.Settled, w.settle(r, transfer, since).State)
	_, err = r.Verify(w.ctx, transfer)
	require.ErrorIs(t, err, escrow.ErrUsed)
}

func TestSmartWallets(t *testing.T) {
	w := newWorld(t)
	r := w.rail()
	w.fund(devchain.Grant{Address: walletAddress, USDC: money.USD})
	fromWallet := func(wallet common.Address, wastedGas byte) escrow.Transfer {
		transfer := w.signAs(r, w.payer, payee, price, randomNonce())
		transfer.From = wallet
		digest, err := r.token.digest(transfer)
		require.NoError(t, err)
		signature, err := crypto.Sign(digest, walletOwner)
		require.NoError(t, err)
		signature[crypto.RecoveryIDOffset] += 27
		transfer.Signature = slices.Concat(signature, []byte{wastedGas})
		return transfer
	}
	wrapped := func(transfer escrow.Transfer) escrow.Transfer {
		bytes, address := abi.Type{T: abi.BytesTy}, abi.Type{T: abi.AddressTy, Size: 20}
		body, err := abi.Arguments{{Type: address}, {Type: bytes}, {Type: bytes}}.Pack(common.Address{1}, []byte{1}, []byte(transfer.Signature))
		require.NoError(t, err)
		transfer.Signature = slices.Concat(body, slices.Repeat([]byte{0x64, 0x92}, 16))
		return transfer
	}

	for _, transfer := range []escrow.Transfer{fromWallet(walletAddress, 0), fromWallet(walletAddress, 18), wrapped(fromWallet(walletAddress, 0))} {
		since, err := r.Verify(w.ctx, transfer)
		require.NoError(t, err)
		require.Equal(t, escrow.Settled, w.settle(r, transfer, since).State)
	}

	forged := fromWallet(walletAddress, 0)
	forged.Amount++
	_, err := r.Verify(w.ctx, forged)
	requireReason(t, reasons.ErrInvalidSignature, err)
	for _, wastedGas := range []byte{24, 100} {
		_, err = r.Verify(w.ctx, fromWallet(walletAddress, wastedGas))
		require.ErrorAs(t, err, new(*escrow.Refusal))
	}
	_, err = r.Verify(w.ctx, wrapped(fromWallet(common.Address{9}, 0)))
	requireReason(t, reasons.ErrUndeployedSmartWallet, err)
}

func TestVerifyTakesOneRoundTripAndOutlastsALaggingServer(t *testing.T) {
	w, r, rpc := watching(t, 1)
	w.offer(r, price)
	before := rpc.roundTrips()
	transfer, _ := w.offer(r, price)
	require.Equal(t, 1, rpc.roundTrips()-before)

	var lagged atomic.Bool
	rpc.spoilWith(func(method string, _ jsontext.Value) string {
		if method == "eth_call" && !lagged.Swap(true) {
			return `"error":{"code":-32000,"message":"header not found"}`
		}
		return ""
	})
	w.offer(r, price)

	rpc.replace("eth_call", refused)
	_, err := r.Verify(w.ctx, transfer)
	require.ErrorContains(t, err, "limit exceeded")
	require.NotErrorAs(t, err, new(*escrow.Refusal))
}

func TestCoversCountsOnlyUnusedTransfers(t *testing.T) {
	w := newWorld(t)
	r := w.rail()
	payer := newKey(t)
	w.fund(devchain.Grant{Address: addressOf(payer), USDC: 12 * price})
	var transfers []escrow.Transfer
	for range 13 {
		transfers = append(transfers, w.signAs(r, payer, payee, price, randomNonce()))
	}
	for _, settleOne := range []bool{false, true} {
		if settleOne {
			require.Equal(t, escrow.Settled, w.settle(r, transfers[11], 0).State)
		}
		for count, want := range map[int]bool{0: true, 12: true, 13: false} {
			covered, err := r.Covers(w.ctx, addressOf(payer), transfers[:count])
			require.NoError(t, err)
			require.Equal(t, want, covered, count)
		}
	}
}

func TestReadySaysWhatIsWrong(t *testing.T) {
	w := newWorld(t)
	for want, change := range map[string]func(*Config){
		"serves chain 84532, not 8453":        func(c *Config) { c.Chain.Network = "eip155:8453" },
		"check the network's token address":   func(c *Config) { c.Chain.Token = payee },
		`does not sign as "USDC" version "2"`: func(c *Config) { c.Chain.TokenVersion = "2" },
		"give it a gas key":                   func(c *Config) { c.GasKey = nil },
	} {
		config := w.config()
		change(&config)
		_, err := w.open(config, quickWaits).Ready(w.ctx)
		require.ErrorContains(t, err, want)
	}
}

func TestWrongChainIsNeverUsed(t *testing.T) {
	w := newWorld(t)
	config, rpc := w.proxied(w.config())
	config.Chain.Network = "eip155:8453"
	r := w.open(config, quickWaits)
	require.ErrorContains(t, r.Submit(w.ctx, w.signAs(r, w.payer, payee, price, randomNonce())), "not 8453")
	require.Equal(t, rpc.count("eth_chainId"), rpc.roundTrips())
}

func TestReadyRemembersSuccess(t *testing.T) {
	w, r, rpc := watching(t, 1)
	first, err := r.Ready(w.ctx)
	require.NoError(t, err)
	rpc.down.Store(true)
	second, err := r.Ready(w.ctx)
	require.NoError(t, err)
	require.Equal(t, first, second)
}
