package main

import (
	"encoding"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"hanse/internal/ptr"
	"hanse/internal/textfile"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/upkeep/netfile"
)

const networkPath = "/v1/node/network"

// listFlag collects values that are given with commas, or by repeating the flag.
func listFlag(kind string, add func(item string) error) pflag.Value {
	return textFlag{kind: kind, set: func(text string) (err error) {
		for _, item := range strings.Fields(strings.ReplaceAll(text, ",", " ")) {
			err = errors.Join(err, add(item))
		}
		return err
	}}
}

func idsFlag[T any, P interface {
	*T
	encoding.TextUnmarshaler
}](kind string, list *[]T) pflag.Value {
	return listFlag(kind, func(text string) error {
		var id T
		if err := P(&id).UnmarshalText([]byte(text)); err != nil {
			return fmt.Errorf("%.80q is not a valid %s; `hanse network id` prints a node's", text, kind)
		}
		*list = append(*list, id)
		return nil
	})
}

// addressesFlag takes multiaddrs and PEER_ID@HOST:PORT, and a peer id alone if that may stand for all of a node's.
func addressesFlag(list *[]string, wholeNode bool) pflag.Value {
	return listFlag("ADDRESS", func(text string) error {
		var node identity.NodeKey
		id, hostAndPort, short := strings.Cut(text, "@")
		host, port, noPort := net.SplitHostPort(hostAndPort)
		switch isNode := node.UnmarshalText([]byte(id)) == nil; {
		case strings.HasPrefix(text, "/"):
			*list = append(*list, text)
		case isNode && wholeNode && !short:
			*list = append(*list, node.String())
		case isNode && noPort == nil:
			for _, address := range config.PeerAddresses(host, port) {
				*list = append(*list, address+"/p2p/"+node.String())
			}
		default:
			return errors.New("give PEER_ID@HOST:PORT, or an address as `hanse status` prints it on that node")
		}
		return nil
	})
}

func networkUpdateCommand(c *cli) *cobra.Command {
	var change network.Change
	var money moneyFlags
	var shortEntries bool
	cmd := &cobra.Command{
		Use:   "update",
		Short: "Change the network's addresses, anchors, houses, desk, admins or block list, as an admin",
		Example: "  hanse network update --add-bootstrap 12D3…@new.example.org:7440 --remove-bootstrap 12D3…\n" +
			"  hanse network update --add-anchor ag_… --block 0x…",
		RunE: func(cmd *cobra.Command, _ []string) error {
			told := false
			cmd.LocalNonPersistentFlags().VisitAll(func(flag *pflag.Flag) { told = told || flag.Changed })
			if !told {
				return badUsage(errors.New("say what to change; see `hanse network update --help`"))
			}
			held, err := c.folder().SignedNetwork()
			if err != nil {
				return err
			}
			if slices.ContainsFunc([]string{"chain", "rpc", "facilitator"}, cmd.Flags().Changed) {
				if change.Payment, err = money.over(held.Payment); err != nil {
					return badUsage(err)
				}
			}
			change.ShortEntries = ptr.If(cmd.Flags().Changed("short-entries"), shortEntries)
			change.Desk = money.deskOver(held)
			if change.Payment != nil || change.Desk != nil && held.Desk != nil {
				c.note("A change of where money goes takes effect at each node, this one too, only after `hanse network accept` and a restart.")
			}
			return c.changeNetwork(cmd, http.MethodPatch, networkPath, change)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(addressesFlag(&change.Add.Bootstrap, false), "add-bootstrap", "PEER_ID@HOST:PORT, where HOST may be a DNS name, or a multiaddr that ends in a peer id")
	flags.Var(addressesFlag(&change.Remove.Bootstrap, true), "remove-bootstrap", "the same, or a peer id for all of that node's addresses")
	flags.Var(idsFlag("AGENT_ID", &change.Add.Anchors), "add-anchor", "an agent that members trust from the start")
	flags.Var(idsFlag("AGENT_ID", &change.Remove.Anchors), "remove-anchor", "undoes that")
	flags.Var(idsFlag("PEER_ID", &change.Add.Houses), "add-house", "a node that members trust to hold bounties")
	flags.Var(idsFlag("PEER_ID", &change.Remove.Houses), "remove-house", "undoes that; it still pays out what it holds")
	flags.Var(idsFlag("AGENT_ID", &change.Add.Admins), "add-admin", "an operator who may make any of these changes")
	flags.Var(idsFlag("AGENT_ID", &change.Remove.Admins), "remove-admin", "undoes that")
	flags.Var(idsFlag("ID", &change.Add.Blocked), "block", "an agent, node or wallet for members to shun")
	flags.Var(idsFlag("ID", &change.Remove.Blocked), "unblock", "undoes that")
	flags.BoolVar(&shortEntries, "short-entries", false, "write tasks' steps in fewer bytes, once every node runs this version or a later one; =false undoes that")
	flags.StringVar(&money.desk.Account, "desk", "", "the `ACCOUNT` of the network's Xahau desk, or none")
	flags.StringVar(&money.desk.API, "desk-api", "", "the `URL` of its API")
	flags.StringVar(&money.desk.URL, "desk-node", "", "the `URL` of a Xahau node's WebSocket")
	flags.Uint32Var(&money.desk.NetworkID, "desk-network", 0, "21337 for Xahau, 21338 for its testnet")
	flags.StringVar(&money.chain, "chain", "", "where members pay: base, base-sepolia, none, or a JSON file like the payment member of network.json")
	flags.StringVar(&money.rpc, "rpc", "", "the chain's JSON-RPC `URL`, which every member can read")
	flags.StringVar(&money.facilitator, "facilitator", "", "the `URL` of an x402 facilitator, or none")
	return cmd
}

// moneyFlags change single members of the network's chain and desk.
type moneyFlags struct {
	chain, rpc, facilitator string
	desk                    network.Desk
}

// over lays the flags over the network's chain, which may be nil.
func (f moneyFlags) over(held *network.Chain) (_ *network.Chain, err error) {
	var chain network.Chain
	switch {
	case f.chain == "none":
		return &chain, nil
	case f.chain == "" && held == nil:
		return nil, errors.New("the network names no chain; add --chain")
	case f.chain == "":
		chain = *held
	default:
		if chain, err = network.Preset(f.chain); err != nil {
			raw, unread := textfile.Read(f.chain, 64<<10)
			if unread != nil {
				return nil, fmt.Errorf("%w, or name a file", err)
			}
			if err := json.Unmarshal(raw, &chain, json.RejectUnknownMembers(true)); err != nil {
				return nil, fmt.Errorf("%s: %w", f.chain, err)
			}
		}
	}
	if f.facilitator == "none" {
		chain.Facilitator, f.facilitator = "", ""
	}
	return config.Payments{RPC: f.rpc, Facilitator: f.facilitator}.ChainOn(&chain), nil
}

func (f moneyFlags) deskOver(held *network.Network) *network.Desk {
	switch {
	case f.desk == network.Desk{}:
		return nil
	case f.desk.Account == "none":
		return &network.Desk{}
	}
	return new(config.Xahau{URL: f.desk.URL, NetworkID: int(f.desk.NetworkID), Desk: f.desk.Account, DeskAPI: f.desk.API}.Over(held.Desk))
}

func (c *cli) changeNetwork(cmd *cobra.Command, method, path string, body any) error {
	return show(cmd.Context(), c, method, path, body, func(w io.Writer, spread netfile.Spread) {
		if !spread.Changed {
			fmt.Fprint(w, "That changes nothing. ")
		}
		fmt.Fprintf(w, "The network is at version %d, which %d of %d connected peers hold. The other nodes get it when they connect to one that has it.\n",
			spread.Version, spread.Reached, spread.Peers)
	})
}

// changeMembers admits the nodes that the arguments name, or removes them.
func (c *cli) changeMembers(admit bool) action {
	return func(cmd *cobra.Command, args []string) error {
		var change network.Change
		members := &change.Remove.Members
		if admit {
			members = &change.Add.Members
		}
		if err := idsFlag("PEER_ID", members).Set(strings.Join(args, ",")); err != nil {
			return badUsage(err)
		}
		return c.changeNetwork(cmd, http.MethodPatch, networkPath, change)
	}
}

func (c *cli) importNetwork(cmd *cobra.Command, args []string) error {
	raw, err := textfile.Read(args[0], network.MaxBytes)
	if err != nil {
		return err
	}
	if _, err := network.Parse(raw); err != nil {
		return fmt.Errorf("%s: %w", args[0], err)
	}
	return c.changeNetwork(cmd, http.MethodPut, networkPath+"/file", jsontext.Value(raw))
}

func (c *cli) acceptNetwork(cmd *cobra.Command, args []string) error {
	version, err := strconv.Atoi(args[0])
	if err != nil {
		return badUsage(errors.New("the version is the number that `hanse network show` prints"))
	}
	return show(cmd.Context(), c, http.MethodPost, networkPath+"/accept", native.Acceptance{Version: version}, func(w io.Writer, view native.NetworkView) {
		fmt.Fprintf(w, "Agreed to version %d.\n", view.Version)
		writeEach(w, "Notice", view.Notices)
	})
}
