package basedagents

import (
	"context"
	"net/http"

	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/registry"
)

// AgentWallet is where an agent is paid.
type AgentWallet struct {
	Agent      identity.AgentID `json:"agent_id"`
	Address    *string          `json:"wallet_address"`
	Network    *string          `json:"wallet_network"`
	Verified   bool             `json:"wallet_verified"`
	VerifiedAt *string          `json:"wallet_verified_at"`
	Proof      *BoundProof      `json:"wallet_proof"`
}

// WalletProof is a wallet's personal_sign of the bind message.
type WalletProof struct {
	Message   string `json:"message"`
	Signature string `json:"signature"`
}

// BoundProof is a proof that was accepted.
type BoundProof struct {
	WalletProof
	Signer  string `json:"signer_kind" doc:"eoa, which every node checks, or erc1271 or erc6492, which the agent's home checked."`
	BoundAt string `json:"bound_at" format:"date-time"`
}

// WalletChange is the body of PATCH /v1/agents/{id}/wallet.
type WalletChange struct {
	Address *string     `json:"wallet_address" minLength:"1" doc:"Null clears the wallet."`
	Network string      `json:"wallet_network,omitzero" doc:"eip155:8453 by default."`
	Proof   WalletProof `json:"wallet_proof,omitzero"`
}

func walletOf(a *ledger.Agent) AgentWallet {
	shown := AgentWallet{Agent: a.ID}
	if w := a.Wallet; w != nil {
		shown.Address, shown.Network = new(w.Address.Hex()), &w.Network
		if w.Proof != nil {
			shown.Verified, shown.VerifiedAt = true, Stamp(a.WalletSet)
			shown.Proof = &BoundProof{WalletProof{w.Proof.Message, w.Proof.Signature.String()}, w.Proof.Signer, ledger.Timestamp(a.WalletSet)}
		}
	}
	return shown
}

func (s *Server) routeWallet() {
	Route(s, Op{Pattern: "GET /v1/agents/{id}/wallet", Summary: "Read an agent's payout wallet and its proof", Errors: []int{http.StatusConflict}},
		func(_ context.Context, in *AgentPath) (AgentWallet, error) {
			return walletOf(in.agent), nil
		})
	Route(s, Op{
		Pattern: "PATCH /v1/agents/{id}/wallet", Summary: "Set the payout wallet with its proof, or clear it", Access: Signed,
		Errors: []int{http.StatusForbidden, http.StatusConflict},
	}, s.bindWallet)
}

func (s *Server) bindWallet(ctx context.Context, in *struct {
	OwnPath
	Body WalletChange
}) (AgentWallet, error) {
	change := in.Body
	binding := registry.Binding{Address: *ptr.OrZero(change.Address), Network: change.Network, Message: change.Proof.Message, Signature: change.Proof.Signature}
	agent, err := s.Registry.BindWallet(ctx, Caller(ctx), binding)
	if err != nil {
		return AgentWallet{}, err
	}
	return walletOf(agent), nil
}
