package node

import (
	"errors"
	"slices"

	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/config"
)

// Found makes a network with the folder's node as its bootstrap, and its operator as admin and anchor.
// terms.Bootstrap may hold the node's public addresses; without them, its settings give some.
func Found(folder config.Folder, settings config.P2P, terms network.Terms) (*network.Network, error) {
	listen, err := config.Multiaddrs(settings.Listen)
	if err != nil {
		return nil, err
	}
	if len(listen) == 0 || slices.ContainsFunc(listen, func(address multiaddr.Multiaddr) bool { return config.Port(address) == "0" }) {
		return nil, errors.New("a bootstrap node needs a fixed port: set p2p.listen in config.toml")
	}
	keys, err := folder.Keys()
	if err != nil {
		return nil, err
	}
	addresses := terms.Bootstrap
	if len(addresses) == 0 {
		if addresses, err = ownAddresses(settings.Announce, listen); err != nil {
			return nil, err
		}
	}
	terms.Bootstrap = nil
	for _, address := range addresses {
		terms.Bootstrap = append(terms.Bootstrap, address+"/p2p/"+identity.NodeOf(keys.Node).String())
	}
	founded, err := network.Found(terms, keys.Agent)
	if err != nil {
		return nil, err
	}
	return founded, folder.JoinNetwork(founded)
}

func ownAddresses(announce []string, listen []multiaddr.Multiaddr) (addresses []string, err error) {
	if len(announce) > 0 {
		return announce, nil
	}
	resolved, err := manet.ResolveUnspecifiedAddresses(listen, nil)
	for _, address := range resolved {
		if !manet.IsIP6LinkLocal(address) {
			addresses = append(addresses, address.String())
		}
	}
	return addresses, err
}
