package nodetest

import (
	"net/http"

	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/call/link"
	"hanse/node/publish"
)

// ID is the node's key.
func (n *Node) ID() identity.NodeKey { return identity.NodeOf(n.Keys.Node) }

// Grant lets other nodes sell for one of this node's agents.
func (n *Node) Grant(agent identity.AgentID, replicas ...*Node) publish.Grant {
	n.t.Helper()
	var asked native.NewReplicas
	for _, replica := range replicas {
		asked.Nodes = append(asked.Nodes, replica.ID())
	}
	return Must[publish.Grant](n, http.MethodPost, "/v1/node/services/"+agent.String()+"/replicas", asked)
}

// PublishGrant makes this node a replica.
func (n *Node) PublishGrant(grant publish.Grant, service *Service) error {
	_, err := Ask[publish.Published](n, http.MethodPost, "/v1/node/services", publish.Request{Grant: &grant, Spec: link.Spec{To: service.URL}})
	return err
}
