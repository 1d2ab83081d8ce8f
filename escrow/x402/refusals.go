package x402

import (
	"fmt"
	"regexp"
	"time"

	"github.com/ethereum/go-ethereum/common"
)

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
