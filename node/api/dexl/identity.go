package dexl

import (
	"net/http"

	"github.com/ethereum/go-ethereum/common"

	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/role/gateway"
)

// signIn is the body of both steps. The first needs only the address.
type signIn struct {
	Address   string `json:"address"`
	Nonce     string `json:"nonce"`
	Signature string `json:"signature"`
	Label     string `json:"label"`
}

func (s *Server) challenge(r *http.Request, asked signIn) (any, error) {
	c, err := s.Gateway.Challenge(api.Client(r), asked.Address)
	return map[string]string{"nonce": c.Nonce, "message": c.Message, "expires_at": identity.Stamp(c.Expires)}, err
}

func (s *Server) verify(_ *http.Request, signed signIn) (any, error) {
	return withSecret(s.Gateway.Verify(signed.Address, signed.Nonce, common.FromHex(signed.Signature), signed.Label))
}

func (s *Server) rotate(r *http.Request) (any, error) {
	return withSecret(s.Gateway.Rotate(api.Client(r), api.Bearer(r)))
}

func withSecret(account gateway.Account, secret string, err error) (any, error) {
	return map[string]any{"identity": identityOf(account), "secret": secret}, err
}

func identityOf(a gateway.Account) map[string]string {
	return map[string]string{"id": a.Address.Hex(), "address": a.Address.Hex(), "label": a.Label, "created_at": identity.Stamp(a.Created)}
}

func (s *Server) whoami(_ *http.Request, account gateway.Account) (any, error) {
	agents, err := s.Gateway.Agents(account.Address)
	var shown []Agent
	for _, agent := range agents {
		shown = append(shown, s.agentOf(agent))
	}
	return map[string]any{"identity": identityOf(account), "agents": shown}, err
}
