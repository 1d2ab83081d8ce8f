package buy

import (
	"context"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/node/call"
	"hanse/node/call/inference"
	"hanse/node/catalog"
)

// priceModel gives a model's offer the ceiling of this one call as its price. The seller cuts the reply to fit,
// so the ceiling is lowered to what the order and the budget allow. Any other offer stays as it is.
func (b *Buyer) priceModel(ctx context.Context, o call.Order, offer catalog.Offer) (catalog.Offer, error) {
	model := offer.Capability.Model
	if model == nil || offer.Capability.Price == 0 {
		return offer, nil
	}
	in, out := money.Amount(model.PriceIn), money.Amount(model.PriceOut)
	if o.MaxPriceIn != nil && in > *o.MaxPriceIn || o.MaxPriceOut != nil && out > *o.MaxPriceOut {
		return offer, fault.New("price_above_max", "%s asks %s in and %s out for a million tokens, which is over the maximum", offer.Manifest.Name, in, out)
	}
	asked, err := inference.ReadRequest(model.Kind, o.Input)
	if err != nil {
		return offer, fault.New("invalid_input", "%v", err)
	}
	perCall, left, err := b.cfg.Wallet.Book.Room(string(call.AccountOf(ctx)))
	if err != nil {
		return offer, err
	}
	// A request with no limit of its own seldom uses its ceiling, so it leaves room for others.
	if asked.MaxOutput == 0 {
		left /= 2
	}
	ceiling := min(asked.Ceiling(offer.Capability), perCall, left)
	if o.MaxPrice != nil {
		ceiling = min(ceiling, *o.MaxPrice)
	}
	priced := *offer.Capability
	priced.PriceModel, priced.Price = "fixed", max(ceiling, asked.Least(offer.Capability))
	offer.Capability = &priced
	return offer, nil
}

// checkUsage holds what a model's seller charges to the text that went each way.
func (in *receiver) checkUsage(receipt call.Receipt, answer call.Answer) error {
	model := in.capability.Model
	if model == nil || in.charge == nil || answer.Status != call.Completed {
		return nil
	}
	asked, err := inference.ReadRequest(model.Kind, in.Request.Input)
	if err != nil {
		return err
	}
	if receipt.ResultKind != call.FileResult {
		in.said = inference.Tally{}
		if _, err := in.said.Add(answer.Result); err != nil {
			return err
		}
	}
	if !in.charge.Partial {
		return nil // The ceiling has been paid, whatever the usage.
	}
	return inference.Check(model, asked, &in.said, receipt.Amount)
}

// HangUp says that the caller wants no more of a model's reply. The call ends soon, and pays for what was sent.
func (h Handle) HangUp() {
	if h.open != nil {
		h.open.HangUp()
	}
}
