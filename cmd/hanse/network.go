package main

import (
	"fmt"
	"io"
	"net"

	"github.com/spf13/cobra"

	"hanse/ledger/network"
	"hanse/node"
	"hanse/node/config"
)

func init() { commands = append(commands, networkCommand) }

func networkCommand(c *cli) *cobra.Command {
	return group("network", "Found a network, invite others to it, and run it",
		networkCreateCommand(c), networkTicketCommand(c), networkShowCommand(c), networkLogCommand(c), networkIDCommand(c), networkPeersCommand(c), networkTokenCommand(c),
		networkUpdateCommand(c), networkAdmitCommand(c), networkRemoveCommand(c), networkImportCommand(c), networkAcceptCommand(c))
}

func networkTicketCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "ticket",
		Short: "Print the line that lets another node join",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			n, err := c.folder().Network()
			if err != nil {
				return err
			}
			return c.printTicket(n)
		},
	}
}

func networkCreateCommand(c *cli) *cobra.Command {
	var terms network.Terms
	var chain, facilitator string
	var hosts, houses []string
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Found a network, with this node as bootstrap and its operator as admin and anchor",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			settings, err := c.folder().Config()
			if err != nil {
				return err
			}
			if terms.Payment, err = sharedChain(settings, chain, facilitator); err != nil {
				return err
			}
			if terms.Bootstrap, err = publicAddresses(hosts, settings.P2P); err != nil {
				return err
			}
			if terms.Houses, err = c.namedHouses(houses); err != nil {
				return err
			}
			founded, err := node.Found(c.folder(), settings.P2P, terms)
			if err != nil {
				return err
			}
			c.note("Founded the network %q. Newcomers will dial:", founded.Name)
			for _, address := range founded.Bootstrap {
				c.note("  %s", address)
			}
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
	flags.StringVar(&chain, "chain", "none", "where members pay in USDC: base, base-sepolia or none")
	flags.StringVar(&facilitator, "facilitator", "", "the `URL` of an x402 facilitator for members to use, instead of paying gas themselves")
	flags.StringSliceVar(&houses, "house", nil, "the `PEER_ID` of a node that members trust to hold bounties, or \"self\"")
	flags.IntVar(&terms.WorkBits, "work-bits", network.DefaultWorkBits, "the proof of work that each agent does to join")
	return cmd
}

// sharedChain never copies the operator's own RPC URL, which may hold a key, into the public file.
func sharedChain(settings config.Config, chain, facilitator string) (*network.Chain, error) {
	settings.Payments.Chain, settings.Payments.Facilitator = chain, facilitator
	if err := settings.Validate(); err != nil {
		return nil, err
	}
	return config.Payments{Chain: chain, Facilitator: facilitator}.ChainOn(nil), nil
}

func publicAddresses(hosts []string, settings config.P2P) (addresses []string, err error) {
	listen, err := config.Multiaddrs(settings.Listen)
	for _, given := range hosts {
		host, port, noPort := net.SplitHostPort(given)
		if noPort != nil && len(listen) > 0 {
			host, port = given, config.Port(listen[0])
		}
		addresses = append(addresses, config.PeerAddresses(host, port)...)
	}
	return addresses, err
}

func (c *cli) printTicket(n *network.Network) error {
	ticket := n.Ticket().String()
	return c.print(map[string]any{"ticket": ticket, "network_id": n.ID, "name": n.Name, "closed": n.Closed, "bootstrap": n.Bootstrap}, func(w io.Writer) {
		fmt.Fprintln(w, ticket)
	})
}
