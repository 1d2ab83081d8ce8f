package x402

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"
	lru "github.com/hashicorp/golang-lru/v2"
	sdk "github.com/x402-foundation/x402/go/v2"
	sdkhttp "github.com/x402-foundation/x402/go/v2/http"
	"github.com/x402-foundation/x402/go/v2/mechanisms/evm"
	reasons "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/facilitator"

	"hanse/escrow"
	"hanse/internal/endpoint"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/network"
)

const (
	// facilitatorTimeout is shorter than the wait before a transfer is handed over again.
	facilitatorTimeout = 25 * time.Second

	coinbaseHost = "api.cdp.coinbase.com"
	// coinbaseMinimum is the least that Coinbase's facilitator settles.
	coinbaseMinimum = money.USD / 1000
)

var (
	reasonCode = regexp.MustCompile(`^\w{1,100}$`)
	// nobodysFault matches the reasons that say nothing against the payer's signature or funds.
	nobodysFault = regexp.MustCompile(`unexpected|failed_to|unknown_error|amount_too_low|self_send_not_allowed`)
)

// remote is a facilitator that someone else runs, and whose gas they pay.
type remote struct {
	endpoint   *endpoint.Endpoint
	sdk        *sdkhttp.HTTPFacilitatorClient
	chain      network.Chain
	minimum    money.Amount
	store      *store.Store
	retryAfter time.Duration
	log        *slog.Logger
	// declared and answers are kept in memory: a payment that is settled after a restart lists nothing, and the next one does.
	declared *lru.Cache[escrow.Name, escrow.Declaration]
	answers  *lru.Cache[string, CatalogueAnswer]
	// refusals holds whom the facilitator will not serve: a payee, or under the zero address the operator.
	refusals *lru.Cache[common.Address, payeeCheck]
}

func newRemote(config Config, retryAfter time.Duration) (*remote, error) {
	server, err := endpoint.New("facilitator", config.Chain.Facilitator, facilitatorTimeout)
	if err != nil {
		return nil, err
	}
	f := &remote{endpoint: server, chain: config.Chain, store: config.Store, retryAfter: retryAfter, log: config.Log}
	f.declared, _ = lru.New[escrow.Name, escrow.Declaration](4096) // These fail only for a size below one.
	f.answers, _ = lru.New[string, CatalogueAnswer](64)
	f.refusals, _ = lru.New[common.Address, payeeCheck](unminedLimit)
	settings := &sdkhttp.FacilitatorConfig{URL: server.URL.String(), HTTPClient: server.HTTP}
	if config.CDPKeyID != "" || config.CDPKeySecret != "" {
		settings.AuthProvider, err = newCDPKey(config.CDPKeyID, config.CDPKeySecret, server)
		if err != nil {
			return nil, err
		}
	}
	if settings.AuthProvider != nil || strings.EqualFold(server.URL.Hostname(), coinbaseHost) {
		f.minimum = coinbaseMinimum
	}
	f.sdk = sdkhttp.NewHTTPFacilitatorClient(settings)
	return f, nil
}

// request is the payload and the requirements that it meets.
func (f *remote) request(t escrow.Transfer) (payload, requirements []byte) {
	lifetime := max(time.Until(time.Unix(t.ValidBefore, 0)), settlingTime)
	message := payment(f.chain, escrow.Offer{PayTo: t.To, Amount: t.Amount, Lifetime: lifetime}, t)
	if declared, ok := f.declared.Peek(t.Name()); ok {
		message.Resource, message.Extensions = &declared.Resource, declared.Extensions
	}
	return escrow.Marshal(message), escrow.Marshal(message.Accepted)
}

// accepts may refuse, with an *escrow.Refusal, a transfer that the token would take.
func (f *remote) accepts(ctx context.Context, t escrow.Transfer) error {
	payload, requirements := f.request(t)
	answer, err := f.sdk.Verify(ctx, payload, requirements)
	if refused, ok := errors.AsType[*sdk.VerifyError](err); ok {
		answer = &sdk.VerifyResponse{InvalidReason: refused.InvalidReason}
	} else if err != nil {
		failure := f.endpoint.Failure(err)
		f.noteRefusal(t.To, err.Error(), failure)
		return failure
	}
	if answer.IsValid {
		return nil
	}
	reason := answer.InvalidReason
	failure := f.endpoint.Failure(fmt.Errorf("it could not verify the payment: %s", reason))
	ofOperator := f.noteRefusal(t.To, reason, failure)
	switch {
	case reason == reasons.ErrNonceAlreadyUsed:
		return escrow.ErrUsed
	case ofOperator, !reasonCode.MatchString(reason), nobodysFault.MatchString(reason):
		return failure
	default:
		return invalid(reason, "the facilitator refuses the payment")
	}
}

// submit cannot see the facilitator's transactions. So it stores the time of each handover, and
// repeats one only when that time is well past and the nonce is still unused.
func (f *remote) submit(ctx context.Context, t escrow.Transfer, simulate simulator) error {
	key := "gas/remote/" + string(t.Name())
	if f.handedOver(f.store, key) {
		return nil
	}
	if _, err := simulate(); err != nil {
		return err
	}
	var overtaken bool
	err := f.store.Update(func(tx *store.Tx) error {
		if overtaken = f.handedOver(tx, key); overtaken {
			return nil
		}
		return tx.SaveFor(key, time.Now(), f.retryAfter+time.Minute)
	})
	if err != nil || overtaken {
		return err
	}
	unsent, err := f.settle(ctx, t)
	if unsent {
		err = errors.Join(err, f.store.Delete(key))
	}
	return err
}

func (f *remote) handedOver(from store.Reader, key string) bool {
	at, err := store.Load[time.Time](from, key)
	return err == nil && time.Since(at).Abs() < f.retryAfter
}

// settle reports unsent only if the facilitator surely has no transaction out.
func (f *remote) settle(ctx context.Context, t escrow.Transfer) (unsent bool, err error) {
	payload, requirements := f.request(t)
	answer, err := f.sdk.Settle(ctx, payload, requirements)
	if refused, ok := errors.AsType[*sdk.SettleError](err); ok {
		answer = &sdk.SettleResponse{ErrorReason: refused.ErrorReason, Transaction: refused.Transaction}
	} else if err != nil {
		failure := f.endpoint.Failure(err)
		ofOperator := f.noteRefusal(t.To, err.Error(), failure)
		dial, ok := errors.AsType[*net.OpError](err)
		return ofOperator || ok && dial.Op == "dial", failure
	}
	if answer.Success {
		f.forgive(t.To)
		f.hear(t.Name(), answer.ExtensionResponses)
		return false, nil
	}
	failure := f.endpoint.Failure(fmt.Errorf("it did not settle: %s", answer.ErrorReason))
	ofOperator := f.noteRefusal(t.To, answer.ErrorReason, failure)
	return answer.Transaction == "" && (ofOperator || strings.HasPrefix(answer.ErrorReason, "invalid_")), failure
}

func (f *remote) checkSupported(ctx context.Context) error {
	supported, err := f.sdk.GetSupported(ctx)
	if err != nil {
		return fmt.Errorf("check the facilitator's URL and credentials: %w", f.endpoint.Failure(err))
	}
	if !slices.ContainsFunc(supported.Kinds, func(kind sdk.SupportedKind) bool {
		return kind.X402Version == version && kind.Scheme == evm.SchemeExact && sdk.Network(f.chain.Network).Match(sdk.Network(kind.Network))
	}) {
		return fmt.Errorf("%s does not settle x402 v2 exact payments on %s: choose another, or use a gas key", f.endpoint, f.chain.Network)
	}
	return nil
}

// refusedFor is how long a facilitator's refusal stops sales. Only a payment can show that it has been lifted.
const refusedFor = 5 * time.Minute

// These match a facilitator's reason code, or the SDK's words for an HTTP status.
var (
	operatorRefused = regexp.MustCompile(`^(payment_method_required|request_blocked_by_location)$|^facilitator (verify|settle) failed \(40[123]\)`)
	payeeRefused    = regexp.MustCompile(`^\w*to_address_kyt$`)
)

// noteRefusal reports whether the reason is about the operator or the payee, and not the payment.
func (f *remote) noteRefusal(payee common.Address, reason string, failure error) bool {
	switch {
	case operatorRefused.MatchString(reason):
		payee, failure = common.Address{}, fmt.Errorf("the facilitator refuses this node; check its account's key, billing and country: %w", failure)
	case payeeRefused.MatchString(reason):
		failure = fmt.Errorf("the facilitator refuses to pay %s; choose another payout wallet: %w", payee, failure)
	default:
		return false
	}
	if f.refusalOf(payee) == nil {
		f.log.Error("the facilitator refuses to settle; sales stop until it does", "error", failure)
	}
	f.refusals.Add(payee, payeeCheck{failure, time.Now()})
	return true
}

// forgive follows a payment that the facilitator has settled.
func (f *remote) forgive(payee common.Address) {
	f.refusals.Remove(common.Address{})
	f.refusals.Remove(payee)
}

func (f *remote) refusalOf(payee common.Address) error {
	if last, known := f.refusals.Get(payee); known && time.Since(last.at) < refusedFor {
		return last.err
	}
	return nil
}
