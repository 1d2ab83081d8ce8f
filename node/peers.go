package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/dht"
	"hanse/internal/fault"
	"hanse/internal/p2p"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/api/native"
	"hanse/node/config"
)

const joinTimeout = 20 * time.Second

func (n *Node) startHost(context.Context) (err error) {
	listen, badListen := config.Multiaddrs(n.Settings.P2P.Listen)
	announce, badAnnounce := config.Multiaddrs(n.Settings.P2P.Announce)
	if err = errors.Join(badListen, badAnnounce); err != nil {
		return err
	}
	if n.host, err = p2p.NewHost(n.keys.Node, listen, announce, "hanse/"+Version()); err == nil {
		n.onClose(n.host.Close)
	}
	return err
}

// loadNetwork reads the folder's network file, fetching it first if a ticket names a new one.
func (n *Node) loadNetwork(ctx context.Context) (err error) {
	n.network, err = n.Folder.Network()
	if n.Ticket == "" || (err != nil && !fault.Is(err, "no_network")) {
		return err
	}
	ticket, err := network.ParseTicket(n.Ticket)
	switch {
	case err != nil:
		return fault.New(http.StatusBadRequest, "bad_ticket", "%v", err)
	case n.network == nil:
		if n.network, err = n.fetchNetwork(ctx, ticket); err != nil {
			return err
		}
		return n.Folder.JoinNetwork(n.network)
	case n.network.ID != ticket.Network:
		return fault.New(http.StatusConflict, "has_network", "the node in %s belongs to the network %q, and the ticket is for another; use another --dir", n.Folder, n.network.Name)
	}
	return nil
}

// fetchNetwork asks all of the ticket's peers, and takes the first file that the ticket's id vouches for.
func (n *Node) fetchNetwork(ctx context.Context, ticket network.Ticket) (*network.Network, error) {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	web := p2p.NewWeb(n.host, ticket.Network.String(), func(context.Context, peer.ID) (peer.AddrInfo, error) {
		return peer.AddrInfo{}, errors.ErrUnsupported
	})
	defer web.Close()
	peers, err := n.withOwnBootstrap(ticket)
	if err != nil {
		return nil, err
	}
	type answer struct {
		file *network.Network
		err  error
	}
	answers := make(chan answer, len(peers))
	for _, info := range peers {
		go func() {
			file, err := getNetwork(ctx, web, info, ticket.Network)
			answers <- answer{file, err}
		}()
	}
	for range peers {
		got := <-answers
		if got.err == nil {
			return got.file, nil
		}
		err = errors.Join(err, got.err)
	}
	return nil, fault.New(http.StatusServiceUnavailable, "network_unreachable",
		"none of the ticket's nodes answered. Check that one is running and its port is open, or set p2p.bootstrap to another member's address: %v", err)
}

func getNetwork(ctx context.Context, web *p2p.Web, from peer.AddrInfo, id identity.NetworkID) (*network.Network, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, web.URL(from.ID, from.Addrs, native.NetworkFilePath), nil)
	if err != nil {
		return nil, err
	}
	response, err := web.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	raw, err := io.ReadAll(io.LimitReader(response.Body, network.MaxBytes))
	if err != nil {
		return nil, err
	}
	file, err := network.Parse(raw)
	if err == nil && file.ID != id {
		err = fmt.Errorf("%s sent another network's file", from.ID)
	}
	return file, err
}

func (n *Node) withOwnBootstrap(ticket network.Ticket) ([]peer.AddrInfo, error) {
	own, err := network.ParsePeers(n.Settings.P2P.Bootstrap)
	return slices.Concat(own, ticket.Bootstrap), err
}

// roles adds the bootstrap and house roles where the network file names this node.
func (n *Node) roles() []string {
	roles := slices.Clone(n.Settings.Roles)
	if slices.ContainsFunc(n.network.Ticket().Bootstrap, func(info peer.AddrInfo) bool { return info.ID == n.host.ID() }) {
		roles = append(roles, config.Bootstrap)
	}
	if slices.Contains(n.network.Houses, identity.NodeOf(n.keys.Node)) {
		roles = append(roles, config.HouseRole)
	}
	slices.Sort(roles)
	return slices.Compact(roles)
}

func (n *Node) startDirectory(ctx context.Context) (err error) {
	cfg := dht.Config{
		Host: n.host, Key: n.keys.Node, Network: n.network.ID, WorkBits: n.network.WorkBits,
		Lifetime: n.Settings.Listings.Lifetime.Duration, Anchor: n.network.IsAnchor, LatestLine: n.latestLine, Log: n.Log,
		Trusted: n.trustedWith,
	}
	if slices.Contains(n.roles(), config.Bootstrap) {
		cfg.Mode = dht.Server
	}
	if n.directory, err = dht.New(cfg); err != nil {
		return err
	}
	n.onClose(n.directory.Close)

	keeper := &p2p.Keeper{Host: n.host, Routing: n.directory, Store: n.store, Log: n.Log}
	if keeper.Bootstrap, err = n.withOwnBootstrap(n.network.Ticket()); err != nil {
		return err
	}
	if err := keeper.Start(ctx); err != nil {
		return err
	}
	n.background(keeper.Run)
	return nil
}
