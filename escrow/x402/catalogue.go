package x402

import (
	"fmt"

	"hanse/escrow"
)

// CatalogueAnswer is what the facilitator last said of listing a resource.
type CatalogueAnswer struct {
	Resource string
	// Status is success, processing or rejected, and Reason goes with the last.
	Status, Reason string
}

// Declare sends a declaration along with a payment, if a remote facilitator settles that.
func (r *Rail) Declare(payment escrow.Name, describe func() escrow.Declaration) {
	if r != nil && r.remote != nil {
		r.remote.declared.Add(payment, describe())
	}
}

// CatalogueAnswers lists the remote facilitator's latest word on each resource.
func (r *Rail) CatalogueAnswers() []CatalogueAnswer {
	if r.remote == nil {
		return nil
	}
	return r.remote.answers.Values()
}

// hear takes the EXTENSION-RESPONSES of a payment's settlement.
func (f *remote) hear(payment escrow.Name, responses map[string]any) {
	declared, isDeclared := f.declared.Peek(payment)
	said, isAnswered := responses["bazaar"].(map[string]any)
	if !isDeclared || !isAnswered {
		return
	}
	status, _ := said["status"].(string)
	reason, _ := said["rejectedReason"].(string)
	answer := CatalogueAnswer{declared.Resource.URL, fmt.Sprintf("%.20s", status), fmt.Sprintf("%.200s", reason)}
	before, _ := f.answers.Peek(answer.Resource)
	f.answers.Add(answer.Resource, answer)
	if answer != before {
		f.log.Info("the facilitator's catalogue answered", "resource", answer.Resource, "status", answer.Status, "reason", answer.Reason)
	}
}
