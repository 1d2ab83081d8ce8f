package manifest

import (
	"math/big"

	"hanse/internal/lazy"
	"hanse/internal/money"
)

// Metered reports whether the service counts what a call used, with Price as the ceiling.
func (c *Capability) Metered() bool {
	return c.UnitPrice != nil || c.PriceModel == "per_token" || c.PriceModel == "per_unit"
}

// Charge is what that many units cost, rounded up and at most OwnPrice. With no unit price it is OwnPrice.
func (c *Capability) Charge(units uint64) money.Amount {
	if c.UnitPrice == nil {
		return c.OwnPrice()
	}
	cost := new(big.Int).SetUint64(units)
	cost.Mul(cost, c.UnitPrice.Num())
	cost, rest := cost.QuoRem(cost, c.UnitPrice.Denom(), new(big.Int))
	if rest.Sign() > 0 {
		cost.Add(cost, big.NewInt(1))
	}
	if cost.Cmp(c.OwnPrice().Big()) > 0 {
		return c.OwnPrice()
	}
	return money.Amount(cost.Uint64())
}

var unitPriceForm = lazy.Regexp(`^[0-9]{1,12}(\.[0-9]{1,18})?$`)

// unitPrice reads agent.json's price of one unit. Older nodes ignore that member, so a listing may hold
// anything there: only its author is told of a fault.
func (r *reader) unitPrice(n *node, ceiling money.Amount) *big.Rat {
	text, ok := r.string(n)
	if !unitPriceForm.MatchString(text) {
		if ok && r.thorough {
			r.fault(n, `%q is not a price; write dollars with at most 18 decimals, such as "0.0000002"`, clip(text))
		}
		return nil
	}
	price := exact(text)
	price.Mul(price, new(big.Rat).SetInt(money.USD.Big()))
	if r.thorough && price.Cmp(new(big.Rat).SetInt(ceiling.Big())) > 0 {
		r.fault(n, "is above the most that a call may cost; lower it or raise the price")
	}
	return price
}
