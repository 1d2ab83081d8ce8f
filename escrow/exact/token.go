package exact

import (
	"context"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/ledger/network"
)

// token takes the methods that it does not name from its Rail.
type token struct {
	*x402.Rail
	chain *network.Chain
}

// Token pays bounties in exact transfers. It is nil for a node with no chain.
func Token(chain *network.Chain, rail *x402.Rail) escrow.Token {
	if chain == nil {
		return nil
	}
	return token{rail, chain}
}

func (t token) Requirements(o escrow.Offer) escrow.Requirements {
	return x402.Requirements(*t.chain, o)
}

func (t token) Header(o escrow.Offer, transfer escrow.Transfer) string {
	return x402.PaymentHeader(*t.chain, o, transfer)
}

func (token) Read(header string) (escrow.Transfer, error) {
	transfer, _, err := x402.ReadPayment(header)
	return transfer, err
}

func (t token) Ready(ctx context.Context) error {
	_, err := t.Rail.Ready(ctx)
	return err
}

func (t token) Verify(ctx context.Context, transfer escrow.Transfer) (since uint64, err error) {
	since, err = t.Rail.Verify(ctx, transfer)
	if err != nil {
		return 0, refusalFor(err)
	}
	return since, nil
}

func (t token) View(ctx context.Context) (escrow.View, error) { return t.Rail.View(ctx) }
