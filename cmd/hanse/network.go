package main

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"hanse/internal/fault"
	"hanse/ledger/network"
	"hanse/node"
	"hanse/node/config"
)

func networkCommand(c *cli) *cobra.Command {
	return group("network", "Found a network, invite others to it, and run it",
		networkCreateCommand(c), networkUpdateCommand(c),
		leaf("accept VERSION", "Agree to the chain and desk that this version of the network file proposes", c.acceptNetwork,
			"Agree to the chain, token, RPC, facilitator and desk that `hanse network show` lists. They apply from the next start."),
		leaf("ticket", "Print the line that lets another node join", c.showTicket),
		leaf("show", "Show the network file, and any change that waits for your consent", c.showNetwork),
		leaf("log", "List each change of the network, and who signed it", c.showNetworkLog),
		leaf("id", "Print the ids that an admin needs to admit this node or give it a part; it need not have joined", c.showIDs),
		leaf("token", "Print the token that lets a client use this node's HTTP API in a closed network; it cannot spend", c.showGuestToken),
		leaf("peers", "List the connected nodes, and the version of hanse that each runs", shows(c, http.MethodGet, "/v1/node/peers", nil, writePeers)),
		leaf("import FILE", "Take a later version of the network file from another member's network.json", c.importNetwork),
		leaf("admit PEER_ID...", "Let nodes into a closed network, as an admin", c.changeMembers(true)),
		leaf("remove PEER_ID...", "Cut nodes off from a closed network at once, as an admin", c.changeMembers(false)),
	)
}

func (c *cli) showTicket(*cobra.Command, []string) error {
	n, err := c.folder().Network()
	if err != nil {
		return err
	}
	return c.printTicket(n)
}

func networkCreateCommand(c *cli) *cobra.Command {
	var terms network.Terms
	var payment moneyFlags
	var hosts, houses []string
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Found a network, with this node as bootstrap and its operator as admin and anchor",
		RunE: func(*cobra.Command, []string) error {
			settings, err := c.folder().Config()
			if err != nil {
				return err
			}
			if terms.Payment, err = sharedChain(payment); err != nil {
				return err
			}
			listened := settings.P2P.Listen
			if terms.Bootstrap, settings, err = publicAddresses(hosts, settings); err != nil {
				return err
			}
			if terms.Houses, err = c.namedHouses(houses); err != nil {
				return err
			}
			if err := c.listenAsTold(listened, settings.P2P.Listen); err != nil {
				return err
			}
			founded, err := node.Found(c.folder(), settings.P2P, terms)
			if err != nil {
				return err
			}
			c.note("Founded the network %q. Newcomers will dial:", founded.Name)
			noteEach(c, "  %s", founded.Bootstrap)
			if founded.Payment == nil {
				c.note("It names no chain, so services are free unless nodes set payments.chain.")
			}
			if founded.Closed {
				c.note("It is closed: let each node in with `hanse network admit`. `hanse network token` opens this node's HTTP API to a client.")
			}
			c.note("Start it with `hanse run`. Others join with `hanse run --join` and this ticket:")
			return c.printTicket(founded)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&terms.Name, "name", "hanse", "the network's name")
	flags.BoolVar(&terms.Closed, "closed", false, "let only admitted nodes connect; this cannot be changed later")
	flags.StringSliceVar(&hosts, "address", nil, "this node's public `HOST[:PORT]`; by default, the addresses of this machine")
	flags.StringVar(&payment.chain, "chain", "none", "where members pay: base, base-sepolia, none, or a JSON file like the payment member of network.json")
	flags.StringVar(&payment.rpc, "rpc", "", "the chain's JSON-RPC `URL`, which every member can read")
	flags.StringVar(&payment.facilitator, "facilitator", "", "the `URL` of an x402 facilitator for members to use, instead of paying gas themselves")
	flags.StringSliceVar(&houses, "house", nil, "the `PEER_ID` of a node that members trust to hold bounties, or \"self\"")
	flags.IntVar(&terms.WorkBits, "work-bits", network.DefaultWorkBits, "the proof of work that each agent does to join")
	return cmd
}

// sharedChain never copies the operator's own RPC URL, which may hold a key, into the public file.
func sharedChain(flags moneyFlags) (*network.Chain, error) {
	if flags.chain == "none" {
		return nil, nil
	}
	chain, err := flags.over(nil)
	if err != nil {
		return nil, err
	}
	return chain, config.CheckChange(network.Change{Payment: chain})
}

// publicAddresses also returns the settings with which the node listens at those addresses' ports.
func publicAddresses(hosts []string, settings config.Config) (addresses []string, _ config.Config, err error) {
	listen, err := config.Multiaddrs(settings.P2P.Listen)
	if err != nil {
		return nil, settings, err
	}
	for _, given := range hosts {
		host, port, noPort := net.SplitHostPort(given)
		if noPort != nil && len(listen) > 0 {
			host, port = given, config.Port(listen[0])
		} else if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return nil, settings, badUsage(fmt.Errorf("--address %q needs a port from 1 to 65535", given))
		}
		if settings, err = settings.ListenOn(host, port); err != nil {
			return nil, settings, err
		}
		addresses = append(addresses, config.PeerAddresses(host, port)...)
	}
	return addresses, settings, nil
}

// listenAsTold saves a changed p2p.listen, unless the folder cannot found a network anyway.
func (c *cli) listenAsTold(before, after []string) error {
	if _, err := c.folder().SignedNetwork(); slices.Equal(before, after) || !fault.Is(err, "no_network") {
		return nil
	}
	if err := c.folder().SetListen(after); err != nil {
		return err
	}
	c.note("Added that port to p2p.listen in config.toml. Open it for UDP and TCP.")
	return nil
}

func (c *cli) printTicket(n *network.Network) error {
	ticket := n.Ticket().String()
	return c.printf(map[string]any{"ticket": ticket, "network_id": n.ID, "name": n.Name, "closed": n.Closed, "bootstrap": n.Bootstrap}, "%s\n", ticket)
}
