package inference

import (
	"encoding/json/v2"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"hanse/dht/manifest"
	"hanse/internal/money"
)

// At these prices a token costs 2, 1 and 10 atomic units.
var priced = &manifest.Model{Kind: manifest.Chat, Context: 8192, PriceIn: 2e6, PriceCached: 1e6, PriceOut: 10e6}

const sentence = "An escrow holds the money until the work has been done."

func asking(t require.TestingT, content any, members string) Request {
	quoted, err := json.Marshal(content)
	require.NoError(t, err)
	r, err := ReadRequest(manifest.Chat, fmt.Appendf(nil, `{"messages": [{"role": "user", "content": %s}]%s}`, quoted, members))
	require.NoError(t, err)
	return r
}

func saying(t require.TestingT, text string, prompt, completion, reasoning int64) *Tally {
	quoted, err := json.Marshal(text)
	require.NoError(t, err)
	var tally Tally
	_, err = tally.Add(fmt.Appendf(nil, `{"choices": [{"message": {"role": "assistant", "content": %s}, "finish_reason": "stop"}],
		"usage": {"prompt_tokens": %d, "completion_tokens": %d, "completion_tokens_details": {"reasoning_tokens": %d}}}`, quoted, prompt, completion, reasoning))
	require.NoError(t, err)
	return &tally
}

func TestTheBuyerRefusesAPaddedCount(t *testing.T) {
	long := strings.Repeat(sentence+" ", 100) // It has about 1,300 tokens.
	r := asking(t, long, "")
	check := func(prompt, completion, reasoning int64) error {
		tally := saying(t, long, prompt, completion, reasoning)
		return Check(priced, r, tally, tally.Usage.Cost(priced))
	}
	require.NoError(t, check(1400, 1400, 0))
	require.NoError(t, check(1400, 9400, 8000))
	for _, counts := range [][3]int64{{4000, 1300, 0}, {1300, 4000, 0}, {1300, 200_000, 199_000}, {1300, 10, 11}, {-1, 10, 0}} {
		require.ErrorIs(t, check(counts[0], counts[1], counts[2]), ErrPadded, counts)
	}
	require.ErrorContains(t, Check(priced, r, saying(t, long, 1000, 1000, 0), 12_001), "costs 0.012")
	require.Error(t, Check(priced, r, saying(t, "", 1000, 0, 0), 1), "no output is free")
	require.Error(t, Check(priced, r, &Tally{}, 0))
}

func TestWhatASellersNodeBillsPassesTheBuyersCheck(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := func(name string) int64 { return rapid.Int64Range(0, 600).Draw(t, name) }
		r := asking(t, rapid.String().Draw(t, "prompt"), "")
		tally := saying(t, rapid.String().Draw(t, "reply"), count("in"), count("out"), count("reasoning"))
		if rapid.Bool().Draw(t, "unreported") {
			tally.Usage = nil
		}
		billed, err := Billed(r, tally)
		if err != nil {
			require.ErrorIs(t, err, ErrPadded)
			return
		}
		tally.Usage = &billed
		require.NoError(t, Check(priced, r, tally, Due(priced, tally, billed)))
	})
}

func TestNoPromptCanMakeAnHonestCountAnError(t *testing.T) {
	const letters = 50_000
	billed, err := Billed(asking(t, strings.Repeat("qzxj", letters/4), ""), saying(t, sentence, letters, 12, 0))
	require.NoError(t, err)
	require.Greater(t, billed.Prompt, int64(letters/3))
}

func TestTheLimitKeepsACallWithinItsCeiling(t *testing.T) {
	capability := &manifest.Capability{Model: priced, Price: 100 * money.USD}
	rapid.Check(t, func(t *rapid.T) {
		own, choices := rapid.Int64Range(0, 9000).Draw(t, "max_tokens"), rapid.Int64Range(1, 4).Draw(t, "n")
		r := asking(t, sentence, fmt.Sprintf(`, "max_tokens": %d, "n": %d`, own, choices))
		ceiling := money.Amount(rapid.Uint64Range(uint64(r.Least(capability)), uint64(r.Ceiling(capability))).Draw(t, "ceiling"))
		limit := r.OutputWithin(priced, ceiling)
		if limit == 0 {
			require.Equal(t, r.Ceiling(capability), ceiling)
			return
		}
		require.True(t, own == 0 || limit <= own)
		require.LessOrEqual(t, Usage{Prompt: r.MostInput(), Completion: limit * choices}.Cost(priced), ceiling)
	})
}

func TestAPictureCountsAsOneWhateverItsSize(t *testing.T) {
	with := func(size int) int64 {
		picture := map[string]any{"type": "image_url", "image_url": map[string]string{"url": "data:image/png;base64," + strings.Repeat("A", size)}}
		return asking(t, []any{picture}, "").MostInput()
	}
	require.Equal(t, with(10), with(1<<20))
	require.Greater(t, with(10), int64(mediaTokens))
	require.Less(t, asking(t, "Hello.", `, "tools": [{"function": {"parameters": {"file": {}}}}]`).MostInput(), int64(mediaTokens))
}

func TestAStreamCountsAlikeHoweverItIsCut(t *testing.T) {
	const stream = ": hello\n\ndata: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"reasoning\":\"Hm\"}}]}\r\n\r\n" +
		"data:{\"choices\":[{\"delta\":{\"tool_calls\":[{\"function\":{\"arguments\":\"{}\"}}]},\"finish_reason\":\"tool_calls\"}],\"usage\":{\"prompt_tokens\":3}}\n\ndata: [DONE]\n\n"
	for cut := range stream {
		var tally Tally
		for _, part := range []string{stream[:cut], stream[cut:]} {
			_, _ = tally.Write([]byte(part))
		}
		require.Equal(t, []any{int64(4), int64(2), true, int64(3)}, []any{tally.Text.Possible(), tally.Pieces, tally.Finished, tally.Usage.Prompt})
	}
}

func TestOtherMembersKeepTheirBytes(t *testing.T) {
	edited, err := WithMembers([]byte(`{"z": 1.50, "model": "a", "gone": 1, "big": 12345678901234567890123, "s": "\u00e9<"}`), map[string]any{"model": "b", "gone": nil})
	require.NoError(t, err)
	require.Equal(t, `{"z":1.50,"big":12345678901234567890123,"s":"\u00e9<","model":"b"}`, string(edited))
}

func TestEverySellerNamesAModelAlike(t *testing.T) {
	for _, served := range []string{"HuggingFaceTB/SmolLM2-135M-Instruct", `C:\models\smollm2-135m-instruct-q8_0.gguf`, "SmolLM2-135M-Instruct.BF16.gguf", "smollm2:135m-instruct-q4_K_M", "smollm2-135m-instruct:latest"} {
		require.Equal(t, "compute.chat-smollm2-135m-instruct@1", manifest.ModelID(manifest.Chat, served), served)
	}
}
