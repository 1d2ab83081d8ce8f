package x402

import (
	"fmt"
	"log/slog"
	"regexp"
	"time"

	"github.com/ethereum/go-ethereum/common"
	lru "github.com/hashicorp/golang-lru/v2"
)

// refusedFor is how long a facilitator's refusal stops sales. Only a payment can show that it has been lifted.
const refusedFor = 5 * time.Minute

// These match a facilitator's reason code, or the SDK's words for an HTTP status.
var (
	operatorRefused = regexp.MustCompile(`^(payment_method_required|request_blocked_by_location)$|^facilitator (verify|settle) failed \(40[123]\)`)
	payeeRefused    = regexp.MustCompile(`^\w*to_address_kyt$`)
)

// refusals remembers whom a remote facilitator will not serve: the operator, or one payee.
type refusals struct {
	log *slog.Logger
	// byPayee holds a refusal of the operator under the zero address.
	byPayee *lru.Cache[common.Address, payeeCheck]
}

func newRefusals(log *slog.Logger) *refusals {
	byPayee, _ := lru.New[common.Address, payeeCheck](unminedLimit) // It fails only for a size below one.
	return &refusals{log, byPayee}
}

// noteRefusal reports whether the reason is about the operator or the payee, and not the payment.
func (r *refusals) noteRefusal(payee common.Address, reason string, failure error) bool {
	switch {
	case operatorRefused.MatchString(reason):
		payee, failure = common.Address{}, fmt.Errorf("the facilitator refuses this node; check its account's key, billing and country: %w", failure)
	case payeeRefused.MatchString(reason):
		failure = fmt.Errorf("the facilitator refuses to pay %s; choose another payout wallet: %w", payee, failure)
	default:
		return false
	}
	if r.refusalOf(payee) == nil {
		r.log.Error("the facilitator refuses to settle; sales stop until it does", "error", failure)
	}
	r.byPayee.Add(payee, payeeCheck{failure, time.Now()})
	return true
}

// forgive follows a payment that the facilitator has settled.
func (r *refusals) forgive(payee common.Address) {
	r.byPayee.Remove(common.Address{})
	r.byPayee.Remove(payee)
}

func (r *refusals) refusalOf(payee common.Address) error {
	if last, known := r.byPayee.Get(payee); known && time.Since(last.at) < refusedFor {
		return last.err
	}
	return nil
}
