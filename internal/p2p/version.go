package p2p

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
)

// AgentPrefix and the version are how a node introduces itself to its peers.
const AgentPrefix = "hanse/"

// VersionOf is the version of hanse that a peer says it runs.
func VersionOf(h host.Host, id peer.ID) string {
	said, _ := h.Peerstore().Get(id, "AgentVersion") // It is absent until the peer has identified itself.
	text, _ := said.(string)
	return cmp.Or(fmt.Sprintf("%.64s", strings.TrimPrefix(text, AgentPrefix)), "unknown")
}
