package x402

import (
	"cmp"
	"encoding"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/ethereum/go-ethereum/common"
	sdk "github.com/x402-foundation/x402/go/v2"
	"github.com/x402-foundation/x402/go/v2/mechanisms/evm"
	reasons "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/facilitator"
	"github.com/x402-foundation/x402/go/v2/types"

	"hanse/escrow"
	"hanse/ledger/network"
)

const (
	version = 2
	// headerLimit is also the most that Node's HTTP client and server take.
	headerLimit = 16 << 10
	// signatureLimit leaves room for a passkey wallet's signature.
	signatureLimit = 4 << 10

	extraName, extraVersion, extraMethod = "name", "version", "assetTransferMethod"
)

// Requirements is the exact scheme's row of a 402.
func Requirements(chain network.Chain, o escrow.Offer) types.PaymentRequirements {
	extra := map[string]any{}
	for name, value := range o.Extra {
		extra[name] = value
	}
	extra[extraName], extra[extraVersion] = chain.TokenName, chain.TokenVersion
	return types.PaymentRequirements{
		Scheme: evm.SchemeExact, Network: chain.Network, Asset: chain.Token.Hex(), Amount: o.Amount.Atomic(),
		PayTo: o.PayTo.Hex(), MaxTimeoutSeconds: int(o.Lifetime / time.Second), Extra: extra,
	}
}

// Requirements implements escrow.Token.
func (r *Rail) Requirements(o escrow.Offer) escrow.Requirements {
	return Requirements(r.token.Chain, o)
}

func payment(chain network.Chain, o escrow.Offer, t escrow.Transfer) types.PaymentPayload {
	signed := evm.ExactEIP3009Payload{Signature: t.Signature.String(), Authorization: authorization(t)}
	return types.PaymentPayload{X402Version: version, Accepted: Requirements(chain, o), Payload: signed.ToMap()}
}

// ReadChallenge returns the first offer that is in our own chain's token, under its EIP-712 domain.
func ReadChallenge(header string, chain network.Chain) (escrow.Offer, error) {
	var challenge types.PaymentRequired
	if err := unmarshal(header, &challenge); err != nil {
		return escrow.Offer{}, fmt.Errorf("the %s header %w", escrow.ChallengeHeader, err)
	}
	if challenge.X402Version != version {
		return escrow.Offer{}, fmt.Errorf("the seller speaks x402 version %d, and this node version 2", challenge.X402Version)
	}
	for _, asked := range challenge.Accepts {
		var asset common.Address
		if !isEIP3009(asked) || asked.Network != chain.Network || asset.UnmarshalText([]byte(asked.Asset)) != nil ||
			asset != chain.Token || asked.Extra[extraName] != chain.TokenName || asked.Extra[extraVersion] != chain.TokenVersion {
			continue
		}
		o := escrow.Offer{Extra: extraOf(asked), Lifetime: time.Duration(min(asked.MaxTimeoutSeconds, int(MaxLifetime.Seconds()))) * time.Second}
		err := cmp.Or(field("payTo", &o.PayTo, asked.PayTo), field("amount", &o.Amount, asked.Amount))
		if err == nil && asked.MaxTimeoutSeconds <= 0 {
			err = errors.New("maxTimeoutSeconds is not positive")
		}
		if err != nil {
			return escrow.Offer{}, fmt.Errorf("the seller's offer is faulty: %w", err)
		}
		return o, nil
	}
	return escrow.Offer{}, fmt.Errorf("the seller does not take exact payments in %s version %s (%s) on %s",
		chain.TokenName, chain.TokenVersion, chain.Token, chain.Network)
}

func isEIP3009(r types.PaymentRequirements) bool {
	method := r.Extra[extraMethod]
	return r.Scheme == evm.SchemeExact && (method == nil || method == string(evm.AssetTransferMethodEIP3009))
}

func extraOf(r types.PaymentRequirements) map[string]string {
	extra := map[string]string{}
	for name, value := range r.Extra {
		if text, ok := value.(string); ok && name != extraName && name != extraVersion {
			extra[name] = text
		}
	}
	return extra
}

// PaymentHeader returns the PAYMENT-SIGNATURE value that answers an offer.
func PaymentHeader(chain network.Chain, o escrow.Offer, t escrow.Transfer) string {
	return escrow.EncodeHeader(payment(chain, o, t))
}

// Header implements escrow.Token.
func (r *Rail) Header(o escrow.Offer, t escrow.Transfer) string {
	return PaymentHeader(r.token.Chain, o, t)
}

// ReadPayment implements escrow.Token.
func (*Rail) ReadPayment(header string) (escrow.Transfer, error) {
	transfer, _, err := ReadPayment(header)
	return transfer, err
}

// ReadPayment parses a PAYMENT-SIGNATURE value, and fails with an *escrow.Refusal. It checks only
// the form: the caller compares the recipient and amount with its offer, then calls Verify.
func ReadPayment(header string) (t escrow.Transfer, extra map[string]string, err error) {
	refuse := func(reason, format string, args ...any) (escrow.Transfer, map[string]string, error) {
		return escrow.Transfer{}, nil, invalid(reason, fmt.Sprintf(format, args...))
	}
	var message struct {
		Version  int            `json:"x402Version"`
		Accepted jsontext.Value `json:"accepted"`
		Payload  jsontext.Value `json:"payload"`
	}
	if err := unmarshal(header, &message); err != nil {
		return refuse("invalid_payload", "the %s header %v", escrow.PaymentHeader, err)
	}
	if message.Version != version {
		return refuse("invalid_x402_version", "the payment is x402 version %d: use a client for version 2", message.Version)
	}
	var accepted types.PaymentRequirements
	if json.Unmarshal(message.Accepted, &accepted) != nil || accepted.Network == "" {
		return refuse("invalid_payload", "the payment does not repeat the offer under \"accepted\"")
	}
	if !isEIP3009(accepted) {
		return refuse(reasons.ErrInvalidScheme, "only the exact scheme with an EIP-3009 authorization is accepted")
	}
	var signed evm.ExactEIP3009Payload
	if json.Unmarshal(message.Payload, &signed) != nil {
		return refuse(reasons.ErrInvalidPayload, "the payment holds no EIP-3009 authorization")
	}
	t.Chain = accepted.Network
	a := signed.Authorization
	err = cmp.Or(
		field("asset", &t.Token, accepted.Asset), field("from", &t.From, a.From), field("to", &t.To, a.To),
		field("value", &t.Amount, a.Value), field("nonce", &t.Nonce, a.Nonce), field("signature", &t.Signature, signed.Signature),
		field("validAfter", (*unixTime)(&t.ValidAfter), a.ValidAfter), field("validBefore", (*unixTime)(&t.ValidBefore), a.ValidBefore))
	if err != nil {
		return refuse(reasons.ErrInvalidPayload, "in the payment, %v", err)
	}
	if len(t.Signature) == 0 || len(t.Signature) > signatureLimit {
		return refuse(reasons.ErrInvalidSignatureFormat, "the signature must have 1 to %d bytes", signatureLimit)
	}
	return t, extraOf(accepted), nil
}

// SettledHeader returns the PAYMENT-RESPONSE value for an outcome.
func SettledHeader(t escrow.Transfer, o escrow.Outcome) string {
	response := sdk.SettleResponse{Success: o.State == escrow.Settled, Payer: t.From.Hex(), Network: sdk.Network(t.Chain)}
	if o.Transaction != (common.Hash{}) {
		response.Transaction = o.Transaction.Hex()
	}
	switch o.State {
	case escrow.Settled:
		response.Amount = t.Amount.Atomic()
	case escrow.Diverted:
		response.ErrorReason = reasons.ErrNonceAlreadyUsed
	case escrow.Expired:
		response.ErrorReason = reasons.ErrValidBeforeExpired
	default:
		response.ErrorReason = reasons.ErrSettlementPending
	}
	return escrow.EncodeHeader(response)
}

// unmarshal words its errors to follow the header's name.
func unmarshal(header string, message any) error {
	if len(header) > headerLimit {
		return fmt.Errorf("is over %d bytes", headerLimit)
	}
	return escrow.DecodeHeader(header, message)
}

func field(name string, into encoding.TextUnmarshaler, text string) error {
	if into.UnmarshalText([]byte(text)) != nil {
		return fmt.Errorf("%s is missing, malformed or too large: %.70q", name, text)
	}
	return nil
}

type unixTime int64

func (u *unixTime) UnmarshalText(text []byte) error {
	seconds, err := strconv.ParseUint(string(text), 10, 63)
	*u = unixTime(seconds)
	return err
}
