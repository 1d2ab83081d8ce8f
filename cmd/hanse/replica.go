package main

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"hanse/internal/fault"
	"hanse/internal/textfile"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/publish"
)

func replicasPath(agent string) string {
	return "/v1/node/services/" + url.PathEscape(agent) + "/replicas"
}

func replicaCommand(c *cli) *cobra.Command {
	return group("replica", "Let other nodes sell for one of this node's agents",
		leaf("add AGENT [PEER_ID...]", "Grant nodes the right to sell for an agent, and print the grant", c.addReplicas,
			"Grant nodes the right to sell for an agent, and print the grant. Save it in a file, and give that to",
			"`hanse publish --grant FILE --to URL` at each. It holds no secret, and renews by itself."),
		leaf("revoke AGENT PEER_ID", "Stop a node from selling for an agent", c.revokeReplica),
	)
}

func (c *cli) addReplicas(cmd *cobra.Command, args []string) error {
	asked := native.NewReplicas{Nodes: make([]identity.NodeKey, len(args)-1)}
	for i, text := range args[1:] {
		if asked.Nodes[i].UnmarshalText([]byte(text)) != nil {
			return badUsage(fmt.Errorf("%.80q is not a peer id; `hanse status` shows it at the replica", text))
		}
	}
	grant, err := ask[publish.Grant](cmd.Context(), c, http.MethodPost, replicasPath(args[0]), asked)
	if err != nil {
		return err
	}
	return writeJSON(c.stdout, grant)
}

func (c *cli) revokeReplica(cmd *cobra.Command, args []string) error {
	revoked, err := ask[publish.Revoked](cmd.Context(), c, http.MethodDelete, replicasPath(args[0])+"/"+url.PathEscape(args[1]), nil)
	if err != nil {
		return err
	}
	if !revoked.Told {
		c.note("Note: the replica did not answer. Buyers' nodes drop it now, and it is told when it is back.")
	}
	return c.printf(revoked, "%s no longer sells for %s.\n", revoked.Node, revoked.Agent)
}

func readGrant(path string) (*publish.Grant, error) {
	text, err := textfile.Read(path, publish.MaxGrantBytes)
	if err != nil {
		return nil, err
	}
	grant := new(publish.Grant)
	if json.Unmarshal(text, grant) != nil || grant.Signed == nil {
		return nil, fault.New("bad_grant", "%s is not a grant; `hanse replica add` prints one at the agent's home", path)
	}
	return grant, nil
}
