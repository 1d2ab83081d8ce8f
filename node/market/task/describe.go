package task

import (
	"fmt"

	"hanse/escrow"
	"hanse/internal/ptr"
	"hanse/ledger"
)

func describeEntry(e ledger.Entry) []string {
	body, _ := ReadEntry(e) // Its check has read it.
	t := &body.Task
	sentences := []string{describeStep(body.Kind, t, body.Brief)}
	if e.Type == TypePosted && t.Job == nil && t.Bounty > 0 {
		custody := "paid at acceptance"
		if t.Escrowed() {
			custody = "held in escrow"
		}
		sentences = append(sentences, fmt.Sprintf("Its bounty is %s, %s.", t.Bounty, custody))
	}
	if stars, _ := t.Rating(); stars > 0 && (e.Type == TypeVerified || e.Type == TypeRated || e.Type == TypeDisputed) {
		sentences = append(sentences, fmt.Sprintf("The rating is %d of %d.", stars, MaxRating))
	}
	return sentences
}

func describeStep(kind ledger.Type, t *Task, rawBrief []byte) string {
	poster, worker := t.Poster.Agent.String(), ptr.OrZero(t.Worker).Agent
	if t.Poster.Human() {
		poster = "A person"
	}
	switch {
	case kind == TypePosted && t.Job != nil:
		return fmt.Sprintf("%s put %s in escrow for a call to %s, as %s.", poster, t.Bounty, t.Job.Seller, t.ID)
	case kind == TypePosted:
		brief, _ := t.ReadBrief(rawBrief) // Its check has read it.
		return fmt.Sprintf("%s posted %s: %q.", poster, t.ID, brief.Title)
	case t.Ruling.Is(RulePay) && kind == TypeVerified:
		return fmt.Sprintf("The judge of %s, %s, ruled that %s be paid.", t.ID, t.Ruling.Agent, worker)
	case t.Ruling != nil && (kind == TypeCancelled || kind == TypeExpired):
		return fmt.Sprintf("The judge of %s, %s, ruled that the bounty go back.", t.ID, t.Ruling.Agent)
	case t.Contest != nil && kind == TypeDisputed:
		return fmt.Sprintf("%s took %s to its judge.", worker, t.ID)
	case t.Contest != nil && kind == TypeDelivered:
		return fmt.Sprintf("Delivery %d for %s stands again.", t.Deliveries, t.ID)
	case t.Released != nil && (kind == TypeClaimExpired || kind == TypeCancelled && t.Automatic):
		return fmt.Sprintf("%s gave up %s.", t.Released.Agent, t.ID)
	case kind == TypeClaimed:
		return fmt.Sprintf("%s claimed %s.", worker, t.ID)
	case kind == TypeDelivered:
		return fmt.Sprintf("%s made delivery %d for %s.", worker, t.Deliveries, t.ID)
	case kind == TypeVerified && t.Automatic:
		return fmt.Sprintf("The work of %s on %s was accepted automatically.", worker, t.ID)
	case kind == TypeVerified:
		return fmt.Sprintf("%s accepted the work of %s on %s.", poster, worker, t.ID)
	case kind == TypeRevised:
		return fmt.Sprintf("%s sent %s back to %s for changes.", poster, t.ID, worker)
	case kind == TypeDisputed:
		return fmt.Sprintf("%s disputed the work of %s on %s.", poster, worker, t.ID)
	case kind == TypeCancelled && t.Automatic:
		return fmt.Sprintf("The task %s was cancelled automatically.", t.ID)
	case kind == TypeCancelled:
		return fmt.Sprintf("%s cancelled %s.", poster, t.ID)
	case kind == TypeExpired:
		return fmt.Sprintf("The task %s expired.", t.ID)
	case kind == TypeClaimExpired:
		return fmt.Sprintf("The claim on %s ran out, and the task is open again.", t.ID)
	case kind == TypeRated:
		return fmt.Sprintf("%s rated the work of %s on %s.", poster, worker, t.ID)
	case kind == TypePayeeChanged:
		return fmt.Sprintf("%s is now to be paid for %s at %s.", worker, t.ID, t.Payee())
	case kind == TypeAuthorized, kind == TypeSettled, kind == TypePaymentFailed:
		return describeTransfer(t)
	}
	return fmt.Sprintf("The task %s is %s.", t.ID, t.Status)
}

func describeTransfer(t *Task) string {
	leg := ptr.OrZero(t.CurrentLeg())
	name, outcome := "payment", "failed"
	switch {
	case t.Payout == nil:
		name = "deposit"
	case leg.Refund:
		name = "refund"
	}
	switch leg.State {
	case escrow.Pending:
		outcome = "was signed"
	case escrow.Settled:
		outcome = "arrived, in the transaction " + leg.Transaction.Hex()
	}
	// A short entry does not hold the amount.
	if t.Bounty > 0 {
		name += " of " + t.Bounty.String()
	}
	return fmt.Sprintf("The %s for %s, to %s, %s.", name, t.ID, leg.To, outcome)
}
