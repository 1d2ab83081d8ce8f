package outside

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"maps"

	"github.com/x402-foundation/x402/go/v2/mechanisms/evm/v1"
	"github.com/x402-foundation/x402/go/v2/types"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/network"
)

const (
	paymentHeaderV1  = "X-PAYMENT"
	responseHeaderV1 = "X-PAYMENT-RESPONSE"
	// identifier is the extension by which a seller can give a repeated payment its first answer.
	identifier = "payment-identifier"
)

// challenge is a 402 of either version. What the payment must repeat stays as it came.
type challenge struct {
	Version    int                       `json:"x402Version"`
	Error      string                    `json:"error"`
	Accepts    []jsontext.Value          `json:"accepts"`
	Resource   jsontext.Value            `json:"resource"`
	Extensions map[string]jsontext.Value `json:"extensions"`
}

// challenge is in a header from version 2 on, and was the body before.
func (r Response) challenge() (c challenge, err error) {
	if header := r.Header.Get(escrow.ChallengeHeader); header != "" {
		err = escrow.DecodeHeader(header, &c)
	} else {
		err = json.Unmarshal(r.Body, &c)
	}
	if err == nil && c.Version != 1 && c.Version != 2 {
		err = errors.New("unknown version")
	}
	return c, err
}

// Terms is the row of a 402 that this node can pay.
type Terms struct {
	escrow.Offer
	// MinDeposit is the least that the seller wants in a channel.
	MinDeposit money.Amount
	challenge  challenge
	accepted   jsontext.Value
}

// Terms returns the cheapest exact payment in the chain's token.
func (r Response) Terms(chain network.Chain) (Terms, error) {
	c, err := r.challenge()
	if err != nil {
		return Terms{}, fault.New("bad_challenge", "the seller's 402 is not one of x402 version 1 or 2")
	}
	return c.cheapest(chain)
}

func (c challenge) cheapest(chain network.Chain) (best Terms, err error) {
	for _, row := range c.Accepts {
		offer, err := readRow(row, c.Version, chain)
		if err == nil && offer.Amount > 0 && (best.accepted == nil || offer.Amount < best.Amount) {
			best = Terms{Offer: offer, challenge: c, accepted: row}
		}
	}
	if best.accepted == nil {
		return best, fault.New("bad_challenge", "the seller takes no exact payment in %s (%s) on %s", chain.TokenName, chain.Token, chain.Network)
	}
	return best, nil
}

// readRow puts a row of version 1 into the words of version 2, so that one reader checks both.
func readRow(text jsontext.Value, version int, chain network.Chain) (escrow.Offer, error) {
	var row struct {
		Scheme, Network, Asset, PayTo string
		Amount, MaxAmountRequired     string
		MaxTimeoutSeconds             int
		Extra                         map[string]any
	}
	if err := json.Unmarshal(text, &row, json.MatchCaseInsensitiveNames(true)); err != nil {
		return escrow.Offer{}, err
	}
	if id := v1.NetworkChainIDs[row.Network]; version == 1 && id != nil {
		row.Network = "eip155:" + id.String()
	}
	asked := types.PaymentRequirements{
		Scheme: row.Scheme, Network: row.Network, Asset: row.Asset, Amount: cmp.Or(row.Amount, row.MaxAmountRequired),
		PayTo: row.PayTo, MaxTimeoutSeconds: row.MaxTimeoutSeconds, Extra: row.Extra,
	}
	return x402.ReadChallenge(escrow.EncodeHeader(types.PaymentRequired{X402Version: 2, Accepts: []types.PaymentRequirements{asked}}), chain)
}

// Pay returns the request with its payment. signed is the header that a scheme wrote, and id names the payment.
func (t Terms) Pay(r Request, signed, id string) (Request, error) {
	var own struct {
		Payload jsontext.Value `json:"payload"`
	}
	if err := escrow.DecodeHeader(signed, &own); err != nil {
		return r, err
	}
	r.Header = r.Header.Clone()
	payment := map[string]any{"x402Version": t.challenge.Version, "payload": own.Payload}
	if t.challenge.Version == 1 {
		var row struct {
			Network string `json:"network"`
		}
		_ = json.Unmarshal(t.accepted, &row) // readRow has read it.
		payment["scheme"], payment["network"] = escrow.Exact, row.Network
		r.Header.Set(paymentHeaderV1, escrow.EncodeHeader(payment))
		return r, nil
	}
	payment["accepted"] = t.accepted
	if len(t.challenge.Resource) > 0 {
		payment["resource"] = t.challenge.Resource
	}
	if len(t.challenge.Extensions) > 0 {
		payment["extensions"] = identified(t.challenge.Extensions, id)
	}
	r.Header.Set(escrow.PaymentHeader, escrow.EncodeHeader(payment))
	return r, nil
}

// identified adds the id where the seller takes one.
func identified(extensions map[string]jsontext.Value, id string) map[string]jsontext.Value {
	var declared map[string]any
	if json.Unmarshal(extensions[identifier], &declared) != nil {
		return extensions
	}
	info, ok := declared["info"].(map[string]any)
	if !ok {
		return extensions
	}
	info["id"] = id
	extensions = maps.Clone(extensions)
	extensions[identifier] = escrow.Marshal(declared)
	return extensions
}
