package node_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"
	sdk "github.com/x402-foundation/x402/go/v2"
	sdkhttp "github.com/x402-foundation/x402/go/v2/http"
	"github.com/x402-foundation/x402/go/v2/http/nethttp"
	"github.com/x402-foundation/x402/go/v2/mechanisms/evm"
	batch "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement"
	batchfacilitator "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement/facilitator"
	batchserver "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement/server"

	"hanse/internal/dev/devchain"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
)

func benchKey(name string, index int) *ecdsa.PrivateKey {
	return crypto.ToECDSAUnsafe(crypto.Keccak256(fmt.Append(nil, name, index)))
}

func fundedKeys(t testing.TB, net *nodetest.Net, name string, count int) (keys []*ecdsa.PrivateKey) {
	var grants []devchain.Grant
	for i := range count {
		keys = append(keys, benchKey(name, i))
		grants = append(grants, devchain.Grant{Address: crypto.PubkeyToAddress(keys[i].PublicKey), USDC: 10 * money.USD, Gas: true})
	}
	require.NoError(t, devchain.Fund(t.Context(), net.Chain.Terms(), grants...))
	return keys
}

var sdkSellers atomic.Int64

// serveChannelsWithSDK sells an echo for 100 units, by channel only. The header Fail makes a call fail.
func serveChannelsWithSDK(t testing.TB, net *nodetest.Net, onFiles bool) string {
	terms := net.Chain.Terms()
	key := fundedKeys(t, net, fmt.Sprint("SDK seller ", sdkSellers.Add(1)), 1)[0]
	signer := channelSigner{&lockedSigner{eth: dialChain(t, net), key: key}}
	core := sdk.Newx402Facilitator()
	core.Register([]sdk.Network{"eip155:84532"}, batchfacilitator.NewBatchSettlementEvmScheme(signer, nil))
	config := &batchserver.BatchSettlementEvmSchemeServerConfig{ReceiverAuthorizerSigner: signer, WithdrawDelay: batch.MinWithdrawDelay}
	if onFiles {
		config.Storage = batchserver.NewFileChannelStorage(batch.FileChannelStorageOptions{Directory: t.TempDir()})
	}
	charge := nethttp.X402Payment(nethttp.Config{
		Routes: sdkhttp.RoutesConfig{"POST /": {Accepts: sdkhttp.PaymentOptions{{
			Scheme: batch.SchemeBatched, PayTo: signer.Address(), Network: "eip155:84532", Extra: map[string]any{"minDeposit": "5000000"},
			Price: map[string]any{"amount": "100", "asset": terms.Token.Hex(), "extra": map[string]any{"name": terms.TokenName, "version": terms.TokenVersion}},
		}}}},
		Facilitator: inProcess{core.Verify, core.Settle, core.GetSupported}, SyncFacilitatorOnStart: true, Timeout: 2 * time.Minute,
		Schemes: []nethttp.SchemeConfig{{Network: "eip155:84532", Server: batchserver.NewBatchSettlementEvmScheme(signer.Address(), config)}},
	})
	server := httptest.NewServer(charge(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Fail") != "" {
			w.WriteHeader(http.StatusInternalServerError)
		}
		_, _ = io.Copy(w, r.Body)
	})))
	t.Cleanup(server.Close)
	return server.URL + "/"
}

// channelSigner adds what the SDK's channel scheme asks of a signer.
type channelSigner struct{ *lockedSigner }

func (s channelSigner) Address() string { return s.GetAddresses()[0] }

func (channelSigner) GetChainID(context.Context) (*big.Int, error) { return big.NewInt(84532), nil }

func (s channelSigner) SignTypedData(_ context.Context, domain evm.TypedDataDomain, types map[string][]evm.TypedDataField, primary string, message map[string]any) ([]byte, error) {
	digest, err := evm.HashTypedData(domain, types, primary, message)
	if err != nil {
		return nil, err
	}
	signature, err := crypto.Sign(digest, s.key)
	signature[crypto.RecoveryIDOffset] += 27
	return signature, err
}

func (channelSigner) VerifyTypedData(_ context.Context, signer string, domain evm.TypedDataDomain, types map[string][]evm.TypedDataField, primary string, message map[string]any, signature []byte) (bool, error) {
	return evm.VerifyEOATypedData(signer, domain, types, primary, message, signature)
}

func (s channelSigner) GetBalance(ctx context.Context, owner, token string) (*big.Int, error) {
	balance, err := s.ReadContract(ctx, token, evm.ERC20BalanceOfABI, "balanceOf", common.HexToAddress(owner))
	amount, _ := balance.(*big.Int)
	return amount, err
}

func (s channelSigner) ReadContract(ctx context.Context, address string, definition []byte, function string, args ...any) (any, error) {
	raw, err := s.lockedSigner.ReadContract(ctx, address, definition, function, args...)
	if err != nil {
		return nil, err
	}
	parsed, err := abi.JSON(bytes.NewReader(definition))
	if err != nil {
		return nil, err
	}
	values, err := parsed.Unpack(function, raw.([]byte))
	if len(values) == 1 {
		return values[0], err
	}
	return values, err
}
