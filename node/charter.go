package node

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/internal/fault"
	"hanse/internal/p2p"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/tokens"
	"hanse/node/upkeep/netfile"
)

// loadNetwork comes before the host serves any protocol, so that an outsider never meets one.
func (n *Node) loadNetwork(ctx context.Context) error {
	own, err := network.ParsePeers(n.Settings.P2P.Bootstrap)
	if err != nil {
		return err
	}
	cfg := netfile.Config{Host: n.host, Door: &n.door, Folder: n.Folder, Operator: n.keys.Agent, Log: n.Log}
	file, err := netfile.Load(ctx, cfg, n.Ticket, own)
	if err != nil {
		return err
	}
	if n.network, err = n.Folder.Following(file); err != nil {
		return err
	}
	n.charter = netfile.Start(cfg, file)
	n.finally(n.charter.Close)
	return nil
}

// latest is the network file as it stands now.
func (n *Node) latest() *network.Network {
	if n.charter == nil {
		return n.network
	}
	return n.charter.Current()
}

func (n *Node) isAnchor(agent identity.AgentID) bool { return n.latest().IsAnchor(agent) }

func (n *Node) bootstrapPeers() []peer.AddrInfo {
	own, _ := network.ParsePeers(n.Settings.P2P.Bootstrap) // The settings were checked at the start.
	return slices.Concat(own, n.latest().Ticket().Bootstrap)
}

// followNetwork comes after the parts that a new version of the file changes.
func (n *Node) followNetwork(context.Context) error {
	n.charter.Follow(func(file *network.Network) {
		n.blocks.Follow(file)
		n.shareHouses()
		n.reputation.SetAnchors(file.Anchors)
		if err := n.ledger.Anchor(append(slices.Clone(file.Anchors), identity.AgentOf(n.keys.Agent)), n.houses()); err != nil {
			n.Log.Error("cannot tell the ledger of the network's anchors", "error", err)
		}
		if err := n.offerRelay(); err != nil {
			n.Log.Error("cannot relay for the network", "error", err)
		}
		n.meetBootstrap()
		for _, notice := range n.notices(file) {
			n.Log.Warn(notice)
		}
	})
	n.finally(func() { n.charter.Follow(nil) })
	return nil
}

// meetBootstrap dials even from a node with peers enough, which may need a new relay.
func (n *Node) meetBootstrap() {
	peers := n.bootstrapPeers()
	n.directory.Remember(peers)
	for _, info := range peers {
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
			defer cancel()
			_ = p2p.Connect(ctx, n.host, info) // The keeper goes on trying.
		}()
	}
}

// differences names what would change at this node, under its own settings, between two agreements.
func (n *Node) differences(from, to config.Agreed) (changes []string) {
	if a, b := n.Settings.Payments.ChainOn(from.Payment), n.Settings.Payments.ChainOn(to.Payment); !reflect.DeepEqual(a, b) {
		changes = append(changes, fmt.Sprintf("payments go from %s to %s", chainText(a), chainText(b)))
	}
	if a, b := n.Settings.Xahau.Over(from.Desk), n.Settings.Xahau.Over(to.Desk); a != b {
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

// notices says what in the file waits for the operator.
func (n *Node) notices(file *network.Network) []string {
	notices := []string{}
	if !file.Admits(n.host.ID()) {
		notices = append(notices, fmt.Sprintf("This node is not a member of its closed network. Have an admin run `hanse network admit %s`.", n.host.ID()))
	}
	agreed, err := n.Folder.Agreed(file)
	if err != nil {
		return append(notices, err.Error())
	}
	for _, change := range n.differences(agreed, config.Offered(file)) {
		notices = append(notices, fmt.Sprintf("The network proposes that %s. Nothing changes here unless you run `hanse network accept %d`.", change, file.Version))
	}
	for _, change := range n.differences(config.Offered(n.network), agreed) {
		notices = append(notices, fmt.Sprintf("At the next start, %s.", change))
	}
	return notices
}

// accept agrees to the chain and desk of the version that the operator has seen.
func (n *Node) accept(ctx context.Context, version int) error {
	return n.charter.Hold(func(file *network.Network) error {
		if file.Version != version {
			return fault.New("wrong_version", "the network file is at version %d; read what it proposes with `hanse network show`", file.Version)
		}
		if next := n.Settings.Payments.ChainOn(file.Payment); n.chain != nil && (next == nil || next.Network != n.chain.Network || next.Token != n.chain.Token) {
			if err := n.requireSettled(ctx); err != nil {
				return err
			}
		}
		return n.Folder.Agree(config.Offered(file))
	})
}

// requireSettled keeps a node on a chain where it still has money to move.
func (n *Node) requireSettled(ctx context.Context) error {
	status, err := n.status(ctx)
	if err != nil {
		return err
	}
	house, err := n.market.HouseStatus(ctx)
	if open := len(status.Unsettled) + len(status.Unrefunded) + house.Held + house.Moving + len(house.Stuck); err == nil && open > 0 {
		return fault.New("money_open",
			"%d payments, refunds or deposits are still open on %s; `hanse status` and `hanse house` show them, and `hanse house pause` stops new deposits", open, n.chain.Network)
	}
	return err
}

// closeToOutsiders covers every route of a closed network's node, whoever added it.
func (n *Node) closeToOutsiders(routes http.Handler, buying *tokens.Tokens) http.Handler {
	if !n.network.Closed {
		return routes
	}
	return n.gate.Closed(n.keys.GuestToken(), func(r *http.Request) bool {
		_, err := buying.Authenticate(native.Bearer(r))
		return err == nil
	}, routes)
}
