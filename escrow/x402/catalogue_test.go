package x402

import (
	"bytes"
	"encoding/json/jsontext"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/x402-foundation/x402/go/v2/types"

	"hanse/escrow"
)

func TestADeclarationReachesTheFacilitatorAndItsAnswerTheOperator(t *testing.T) {
	w := newWorld(t)
	var settled atomic.Value
	r := w.open(w.hosted("eip155:84532", func(out http.ResponseWriter, in *http.Request) bool {
		if strings.HasSuffix(in.URL.Path, "/settle") {
			body, _ := io.ReadAll(in.Body)
			settled.Store(string(body))
			in.Body = io.NopCloser(bytes.NewReader(body))
			out.Header().Set("EXTENSION-RESPONSES", escrow.EncodeHeader(jsontext.Value(`{"bazaar": {"status": "rejected", "rejectedReason": "no example"}}`)))
		}
		return false
	}), quickWaits)
	transfer, since := w.offer(r, price)
	r.Declare(transfer.Name(), func() escrow.Declaration {
		return escrow.Declaration{Resource: types.ResourceInfo{URL: "https://node.example/x"}, Extensions: map[string]any{"bazaar": jsontext.Value(`{"info":{}}`)}}
	})
	require.NoError(t, r.Submit(w.ctx, transfer))
	require.Equal(t, escrow.Settled, w.await(r, transfer, since).State)
	require.Contains(t, settled.Load(), `"url":"https://node.example/x"`)
	require.Contains(t, settled.Load(), `"extensions":{"bazaar":{"info":{}}}`)
	require.Eventually(t, func() bool { return len(r.CatalogueAnswers()) == 1 }, time.Minute, time.Millisecond)
	require.Equal(t, CatalogueAnswer{"https://node.example/x", "rejected", "no example"}, r.CatalogueAnswers()[0])
}
