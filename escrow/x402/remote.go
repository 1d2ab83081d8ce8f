package x402

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	sdk "github.com/x402-foundation/x402/go/v2"
	sdkhttp "github.com/x402-foundation/x402/go/v2/http"
	"github.com/x402-foundation/x402/go/v2/mechanisms/evm"
	reasons "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/facilitator"

	"hanse/escrow"
	"hanse/internal/store"
	"hanse/ledger/network"
)

// facilitatorTimeout is shorter than the wait before a transfer is handed over again.
const facilitatorTimeout = 25 * time.Second

var (
	errHandedOver = errors.New("the facilitator has the transfer already")
	reasonCode    = regexp.MustCompile(`^\w{1,100}$`)
)

// remote is a facilitator that someone else runs, and whose gas they pay.
type remote struct {
	endpoint *endpoint
	sdk      *sdkhttp.HTTPFacilitatorClient
	chain    network.Chain
	store    *store.Store
	patience time.Duration
}

func newRemote(config Config, patience time.Duration) (*remote, error) {
	endpoint, err := newEndpoint("facilitator", config.Chain.Facilitator, facilitatorTimeout)
	if err != nil {
		return nil, err
	}
	settings := &sdkhttp.FacilitatorConfig{URL: endpoint.url.String(), HTTPClient: endpoint.http}
	if config.CDPKeyID != "" || config.CDPKeySecret != "" {
		if settings.AuthProvider, err = newCDPKey(config.CDPKeyID, config.CDPKeySecret, endpoint); err != nil {
			return nil, err
		}
	}
	return &remote{endpoint, sdkhttp.NewHTTPFacilitatorClient(settings), config.Chain, config.Store, patience}, nil
}

// request is the payload and the requirements that it meets.
func (f *remote) request(t escrow.Transfer) (payload, requirements []byte) {
	lifetime := max(time.Until(time.Unix(t.ValidBefore, 0)), settlingTime)
	message := payment(f.chain, Offer{PayTo: t.To, Amount: t.Amount, Lifetime: lifetime}, t)
	return escrow.Marshal(message), escrow.Marshal(message.Accepted)
}

func (f *remote) accepts(ctx context.Context, t escrow.Transfer) error {
	payload, requirements := f.request(t)
	answer, err := f.sdk.Verify(ctx, payload, requirements)
	if refused, ok := errors.AsType[*sdk.VerifyError](err); ok {
		answer = &sdk.VerifyResponse{InvalidReason: refused.InvalidReason}
	} else if err != nil {
		return f.endpoint.failure(err)
	}
	switch reason := answer.InvalidReason; {
	case answer.IsValid:
		return nil
	case reason == reasons.ErrNonceAlreadyUsed:
		return ErrUsed
	case !reasonCode.MatchString(reason), strings.Contains(reason, "unexpected"), strings.Contains(reason, "failed_to"):
		return f.endpoint.failure(fmt.Errorf("it could not verify the payment: %s", reason))
	default:
		return &InvalidError{reason, "the facilitator refuses the payment"}
	}
}

// submit cannot see the facilitator's transactions. So it stores the time of each handover, and
// repeats one only when that time is well past and the nonce is still unused.
func (f *remote) submit(ctx context.Context, t escrow.Transfer, _ []byte, simulate simulator) error {
	key := "gas/remote/" + string(t.Name())
	if f.handedOver(f.store, key) {
		return nil
	}
	if _, err := simulate(); err != nil {
		return err
	}
	err := f.store.Update(func(tx *store.Tx) error {
		if f.handedOver(tx, key) {
			return errHandedOver
		}
		return tx.SaveFor(key, time.Now(), f.patience+time.Minute)
	})
	if errors.Is(err, errHandedOver) {
		return nil
	}
	if err != nil {
		return err
	}
	unsent, err := f.settle(ctx, t)
	if unsent {
		err = errors.Join(err, f.store.Update(func(tx *store.Tx) error { tx.Delete(key); return nil }))
	}
	return err
}

func (f *remote) handedOver(from store.Reader, key string) bool {
	at, err := store.Load[time.Time](from, key)
	return err == nil && time.Since(at).Abs() < f.patience
}

// settle reports unsent only if the facilitator surely has no transaction out.
func (f *remote) settle(ctx context.Context, t escrow.Transfer) (unsent bool, err error) {
	payload, requirements := f.request(t)
	answer, err := f.sdk.Settle(ctx, payload, requirements)
	if refused, ok := errors.AsType[*sdk.SettleError](err); ok {
		answer = &sdk.SettleResponse{ErrorReason: refused.ErrorReason, Transaction: refused.Transaction}
	} else if err != nil {
		dial, ok := errors.AsType[*net.OpError](err)
		return ok && dial.Op == "dial", f.endpoint.failure(err)
	}
	if answer.Success {
		return false, nil
	}
	unsent = answer.Transaction == "" && strings.HasPrefix(answer.ErrorReason, "invalid_")
	return unsent, f.endpoint.failure(fmt.Errorf("it did not settle: %s", answer.ErrorReason))
}

func (f *remote) ready(ctx context.Context) (Readiness, error) {
	supported, err := f.sdk.GetSupported(ctx)
	if err != nil {
		return Readiness{}, fmt.Errorf("check the facilitator's URL and credentials: %w", f.endpoint.failure(err))
	}
	if !slices.ContainsFunc(supported.Kinds, func(kind sdk.SupportedKind) bool {
		return kind.X402Version == version && kind.Scheme == evm.SchemeExact && sdk.Network(f.chain.Network).Match(sdk.Network(kind.Network))
	}) {
		return Readiness{}, fmt.Errorf("%s does not settle x402 v2 exact payments on %s: choose another, or use a gas key", f.endpoint, f.chain.Network)
	}
	return Readiness{}, nil
}
