package market

import (
	"context"

	"hanse/internal/money"
	"hanse/ledger/network"
	"hanse/node/market/houses"
)

// Methods is how bounties can be paid through this node.
type Methods struct {
	Chain                          *network.Chain
	SignAtAccept                   bool
	MinBounty, MinHuman, MaxBounty money.Amount
	// House is the one that a posting would get now, or nil.
	House *houses.House
}

// Methods asks the houses, but audits none.
func (m *Market) Methods(ctx context.Context) Methods {
	methods := Methods{
		Chain: m.env.Chain, SignAtAccept: m.env.CanSettle(ctx) == nil,
		MinBounty: m.env.Limits.Min, MinHuman: m.env.Limits.MinHuman, MaxBounty: m.env.Limits.Max,
	}
	if m.env.Chain == nil {
		return methods
	}
	if h := m.Houses.FirstOpen(ctx); h != nil {
		methods.House = h
		methods.MinBounty, methods.MinHuman = max(methods.MinBounty, h.Limits.Min), max(methods.MinHuman, h.Limits.MinHuman)
		methods.MaxBounty = min(methods.MaxBounty, h.Limits.Max)
	}
	return methods
}

// PaymentsEnabled reports whether a bounty can be posted here. It asks no other node.
func (m *Market) PaymentsEnabled(ctx context.Context) bool {
	return m.env.Chain != nil && (len(m.env.Trusted()) > 0 || m.env.CanSettle(ctx) == nil)
}
