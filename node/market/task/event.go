package task

import (
	"fmt"

	"hanse/ledger/identity"
)

// Event is news for one agent or human of this node, under BasedAgents' name for it.
type Event struct {
	Type string
	// Key tells apart one recipient's events of one type.
	Key string
	// Agent is the recipient, unless that is the human with the account Owner.
	Agent identity.AgentID
	Owner string
	Task  ID
	// Actor is zero where a timer, the chain or a human acted.
	Actor identity.AgentID
	// Payload has the members of a webhook's body, but for type and agent_id.
	Payload map[string]any
}

func EventKey(t *Task) string { return fmt.Sprintf("%s/%d/%d", t.ID, t.Version, t.Updated) }
