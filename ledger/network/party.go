package network

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"

	"github.com/ethereum/go-ethereum/common"

	"hanse/ledger/identity"
)

// Party is an agent, a node or a wallet. It is written as that id or address.
type Party struct {
	kind partyKind
	key  [32]byte
}

type partyKind byte

const (
	agentParty partyKind = iota + 1
	nodeParty
	walletParty
)

// Agent is an agent as a Party.
func Agent(id identity.AgentID) Party { return Party{agentParty, id} }

// Node is a node as a Party.
func Node(key identity.NodeKey) Party { return Party{nodeParty, key} }

// Wallet is a wallet as a Party.
func Wallet(address common.Address) Party {
	return Party{walletParty, common.BytesToHash(address[:])}
}

// AsAgent returns the agent that the party is, if it is one.
func (p Party) AsAgent() (identity.AgentID, bool) { return p.key, p.kind == agentParty }

// Kind is "agent", "node" or "wallet".
func (p Party) Kind() string { return [...]string{"nobody", "agent", "node", "wallet"}[p.kind] }

func (p Party) String() string {
	switch p.kind {
	case agentParty:
		return identity.AgentID(p.key).String()
	case nodeParty:
		return identity.NodeKey(p.key).String()
	case walletParty:
		return common.BytesToAddress(p.key[:]).Hex()
	}
	return ""
}

func (p Party) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

func (p *Party) UnmarshalText(raw []byte) error {
	switch text := strings.TrimSpace(string(raw)); {
	case strings.HasPrefix(text, identity.AgentPrefix):
		id, err := identity.ParseAgentID(text)
		*p = Agent(id)
		return err
	case strings.HasPrefix(text, "0x"):
		address, err := identity.ParseAddress(text)
		*p = Wallet(address)
		return err
	default:
		var node identity.NodeKey
		if node.UnmarshalText([]byte(text)) != nil {
			return fmt.Errorf("%.80q is not an agent id (ag_…), a peer id (12D3…) or a wallet address (0x…)", text)
		}
		*p = Node(node)
		return nil
	}
}

// Compare orders parties by kind.
func (p Party) Compare(other Party) int {
	return cmp.Or(cmp.Compare(p.kind, other.kind), bytes.Compare(p.key[:], other.key[:]))
}
