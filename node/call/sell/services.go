package sell

import (
	"sync"

	"github.com/ethereum/go-ethereum/common"

	"hanse/ledger/identity"
)

// Services is what a node has on offer. Its zero value is ready, and safe for concurrent use.
type Services struct{ byAgent sync.Map }

// Offer starts serving an agent, or replaces its service.
func (s *Services) Offer(service *Service) { s.byAgent.Store(service.Terms.Agent, service) }

// Retract stops serving an agent. Calls that were paid for still run.
func (s *Services) Retract(agent identity.AgentID) { s.byAgent.Delete(agent) }

// Service returns an agent's service, or nil if it is not on offer here.
func (s *Services) Service(agent identity.AgentID) *Service {
	found, _ := s.byAgent.Load(agent)
	service, _ := found.(*Service)
	return service
}

// SellsFor reports whether a service on offer is paid at an address.
func (s *Services) SellsFor(payout common.Address) bool {
	for _, service := range s.byAgent.Range {
		if service.(*Service).Terms.Payout == payout {
			return true
		}
	}
	return false
}
