package bazaar_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	stock "github.com/x402-foundation/x402/go/v2/extensions/bazaar"
	sdkhttp "github.com/x402-foundation/x402/go/v2/http"

	"hanse/escrow"
	"hanse/internal/dev/nodetest"
	"hanse/reputation"
)

func TestTheStockClientReadsTheCatalogue(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	front, seller, service := net.Nodes[0], net.Nodes[1], nodetest.Serve(t, nodetest.Echo)
	seller.Publish(nodetest.Offer{Name: "free"}, service)
	seller.Publish(nodetest.Offer{Name: "cheap", Price: "0.01"}, service)
	trusted := seller.Publish(nodetest.Offer{Name: "trusted", Price: "0.02", Probe: `{"text": "an example"}`}, service)
	nodetest.Must[struct{}](front, http.MethodPost, "/v1/node/trust/"+trusted.String()+"/verdicts", reputation.Report{Result: reputation.Pass})
	client := stock.WithBazaar(sdkhttp.NewHTTPFacilitatorClient(&sdkhttp.FacilitatorConfig{URL: front.URL}))

	var all *stock.DiscoveryResourcesResponse
	nodetest.Await(t, "the index", func() bool {
		var err error
		all, err = client.ListDiscoveryResources(t.Context(), nil)
		return err == nil && all.Pagination.Total == 2
	})
	require.Equal(t, []string{"trusted", "cheap"}, []string{all.Items[0].ServiceName, all.Items[1].ServiceName})
	other, err := client.ListDiscoveryResources(t.Context(), &stock.ListDiscoveryResourcesParams{Network: "eip155:1"})
	require.NoError(t, err)
	require.Empty(t, other.Items)

	for _, query := range []string{"repeats input", nodetest.Capability} {
		params := &stock.SearchDiscoveryResourcesParams{Query: query, Limit: 1, PayTo: strings.ToLower(seller.Keys.WalletAddress().Hex())}
		first, err := client.SearchDiscoveryResources(t.Context(), params)
		require.NoError(t, err)
		require.Equal(t, "trusted", first.Resources[0].ServiceName, query)
		params.Cursor = *first.Pagination.Cursor
		last, err := client.SearchDiscoveryResources(t.Context(), params)
		require.NoError(t, err)
		require.Equal(t, "cheap", last.Resources[0].ServiceName, query)
		require.Nil(t, last.Pagination.Cursor)
	}

	response, err := http.Post(all.Items[0].Resource, "application/json", strings.NewReader(nodetest.Envelope))
	require.NoError(t, err)
	defer response.Body.Close()
	header := response.Header.Get(escrow.ChallengeHeader)
	require.Less(t, len(header), 3500)
	challenge, err := base64.StdEncoding.DecodeString(header)
	require.NoError(t, err)
	listed, err := stock.ExtractDiscoveredResourceFromPaymentRequired(challenge, true)
	require.NoError(t, err)
	require.Equal(t, all.Items[0].Resource, listed.ResourceURL)
	require.Equal(t, "Repeats its input.", listed.Description)
	require.Contains(t, string(challenge), "an example")

	require.Equal(t, http.StatusBadRequest, nodetest.Fetch(http.MethodPost, all.Items[0].Resource, `{"capability": "other", "input": {}}`).Status)
}

// BenchmarkBesideOwnSearch asks both routes in turn for the best 20 of 40 sellers on another node.
func BenchmarkBesideOwnSearch(b *testing.B) {
	net, service := nodetest.Start(b, nodetest.Options{Nodes: 2}), nodetest.Serve(b, nodetest.Echo)
	for i := range 40 {
		net.Nodes[1].Publish(nodetest.Offer{Name: fmt.Sprint("seller-", i), Price: "0.01"}, service)
	}
	for name, query := range map[string]string{"capability": nodetest.Capability, "words": "repeats+input"} {
		b.Run(name, func(b *testing.B) {
			var took [2]time.Duration
			for b.Loop() {
				for i, path := range []string{"/v1/network/discover?q=", "/discovery/search?query="} {
					started := time.Now()
					reply := nodetest.Fetch(http.MethodGet, net.Nodes[0].URL+path+query, "")
					took[i] += time.Since(started)
					require.Contains(b, reply.Body, "seller-")
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(took[0].Seconds()*1000/float64(b.N), "own-ms")
			b.ReportMetric(took[1].Seconds()*1000/float64(b.N), "catalogue-ms")
		})
	}
}
