package node_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/params"
	"github.com/ethereum/go-ethereum/rpc"
	"github.com/stretchr/testify/require"
	sdk "github.com/x402-foundation/x402/go/v2"
	sdkhttp "github.com/x402-foundation/x402/go/v2/http"
	"github.com/x402-foundation/x402/go/v2/http/nethttp"
	"github.com/x402-foundation/x402/go/v2/mechanisms/evm"
	exact "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/client"
	exactfacilitator "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/facilitator"
	exactserver "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/server"
	signers "github.com/x402-foundation/x402/go/v2/signers/evm"

	"hanse/internal/dev/devchain"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
)

const (
	benchBlockTime = 2 * time.Second
	benchSpan      = 10 * benchBlockTime
)

// BenchmarkPaidCalls has stock x402 clients call without pause, against a node and against the SDK's
// own middleware and facilitator. The clients, the seller and the chain share the process.
func BenchmarkPaidCalls(b *testing.B) {
	// The baseline stalls under 4,096 payers, which may be the fault of its signer here.
	for seller, crowds := range map[string][]int{"hanse": {512, 2048, 4096}, "sdk": {512, 2048}} {
		for _, payers := range crowds {
			b.Run(fmt.Sprint(seller, "/payers=", payers), func(b *testing.B) {
				net := nodetest.Start(b, nodetest.Options{Nodes: 1})
				eth, clients := dialChain(b, net), fundedClients(b, net, payers)
				var url string
				if seller == "sdk" {
					url = serveWithSDK(b, net, eth)
				} else {
					url = net.Nodes[0].ExecuteURL(net.Nodes[0].Publish(nodetest.Offer{Price: "0.01", Concurrent: 10_000}, nodetest.Serve(b, nodetest.Echo)))
				}
				first, err := eth.BlockNumber(b.Context())
				require.NoError(b, err)
				net.Chain.Pause()
				sealing, stop := context.WithCancel(b.Context())
				defer stop()
				go func() {
					for ticks := time.Tick(benchBlockTime); sealing.Err() == nil; <-ticks {
						_ = net.Chain.Seal()
					}
				}()

				var served, failed atomic.Int64
				started := time.Now()
				atOnce(payers, func(i int) bool {
					for time.Since(started) < benchSpan {
						if callOnce(clients[i], url) {
							served.Add(1)
						} else {
							failed.Add(1)
						}
					}
					return true
				})
				b.ReportMetric(float64(served.Load())/time.Since(started).Seconds(), "calls/s")
				b.ReportMetric(float64(gasSince(b, eth, first))/float64(served.Load()), "gas/call")
				b.ReportMetric(float64(failed.Load()), "failures")
			})
		}
	}
}

var pooled = &http.Transport{MaxIdleConnsPerHost: 4096}

func dialChain(b testing.TB, net *nodetest.Net) *ethclient.Client {
	client, err := rpc.DialOptions(b.Context(), net.Chain.Terms().RPC, rpc.WithHTTPClient(&http.Client{Transport: pooled}))
	require.NoError(b, err)
	b.Cleanup(client.Close)
	return ethclient.NewClient(client)
}

func fundedClients(b *testing.B, net *nodetest.Net, count int) (clients []*http.Client) {
	var grants []devchain.Grant
	for range count {
		key, err := crypto.GenerateKey()
		require.NoError(b, err)
		clients, grants = append(clients, stockClient(b, key)), append(grants, devchain.Grant{Address: crypto.PubkeyToAddress(key.PublicKey), USDC: money.USD})
	}
	require.NoError(b, devchain.Fund(b.Context(), net.Chain.Terms(), grants...))
	return clients
}

func stockClient(t testing.TB, key *ecdsa.PrivateKey) *http.Client {
	signer, err := signers.NewClientSignerFromPrivateKey(hexutil.Encode(crypto.FromECDSA(key)))
	require.NoError(t, err)
	payments := sdk.Newx402Client().Register("eip155:84532", exact.NewExactEvmScheme(signer, nil))
	return sdkhttp.WrapHTTPClientWithPayment(&http.Client{Transport: pooled}, sdkhttp.Newx402HTTPClient(payments))
}

func callOnce(client *http.Client, url string) bool {
	response, err := client.Post(url, "application/json", strings.NewReader(nodetest.Envelope))
	if err != nil {
		return false
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return err == nil && response.StatusCode == http.StatusOK && bytes.Contains(body, []byte("hello"))
}

func gasSince(b *testing.B, eth *ethclient.Client, first uint64) (gas uint64) {
	for height := first + 1; ; height++ {
		header, err := eth.HeaderByNumber(b.Context(), new(big.Int).SetUint64(height))
		if errors.Is(err, ethereum.NotFound) {
			return gas
		}
		require.NoError(b, err)
		gas += header.GasUsed
	}
}

func serveWithSDK(b *testing.B, net *nodetest.Net, eth *ethclient.Client) string {
	terms, keys := net.Chain.Terms(), net.Nodes[0].Keys
	core := sdk.Newx402Facilitator()
	core.Register([]sdk.Network{"eip155:84532"}, exactfacilitator.NewExactEvmScheme(&lockedSigner{eth: eth, key: keys.Gas}, nil))
	charge := nethttp.X402Payment(nethttp.Config{
		Routes: sdkhttp.RoutesConfig{"POST /": {Accepts: sdkhttp.PaymentOptions{{
			Scheme: "exact", PayTo: keys.WalletAddress().Hex(), Network: "eip155:84532",
			Price: map[string]any{"amount": "10000", "asset": terms.Token.Hex(), "extra": map[string]any{"name": terms.TokenName, "version": terms.TokenVersion}},
		}}}},
		Facilitator: inProcess{core.Verify, core.Settle, core.GetSupported}, SyncFacilitatorOnStart: true, Timeout: 2 * time.Minute,
		Schemes: []nethttp.SchemeConfig{{Network: "eip155:84532", Server: exactserver.NewExactEvmScheme()}},
	})
	server := httptest.NewServer(charge(http.HandlerFunc(nodetest.Echo)))
	b.Cleanup(server.Close)
	return server.URL + "/"
}

// inProcess spares the SDK's middleware the HTTP request to its facilitator.
type inProcess struct {
	verify    func(context.Context, []byte, []byte) (*sdk.VerifyResponse, error)
	settle    func(context.Context, []byte, []byte) (*sdk.SettleResponse, error)
	supported func() sdk.SupportedResponse
}

func (f inProcess) Verify(ctx context.Context, payload, terms []byte) (*sdk.VerifyResponse, error) {
	return f.verify(ctx, payload, terms)
}

func (f inProcess) Settle(ctx context.Context, payload, terms []byte) (*sdk.SettleResponse, error) {
	return f.settle(ctx, payload, terms)
}

func (f inProcess) GetSupported(context.Context) (sdk.SupportedResponse, error) {
	return f.supported(), nil
}

// lockedSigner is the signer that the SDK leaves to its users. It counts nonces under a lock, and
// polls for receipts once a second, as the SDK's example does.
type lockedSigner struct {
	evm.FacilitatorEvmSigner
	eth   *ethclient.Client
	key   *ecdsa.PrivateKey
	mu    sync.Mutex
	nonce uint64
}

func pack(definition []byte, function string, args []any) ([]byte, error) {
	parsed, err := abi.JSON(bytes.NewReader(definition))
	if err != nil {
		return nil, err
	}
	return parsed.Pack(function, args...)
}

func (s *lockedSigner) GetAddresses() []string {
	return []string{crypto.PubkeyToAddress(s.key.PublicKey).Hex()}
}

func (s *lockedSigner) GetCode(ctx context.Context, address string) ([]byte, error) {
	return s.eth.CodeAt(ctx, common.HexToAddress(address), nil)
}

func (s *lockedSigner) ReadContract(ctx context.Context, address string, definition []byte, function string, args ...any) (any, error) {
	data, err := pack(definition, function, args)
	if err != nil {
		return nil, err
	}
	return s.eth.CallContract(ctx, ethereum.CallMsg{To: new(common.HexToAddress(address)), Data: data}, nil)
}

func (s *lockedSigner) WriteContract(ctx context.Context, address string, definition []byte, function string, _ []byte, args ...any) (string, error) {
	data, err := pack(definition, function, args)
	if err != nil {
		return "", err
	}
	s.mu.Lock()
	nonce := s.nonce
	s.nonce++
	s.mu.Unlock()
	tx, err := types.SignNewTx(s.key, types.LatestSignerForChainID(big.NewInt(84532)), &types.DynamicFeeTx{
		Nonce: nonce, To: new(common.HexToAddress(address)), Data: data, Gas: 200_000, GasTipCap: big.NewInt(params.GWei), GasFeeCap: big.NewInt(3 * params.GWei),
	})
	if err != nil {
		return "", err
	}
	return tx.Hash().Hex(), s.eth.SendTransaction(ctx, tx)
}

func (s *lockedSigner) WaitForTransactionReceipt(ctx context.Context, hash string) (*evm.TransactionReceipt, error) {
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		if receipt, err := s.eth.TransactionReceipt(ctx, common.HexToHash(hash)); err == nil {
			return &evm.TransactionReceipt{Status: receipt.Status, BlockNumber: receipt.BlockNumber.Uint64(), TxHash: hash, Logs: receipt.Logs}, nil
		}
	}
	return nil, ctx.Err()
}
