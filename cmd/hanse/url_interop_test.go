//go:build interop

package main

import (
	"encoding/json/v2"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"
	sdkhttp "github.com/x402-foundation/x402/go/v2/http"
	"github.com/x402-foundation/x402/go/v2/http/nethttp"
	exactserver "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/server"

	"hanse/internal/dev/nodetest"
)

func TestInteropANodePaysSellersOnTheOfficialSDKs(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	chain, seller := net.Chain.Terms(), net.Nodes[1].Keys
	price := map[string]any{"amount": "10000", "asset": chain.Token.Hex(), "extra": map[string]any{"name": chain.TokenName, "version": chain.TokenVersion}}
	priceJSON, err := json.Marshal(price)
	require.NoError(t, err)
	t.Setenv("PRICE", string(priceJSON))
	t.Setenv("PAY_TO", seller.WalletAddress().Hex())
	t.Setenv("RPC", chain.RPC)
	t.Setenv("GAS_KEY", hexutil.Encode(crypto.FromECDSA(seller.Gas)))
	typescript := serveScript(t, "node", "x402-seller.mjs")
	t.Setenv("FACILITATOR", typescript+"/facilitator")
	python := serveScript(t, "python3", "-B", "x402_seller.py")

	charge := nethttp.X402Payment(nethttp.Config{
		Routes:      sdkhttp.RoutesConfig{"POST /echo": {Accepts: sdkhttp.PaymentOptions{{Scheme: "exact", PayTo: seller.WalletAddress().Hex(), Network: "eip155:84532", Price: price}}}},
		Facilitator: sdkhttp.NewHTTPFacilitatorClient(&sdkhttp.FacilitatorConfig{URL: typescript + "/facilitator"}), SyncFacilitatorOnStart: true,
		Schemes: []nethttp.SchemeConfig{{Network: "eip155:84532", Server: exactserver.NewExactEvmScheme()}}, Timeout: nodetest.Patience,
	})
	golang := httptest.NewServer(charge(http.HandlerFunc(nodetest.Echo)))
	defer golang.Close()

	for name, url := range map[string]string{"Go": golang.URL + "/echo", "TypeScript": typescript + "/echo", "Python": python + "/echo", "version 1": typescript + "/v1"} {
		t.Run(name, func(t *testing.T) { paysOnceWhateverHappens(t, net, url, nodetest.Input, false) })
	}
}
