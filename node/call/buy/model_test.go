package buy_test

import (
	"context"
	"encoding/json/jsontext"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/calltest"
	"hanse/node/call"
	"hanse/node/call/link"
)

// A token costs one atomic unit.
const modelManifest = `{"name": "parrot", "version": "1.0.0", "description": "Talks.",
	"operator": "0x70997970C51812dc3A010C7d01b50e0d17dc79C8", "endpoint": {"transport": "websocket"},
	"capabilities": [{"id": "` + calltest.Capability + `", "description": "Talks.", "input": {}, "output": {},
		"model": {"kind": "chat", "priceIn": "1", "priceCached": "1", "priceOut": "1"},
		"pricing": {"model": "quote", "maxPrice": "0.01"}, "sla": {"deliverWithin": "30s", "maxConcurrent": 1}}]}`

func TestASellersNodeThatPadsItsCountIsNotPaidAndIsBlamed(t *testing.T) {
	for _, stream := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, 1)
			w.shops[0].Sell(modelManifest)
			ask := func(id string, tokens, charge int) *call.Result {
				w.shops[0].Serve = func(context.Context, link.Job) (link.Reply, error) {
					text := fmt.Sprintf(`{"choices": [{"message": {"content": "Hello there."}}], "usage": {"prompt_tokens": 10, "completion_tokens": %d}}`, tokens)
					reply := link.JSON(jsontext.Value(text))
					if stream {
						reply = link.Reply{Type: call.EventStream, Body: io.NopCloser(strings.NewReader("data: " + text + "\n\n"))}
					}
					return reply.Counted(strconv.Itoa(charge)), nil
				}
				result, err := w.Call(t.Context(), call.Order{ID: id, Target: calltest.Capability, Input: jsontext.Value(`{"messages": []}`)})
				require.NoError(t, err)
				return result
			}
			require.Equal(t, call.Completed, ask("honest", 3, 13).Status)
			require.ErrorContains(t, ask("padded", 300, 310).Error, "more tokens than the text holds")
			require.ErrorContains(t, ask("overcharged", 3, 14).Error, "for a usage that costs")
			w.requireSpent(13)
			synctest.Wait()
			require.Len(t, w.outcomes, 3)
			require.Equal(t, []string{"", "bad_answer", "bad_answer"}, []string{w.outcomes[0].Failure, w.outcomes[1].Failure, w.outcomes[2].Failure})
		})
	}
}
