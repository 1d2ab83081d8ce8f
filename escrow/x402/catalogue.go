package x402

import (
	"fmt"
	"log/slog"

	lru "github.com/hashicorp/golang-lru/v2"

	"hanse/escrow"
)

// CatalogueAnswer is what the facilitator last said of listing a resource.
type CatalogueAnswer struct {
	Resource string
	// Status is success, processing or rejected, and Reason goes with the last.
	Status, Reason string
}

// catalogue is kept in memory: a payment that is settled after a restart lists nothing, and the next one does.
type catalogue struct {
	declared *lru.Cache[escrow.Name, escrow.Declaration]
	answers  *lru.Cache[string, CatalogueAnswer]
	log      *slog.Logger
}

func newCatalogue(log *slog.Logger) *catalogue {
	// Only a size below 1 fails.
	declared, _ := lru.New[escrow.Name, escrow.Declaration](4096)
	answers, _ := lru.New[string, CatalogueAnswer](64)
	return &catalogue{declared, answers, log}
}

// Declare sends a declaration along with a payment, if a remote facilitator settles that.
func (r *Rail) Declare(payment escrow.Name, describe func() escrow.Declaration) {
	if r != nil && r.remote != nil {
		r.remote.catalogue.declared.Add(payment, describe())
	}
}

// CatalogueAnswers lists the remote facilitator's latest word on each resource.
func (r *Rail) CatalogueAnswers() []CatalogueAnswer {
	if r.remote == nil {
		return nil
	}
	return r.remote.catalogue.answers.Values()
}

// hear takes the EXTENSION-RESPONSES of a payment's settlement.
func (c *catalogue) hear(payment escrow.Name, responses map[string]any) {
	declared, isDeclared := c.declared.Peek(payment)
	said, isAnswered := responses["bazaar"].(map[string]any)
	if !isDeclared || !isAnswered {
		return
	}
	status, _ := said["status"].(string)
	reason, _ := said["rejectedReason"].(string)
	answer := CatalogueAnswer{declared.Resource.URL, fmt.Sprintf("%.20s", status), fmt.Sprintf("%.200s", reason)}
	before, _ := c.answers.Peek(answer.Resource)
	c.answers.Add(answer.Resource, answer)
	if answer != before {
		c.log.Info("the facilitator's catalogue answered", "resource", answer.Resource, "status", answer.Status, "reason", answer.Reason)
	}
}
