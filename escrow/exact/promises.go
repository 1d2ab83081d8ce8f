package exact

import (
	"slices"
	"sync"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
)

// promises lists each payer's transfers that are verified and not yet in the Book.
type promises struct {
	mu      sync.Mutex
	byPayer map[common.Address]*payerPromises
}

type payerPromises struct {
	verified []escrow.Transfer
	// open counts the payer's transfers that are being accepted, and ended those that have been.
	open, ended int
}

// promise is one transfer that is being accepted.
type promise struct {
	all         *promises
	payer       *payerPromises
	transfer    escrow.Transfer
	endedBefore int
}

func (p *promises) begin(t escrow.Transfer) promise {
	p.mu.Lock()
	defer p.mu.Unlock()
	payer := p.byPayer[t.From]
	if payer == nil {
		payer = new(payerPromises)
		p.byPayer[t.From] = payer
	}
	payer.open++
	return promise{p, payer, t, payer.ended}
}

// verified returns the payer's verified transfers, with this one. overtaken says that another has been
// accepted since begin, which may have landed after the balance was read.
func (p promise) verified() (transfers []escrow.Transfer, overtaken bool) {
	p.all.mu.Lock()
	defer p.all.mu.Unlock()
	p.payer.verified = append(p.payer.verified, p.transfer)
	return slices.Clone(p.payer.verified), p.payer.ended != p.endedBefore
}

func (p promise) end() {
	p.all.mu.Lock()
	defer p.all.mu.Unlock()
	p.payer.verified = slices.DeleteFunc(p.payer.verified, func(t escrow.Transfer) bool { return t.Nonce == p.transfer.Nonce })
	p.payer.ended++
	p.payer.open--
	if p.payer.open == 0 {
		delete(p.all.byPayer, p.transfer.From)
	}
}
