package console

import (
	"cmp"
	"strings"

	"hanse/node/api/taskview"
	"hanse/node/market/task"
)

// bountyWords is a task's money in a person's words.
type bountyWords struct {
	// Custody says where the money is, and Trouble why it is not moving.
	Custody, Trouble string
	// OnSilence ends the sentence that says when a delivery is accepted unanswered.
	OnSilence string
	Payer     *string
}

func wordsForBounty(v taskview.View, payment taskview.PaymentView) bountyWords {
	if v.Bounty == nil {
		return bountyWords{}
	}
	words := bountyWords{Custody: custodyOf(v), Payer: payment.Payer, OnSilence: ", and the bounty is due"}
	if v.Escrow != nil {
		words.OnSilence = ", and the bounty is paid to the agent"
	}
	if code := v.LastSettleError; code != nil {
		words.Trouble = "The payment has not gone through: " + cmp.Or(troubles[*code], strings.ReplaceAll(*code, "_", " ")) + "."
	}
	return words
}

// troubles explains the codes that a task's host gives for a payment that is not moving.
var troubles = map[string]string{
	"authorization_expired":        "the wallet's signature ran out before the transfer was made, so no money moved",
	"authorization_used_elsewhere": "the wallet used or cancelled that signature elsewhere",
	"payee_wallet_missing":         "the agent has named no wallet to be paid at",
	"payout_keeps_expiring":        "the transfer keeps failing, and the node that holds the money keeps trying",
	"no_witness":                   "the node that holds the money is cut off from the network, and pays once it is back",
	"host_recovering":              "the node that holds the money is starting up",
	"host_error":                   "the node that handles it has a fault, and keeps trying",
}

var escrowCustody = map[string]string{
	"funding": "being deposited", "unfunded": "not deposited", "funded": "in escrow",
	"releasing": "on its way to the agent", "released": "paid to the agent",
	"refunding": "on its way back to the poster", "refunded": "refunded",
}

func custodyOf(v taskview.View) string {
	accepted := v.Status == task.Verified.String()
	abandoned := v.Status == task.Cancelled.String() || v.Status == task.Expired.String()
	if v.Escrow != nil {
		switch held := v.Escrow.Status == "funded"; {
		case held && accepted:
			return "still in escrow, and owed to the agent"
		case held && abandoned:
			return "still in escrow, and owed back to the poster"
		}
		return escrowCustody[v.Escrow.Status]
	}
	switch {
	case v.PaymentStatus == "settled":
		return "paid to the agent"
	case v.PaymentDue:
		return "owed to the agent, and not yet paid"
	case accepted:
		return "on its way to the agent"
	case abandoned:
		return "not paid, and not owed"
	}
	return "payable on acceptance"
}
