package netfile

import (
	"fmt"
	"net/url"
	"reflect"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/config"
)

// Member is what the network file means for one node, under that node's own settings.
type Member struct {
	*Keeper
	Settings config.Config
	// Started is the file at the node's start, with the chain and desk that this run uses.
	Started *network.Network
}

// Roles adds the bootstrap and house roles where the file names this node.
func (m Member) Roles() []string {
	file, self := m.Current(), m.cfg.Host.ID()
	roles := slices.Clone(m.Settings.Roles)
	if slices.ContainsFunc(file.Ticket().Bootstrap, func(info peer.AddrInfo) bool { return info.ID == self }) {
		roles = append(roles, config.Bootstrap)
	}
	if slices.ContainsFunc(file.Houses, func(house identity.NodeKey) bool { return house.Peer() == self }) {
		roles = append(roles, config.HouseRole)
	}
	slices.Sort(roles)
	return slices.Compact(roles)
}

// Has reports whether the node has a role now.
func (m Member) Has(role string) bool { return slices.Contains(m.Roles(), role) }

// IsBootstrap reports whether newcomers dial this node.
func (m Member) IsBootstrap() bool { return m.Has(config.Bootstrap) }

// IsAnchor reports whether the file names the agent as a trust anchor.
func (m Member) IsAnchor(agent identity.AgentID) bool { return m.Current().IsAnchor(agent) }

// Houses are the nodes that this one trusts with bounties, best first.
func (m Member) Houses() []identity.NodeKey {
	houses, _ := m.Settings.Tasks.HousesOr(m.Current().Houses) // The settings were checked at the start.
	return houses
}

// BootstrapPeers are the operator's own, and then the file's.
func (m Member) BootstrapPeers() []peer.AddrInfo {
	own, _ := network.ParsePeers(m.Settings.P2P.Bootstrap) // The settings were checked at the start.
	return slices.Concat(own, m.Current().Ticket().Bootstrap)
}

// Accept agrees to the chain and desk of the version that the operator has seen. A node stays on a chain
// where it still has money to move, which countOpen counts.
func (m Member) Accept(version int, countOpen func() (int, error)) error {
	return m.Hold(func(file *network.Network) error {
		if file.Version != version {
			return fault.New("wrong_version", "the network file is at version %d; read what it proposes with `hanse network show`", file.Version)
		}
		now, next := m.Settings.Payments.ChainOn(m.Started.Payment), m.Settings.Payments.ChainOn(file.Payment)
		if now != nil && (next == nil || next.Network != now.Network || next.Token != now.Token) {
			open, err := countOpen()
			if err != nil {
				return err
			}
			if open > 0 {
				return fault.New("money_open", "%d payments, refunds or deposits are still open on %s; "+
					"`hanse status` and `hanse house` show them, `hanse house pause` stops new deposits, and `hanse channels close --all` empties the channels", open, now.Network)
			}
		}
		return m.cfg.Folder.Agree(config.Offered(file))
	})
}

// Notices says what in the file waits for the operator.
func (m Member) Notices() []string {
	file, self := m.Current(), m.cfg.Host.ID()
	notices := []string{}
	if !file.Admits(self) {
		notices = append(notices, fmt.Sprintf("This node is not a member of its closed network. Have an admin run `hanse network admit %s`.", self))
	}
	agreed, err := m.cfg.Folder.Agreed(file)
	if err != nil {
		return append(notices, err.Error())
	}
	for _, change := range m.differences(agreed, config.Offered(file)) {
		notices = append(notices, fmt.Sprintf("The network proposes that %s. Nothing changes here unless you run `hanse network accept %d`.", change, file.Version))
	}
	for _, change := range m.differences(config.Offered(m.Started), agreed) {
		notices = append(notices, fmt.Sprintf("At the next start, %s.", change))
	}
	return notices
}

// differences names what would change at this node, under its own settings, between two agreements.
func (m Member) differences(from, to config.Agreed) (changes []string) {
	if a, b := m.Settings.Payments.ChainOn(from.Payment), m.Settings.Payments.ChainOn(to.Payment); !reflect.DeepEqual(a, b) {
		changes = append(changes, fmt.Sprintf("payments go from %s to %s", chainText(a), chainText(b)))
	}
	if a, b := m.Settings.Xahau.Over(from.Desk), m.Settings.Xahau.Over(to.Desk); a != b {
		changes = append(changes, fmt.Sprintf("the desk goes from %s to %s", deskText(a), deskText(b)))
	}
	return changes
}

func chainText(c *network.Chain) string {
	if c == nil {
		return "none"
	}
	text := fmt.Sprintf("the token %s on %s (RPC %s, %d confirmations", c.Token, c.Network, hostOf(c.RPC), c.Confirmations)
	if c.Facilitator != "" {
		text += ", facilitator " + hostOf(c.Facilitator)
	}
	return text + ")"
}

// hostOf leaves out a URL's path, which may hold the operator's key.
func hostOf(address string) string {
	if parsed, err := url.Parse(address); err == nil {
		return parsed.Host
	}
	return "unreadable"
}

func deskText(d network.Desk) string {
	if d.Account == "" {
		return "none"
	}
	return fmt.Sprintf("%s on network %d (node %s, API %s)", d.Account, d.NetworkID, hostOf(d.URL), hostOf(d.API))
}
