package native

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/escrow/x402"
	"hanse/internal/money"
	"hanse/ledger/network"
	"hanse/node/call"
)

// Wallet is the node's money. The balances are nil where there is no chain or it cannot be read.
type Wallet struct {
	Address string        `json:"address"`
	Chain   string        `json:"chain,omitempty"`
	Token   string        `json:"token,omitempty"`
	Balance *money.Amount `json:"balance_atomic"`
	// GasAddress needs ether, and is empty with a remote facilitator.
	GasAddress string         `json:"gas_address,omitempty"`
	GasBalance *string        `json:"gas_balance_atomic,omitzero"`
	Problem    string         `json:"problem,omitempty"`
	Retired    []wallet.Funds `json:"retired,omitempty"`
}

// Budget is the spending limits and what is left of them.
type Budget struct {
	escrow.Budget
	Remaining money.Amount `json:"remaining_atomic"`
	// Locked is deposited in channels and unspent. It counts against the budget only as calls use it.
	Locked money.Amount `json:"locked_atomic"`
}

// NewLimits changes the limits that it holds.
type NewLimits struct {
	PerCall *money.Amount `json:"per_call_atomic,omitzero"`
	PerDay  *money.Amount `json:"per_day_atomic,omitzero"`
}

// Transfer asks to send money out of the wallet. The same three members send once.
type Transfer struct {
	ID     string       `json:"id"`
	To     string       `json:"to"`
	Amount money.Amount `json:"amount_atomic"`
}

// Sent is how a Transfer stands.
type Sent struct {
	Transfer
	escrow.Outcome
}

func (s *Server) routeMoney(route router) {
	route("GET /v1/node/statement", s.statement)
	route("GET /v1/node/earnings", s.earnings)
	route("POST /v1/node/earnings/{id}/refund", func(r *http.Request) (any, error) { return s.Seller.Refund(r.Context(), r.PathValue("id")) })
	route("GET /v1/node/budget", s.budget)
	route("PATCH /v1/node/budget", withBody(s.setBudget))
	route("GET /v1/node/wallet", func(r *http.Request) (any, error) { return s.describeWallet(r.Context()), nil })
	route("POST /v1/node/wallet/transfers", withBody(s.send))
	route("POST /v1/node/wallet/sweep", s.sweep)
}

func (s *Server) budget(*http.Request) (any, error) {
	budget, err := s.Wallet.Book.Budget()
	if err != nil {
		return nil, err
	}
	locked, err := s.Channels.Locked()
	return Budget{budget, budget.Remaining(), locked}, err
}

func (s *Server) setBudget(r *http.Request, limits NewLimits) (any, error) {
	if err := s.Wallet.Book.SetLimits(limits.PerCall, limits.PerDay); err != nil {
		return nil, err
	}
	return s.budget(r)
}

func (s *Server) send(r *http.Request, transfer Transfer) (any, error) {
	transfer.ID = cmp.Or(transfer.ID, call.NewID())
	outcome, err := s.Wallet.Send(r.Context(), transfer.ID, transfer.To, transfer.Amount)
	return Sent{transfer, outcome}, err
}

func (s *Server) sweep(r *http.Request) (any, error) {
	swept, err := s.Wallet.Sweep(r.Context(), 0)
	if err != nil {
		return nil, err
	}
	described := s.describeWallet(r.Context())
	described.Retired = swept
	return described, nil
}

// DescribeWallet gives the address even when the chain cannot be read.
func DescribeWallet(ctx context.Context, address common.Address, chain *network.Chain, rail *x402.Rail) Wallet {
	described := Wallet{Address: address.Hex()}
	if chain == nil {
		described.Problem = wallet.ErrNoChain.Message
		return described
	}
	described.Chain, described.Token = chain.Network, chain.Token.Hex()
	if chain.Facilitator == "" {
		described.GasAddress = rail.GasAddress().Hex()
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	balance, err := rail.Balance(ctx, address)
	if err != nil {
		described.Problem = "cannot read the chain: " + err.Error()
		return described
	}
	described.Balance = &balance
	if described.GasAddress != "" {
		if wei, err := rail.GasBalance(ctx); err == nil {
			described.GasBalance = new(wei.String())
		}
	}
	return described
}

func (s *Server) describeWallet(ctx context.Context) Wallet {
	described := DescribeWallet(ctx, s.Wallet.Address(), s.Wallet.Chain, s.Wallet.Rail)
	if described.Balance == nil {
		return described
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var err error
	if described.Retired, err = s.Wallet.Retired(ctx); err != nil {
		described.Problem = "the retired wallets: " + err.Error()
	}
	return described
}
