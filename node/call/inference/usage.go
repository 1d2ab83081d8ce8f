// Package inference holds the rules for selling a model by the token: what a request can cost, and whether
// a reported usage fits the text. The seller's node and the buyer's apply the same ones.
package inference

import (
	"errors"
	"fmt"

	"hanse/dht/manifest"
	"hanse/internal/money"
)

const (
	// maxTokens is far over any real count, and keeps a cost within 64 bits.
	maxTokens = 1 << 28
	// maxReasoning is how many tokens a reply may say that it thought in secret.
	maxReasoning = 32_768
	million      = 1_000_000
)

// Usage is OpenAI's count of a call's tokens.
type Usage struct {
	Prompt     int64 `json:"prompt_tokens"`
	Completion int64 `json:"completion_tokens"`
	Total      int64 `json:"total_tokens"`
	// These two are parts of Prompt and of Completion.
	Input struct {
		Cached int64 `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	Output struct {
		Reasoning int64 `json:"reasoning_tokens"`
	} `json:"completion_tokens_details"`
}

// Cost is the usage times the prices, rounded up.
func (u Usage) Cost(m *manifest.Model) money.Amount {
	cost := uint64(u.Prompt-u.Input.Cached)*uint64(m.PriceIn) + uint64(u.Input.Cached)*uint64(m.PriceCached) + uint64(u.Completion)*uint64(m.PriceOut)
	return money.Amount((cost + million - 1) / million)
}

func (u Usage) valid() bool {
	return min(u.Input.Cached, u.Output.Reasoning) >= 0 && u.Input.Cached <= u.Prompt && u.Output.Reasoning <= u.Completion &&
		max(u.Prompt, u.Completion) <= maxTokens
}

// ErrPadded means that a usage counts more tokens than the text can hold.
var ErrPadded = errors.New("the usage counts more tokens than the text holds")

// Billed is the usage that a seller's node charges for. It lowers a count that is a little over what the text
// explains, so that Check passes it, and estimates where the server reported none. A count far over is an error.
func Billed(r Request, t *Tally) (Usage, error) {
	if t.Usage == nil {
		u := Usage{Prompt: r.Prompt.Likely(), Completion: max(t.Pieces, t.Text.Likely())}
		return u.within(r, t), nil
	}
	u := *t.Usage
	if r.Kind == manifest.Embeddings {
		u.Completion, u.Output.Reasoning = 0, 0
	}
	// An error costs the buyer nothing, so no request may be able to bring one about.
	farOver := u.Prompt > r.Prompt.Possible()+longestTemplate || u.Completion > t.most()*3/2+u.reasoning()
	if !u.valid() || farOver && !r.Unusual {
		return u, u.padded(r, t)
	}
	return u.within(r, t), nil
}

func (u Usage) within(r Request, t *Tally) Usage {
	u.Prompt = min(u.Prompt, r.MostInput())
	u.Completion = min(u.Completion, t.most()+u.reasoning())
	u.Input.Cached, u.Output.Reasoning = min(u.Input.Cached, u.Prompt), min(u.reasoning(), u.Completion)
	u.Total = u.Prompt + u.Completion
	return u
}

func (u Usage) reasoning() int64 { return min(u.Output.Reasoning, maxReasoning) }

func (u Usage) padded(r Request, t *Tally) error {
	return fmt.Errorf("%w: %d in and %d out, for text of about %d and %d", ErrPadded, u.Prompt, u.Completion, r.Prompt.Likely(), t.Text.Likely())
}

// Due is what a reply with this usage costs. One with no output is free.
func Due(m *manifest.Model, t *Tally, u Usage) money.Amount {
	if t.Empty() {
		return 0
	}
	return u.Cost(m)
}

// Check is the buyer's test of a charge, against the request and what came back.
func Check(m *manifest.Model, r Request, t *Tally, charged money.Amount) error {
	if t.Usage == nil {
		return errors.New("the reply has no usage")
	}
	u := *t.Usage
	if !u.valid() || u.Prompt > r.MostInput() || u.Completion > t.most()+u.reasoning() {
		return u.padded(r, t)
	}
	if due := Due(m, t, u); charged > due {
		return fmt.Errorf("it charges %s for a usage that costs %s", charged, due)
	}
	return nil
}
