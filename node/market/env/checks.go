package env

import (
	"context"
	"slices"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// CanSettle refuses before anyone signs, if this node could not put a transfer on the chain.
func (e *Env) CanSettle(ctx context.Context) error {
	if e.Token == nil {
		return wire.ErrNoPayments
	}
	if err := e.Token.CanSettle(ctx); err != nil {
		e.Log.Debug("bounties cannot be settled", "error", err)
		return wire.ErrNoPayments
	}
	return nil
}

// CheckHome refuses an agent that lives elsewhere, and names its home.
func (e *Env) CheckHome(agent identity.AgentID) error {
	standing, err := e.Ledger.Standing(agent)
	switch {
	case err != nil:
		return err
	case !standing.Known():
		return fault.New("unauthorized", "%s has not registered", agent)
	case standing.Home() != e.Self:
		return fault.New("wrong_home", "%s acts through its home, the node %s", agent, standing.Home()).
			With(map[string]any{"home": standing.Home()})
	}
	return nil
}

// AdmitAct applies the operator's rules to new dealings only, so that nobody is kept from money that is theirs.
func (e *Env) AdmitAct(p *task.Proof, home identity.NodeKey) error {
	if p.Verb != task.Post && p.Verb != task.Claim || e.Admit == nil {
		return nil
	}
	return e.Admit(p.Agent, home)
}

// houseList is the houses that this node trusts, best first, and whether it is one.
type houseList struct {
	trusted []identity.NodeKey
	self    bool
}

// SetHouses replaces the settings' Houses and House. Deposits that were taken are paid out all the same.
func (e *Env) SetHouses(trusted []identity.NodeKey, self bool) {
	e.houses.Store(&houseList{trusted, self})
}

func (e *Env) IsHouse() bool { return e.houses.Load().self }

// Trusted leaves out the houses that are blocked.
func (e *Env) Trusted() []identity.NodeKey {
	return slices.DeleteFunc(slices.Clone(e.houses.Load().trusted), func(house identity.NodeKey) bool {
		return e.Blocks.Check(network.Node(house)) != nil
	})
}

func (e *Env) Trusts(node identity.NodeKey) bool {
	return slices.Contains(e.Trusted(), node) || node == e.Self && e.IsHouse()
}

// CheckChain refuses a bounty in money that this node does not use.
func (e *Env) CheckChain(t *task.Task) error {
	switch chain := e.Chain; {
	case chain == nil:
		return wire.ErrNoPayments
	case t.Chain != chain.Network || t.Token != chain.Token:
		return fault.New("bounty_unsupported_network", "the bounty is in %s on %.32s, and this node uses %s on %s", t.Token, t.Chain, chain.Token, chain.Network)
	}
	return nil
}

// PaymentHeader is the x402 header that carries a transfer.
func (e *Env) PaymentHeader(t escrow.Transfer) string {
	return e.Token.Header(escrow.Offer{PayTo: t.To, Amount: t.Amount, Lifetime: wire.OfferLifetime}, t)
}

// ReadPayment parses the header that an act came with.
func (e *Env) ReadPayment(header string) (escrow.Transfer, error) {
	switch {
	case e.Token == nil:
		return escrow.Transfer{}, wire.ErrNoPayments
	case header == "":
		return escrow.Transfer{}, wire.ErrPaymentRequired
	}
	transfer, err := e.Token.ReadPayment(header)
	if err != nil {
		return transfer, fault.New(wire.CodeMalformed, "%v", err)
	}
	return transfer, nil
}

// BlockHeader is nil where no block is held.
func (e *Env) BlockHeader(at ledger.Place) ([]byte, error) {
	blocks, err := e.Ledger.Blocks(at, at.Position, 1)
	if len(blocks) == 0 {
		return nil, err
	}
	return blocks[0][:ledger.HeaderSize], err
}
