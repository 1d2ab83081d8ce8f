package outside

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/network"
	"hanse/node/call"
)

// channelRow is what is read here of an offer of a channel. The scheme reads the rest.
type channelRow struct {
	Scheme  string         `json:"scheme"`
	Network string         `json:"network"`
	Asset   common.Address `json:"asset"`
	PayTo   common.Address `json:"payTo"`
	Amount  money.Amount   `json:"amount"`
	Extra   struct {
		MinDeposit money.Amount `json:"minDeposit"`
		Method     string       `json:"assetTransferMethod"`
		// State comes only with a refusal of a wrong total.
		State *struct {
			Charged money.Amount `json:"chargedCumulativeAmount"`
		} `json:"channelState"`
	} `json:"extra"`
}

// ChannelTerms returns the 402's offer of a channel in the chain's token.
func (r Response) ChannelTerms(chain network.Chain) (Terms, error) {
	c, _ := r.challenge() // One that cannot be read offers nothing.
	for _, text := range c.Accepts {
		var row channelRow
		if json.Unmarshal(text, &row) != nil || c.Version != 2 || row.Scheme != call.ChannelScheme {
			continue
		}
		if row.Network == chain.Network && row.Asset == chain.Token && row.Amount > 0 && cmp.Or(row.Extra.Method, "eip3009") == "eip3009" {
			return Terms{escrow.Offer{PayTo: row.PayTo, Amount: row.Amount}, row.Extra.MinDeposit, c, text}, nil
		}
	}
	return Terms{}, fault.New("no_channel", "the seller offers no channel in %s (%s) on %s", chain.TokenName, chain.Token, chain.Network)
}

// Challenge is the header of a 402 that offers only the given terms. It skips those that are zero.
func Challenge(offers ...Terms) string {
	var rows []jsontext.Value
	for _, terms := range offers {
		if terms.accepted != nil {
			rows = append(rows, terms.accepted)
		}
	}
	return escrow.EncodeHeader(map[string]any{"accepts": rows})
}

// Charged is what the seller says that a call on a channel has cost, if it says.
func (r Response) Charged() (amount money.Amount, said bool) {
	var settled struct {
		Extra struct {
			Charged *money.Amount `json:"chargedAmount"`
		} `json:"extra"`
	}
	if escrow.DecodeHeader(r.Header.Get(escrow.ResponseHeader), &settled) != nil || settled.Extra.Charged == nil {
		return 0, false
	}
	return *settled.Extra.Charged, true
}

// Unused reads the refusal of a voucher that was sent twice. It returns how far the seller's total is below that voucher.
func (r Response) Unused(paid Request) (amount money.Amount, said bool) {
	var payment struct {
		Payload struct {
			Voucher struct {
				Total money.Amount `json:"maxClaimableAmount"`
			} `json:"voucher"`
		} `json:"payload"`
	}
	c, _ := r.challenge() // One that cannot be read says nothing.
	if escrow.DecodeHeader(paid.Header.Get(escrow.PaymentHeader), &payment) != nil {
		return 0, false
	}
	for _, text := range c.Accepts {
		var row channelRow
		if json.Unmarshal(text, &row) == nil && row.Extra.State != nil && row.Extra.State.Charged <= payment.Payload.Voucher.Total {
			return payment.Payload.Voucher.Total - row.Extra.State.Charged, true
		}
	}
	return 0, false
}

// Tell sends a payment that buys no call, such as a request for a refund. It returns the header of a 402 that refuses it.
func Tell(ctx context.Context, transport http.RoundTripper, chain network.Chain, to escrow.URL, signed string) (challenge string, err error) {
	// Stock clients use GET for this, but a seller may charge on one method only.
	request := Request{Method: http.MethodGet, URL: to.Address, Header: http.Header{}}
	reply, err := request.Send(ctx, transport)
	if err == nil && reply.Status != http.StatusPaymentRequired && to.Method != request.Method {
		request.Method = to.Method
		reply, err = request.Send(ctx, transport)
	}
	if err != nil {
		return "", err
	}
	terms, err := reply.ChannelTerms(chain)
	if err == nil {
		request, err = terms.Pay(request, signed, "")
	}
	if err == nil {
		reply, err = request.Send(ctx, transport)
	}
	if err != nil {
		return "", err
	}
	if challenge := reply.Header.Get(escrow.ChallengeHeader); challenge != "" {
		return challenge, nil
	}
	_, err = reply.Result()
	return "", err
}
