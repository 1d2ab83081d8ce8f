package main

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/spf13/cobra"

	"hanse/examples/textstats"
	"hanse/internal/dev/devnet"
	"hanse/internal/textfile"
	"hanse/node/api/native"
	"hanse/node/call"
)

const demoInput = `{"text": "Ships leave at dawn. Ships return at dusk."}`

func demoCommand(c *cli) *cobra.Command {
	var keep bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Pay for one call and then a thousand, release one bounty and refund another, on a local network",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			dir, err := os.MkdirTemp("", "hanse-demo-")
			if err != nil {
				return err
			}
			defer os.RemoveAll(dir)
			program, err := os.Executable()
			if err != nil {
				return err
			}
			// With --json the story is progress, and the result is the paid call's.
			story := &cli{stdin: c.stdin, stdout: c.stdout, stderr: c.stderr}
			if c.json {
				story.stdout = c.stderr
			}
			d := demo{cli: story, root: dir, program: program}
			d.say("Starting three nodes and a chain with play money.")
			if d.net, err = devnet.Start(cmd.Context(), devnet.Options{Dir: dir, Nodes: 3, Program: program}); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, d.net.Stop()) }()
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				return err
			}
			defer listener.Close()
			go http.Serve(listener, textstats.Handler()) //nolint:errcheck // It ends with the listener.

			service := "http://" + listener.Addr().String()
			result, err := d.paidCall(cmd.Context(), service)
			if err == nil {
				err = d.channel(cmd.Context(), service)
			}
			if err == nil {
				err = d.bounties(cmd.Context())
			}
			if err == nil && c.json {
				err = writeJSON(c.stdout, result)
			}
			if err == nil && keep {
				d.suggest(result)
				<-cmd.Context().Done()
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&keep, "keep", false, "leave the network up, and print commands to try")
	return cmd
}

// demo tells its story with the same commands that a user would type.
type demo struct {
	*cli
	root, program string
	net           *devnet.Devnet
}

func (d demo) say(format string, args ...any) { fmt.Fprintf(d.stdout, "\n# "+format+"\n", args...) }

func (d demo) run(ctx context.Context, n *devnet.Node, args ...string) error {
	fmt.Fprintln(d.stdout, "$", strings.ReplaceAll(commandLine("hanse", n, args...), d.root+string(filepath.Separator), ""))
	if execute(ctx, append(args, "--dir", n.Dir, "--json=false"), d.stdin, d.stdout, d.stderr) != 0 {
		return fmt.Errorf("the demo's `hanse %s` failed", args[0])
	}
	return nil
}

func (d demo) paidCall(ctx context.Context, service string) (result call.Result, err error) {
	seller, buyer := d.net.Nodes[1], d.net.Nodes[2]
	manifest := filepath.Join(d.root, "manifest.json")
	if err := textfile.Write(manifest, textstats.Manifest); err != nil {
		return result, err
	}
	for _, step := range []struct {
		story string
		node  *devnet.Node
		args  []string
	}{
		{"A seller has an ordinary HTTP service, and publishes it through node1.", seller, []string{"publish", manifest, "--to", service}},
		{"A stranger on node2 searches the DHT for the capability.", buyer, []string{"find", "text.statistics"}},
		{"The stranger calls it. node2 pays over x402, and node1 runs the service once the payment has settled.",
			buyer, []string{"call", "text.statistics", "--input", demoInput, "--id", "demo"}},
		{"The money went straight to the seller's wallet.", seller, []string{"wallet"}},
	} {
		d.say("%s", step.story)
		if err := d.run(ctx, step.node, step.args...); err != nil {
			return result, err
		}
	}
	client, err := native.Connect(ctx, buyer.Folder())
	if err != nil {
		return result, err
	}
	if result, err = native.Do[call.Result](ctx, client, http.MethodGet, "/v1/node/calls/demo", nil); err != nil {
		return result, err
	}
	var receipt call.Receipt
	if err := json.Unmarshal(result.Receipt, &receipt); err != nil {
		return result, err
	}
	block, err := transferBlock(ctx, d.net.EVM.RPC, receipt)
	if err != nil {
		return result, err
	}
	d.say("The receipt, signed by node1. Its transfer of %s is in block %d of the local chain.", receipt.Amount, block)
	return result, writeJSON(d.stdout, result.Receipt)
}

// transferBlock asks the chain itself, and no node, for the transfer that a receipt names.
func transferBlock(ctx context.Context, rpc string, receipt call.Receipt) (uint64, error) {
	if receipt.Transaction == nil {
		return 0, errors.New("the receipt names no transaction")
	}
	client, err := ethclient.DialContext(ctx, rpc)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	mined, err := client.TransactionReceipt(ctx, common.HexToHash(*receipt.Transaction))
	if err != nil {
		return 0, err
	}
	transfer := crypto.Keccak256Hash([]byte("Transfer(address,address,uint256)"))
	for _, log := range mined.Logs {
		if log.Address.Hex() == receipt.Token && len(log.Topics) == 3 && log.Topics[0] == transfer &&
			log.Topics[1] == common.HexToHash(receipt.Payer) && log.Topics[2] == common.HexToHash(receipt.PayTo) &&
			common.BytesToHash(log.Data).Big().Cmp(receipt.Amount.Big()) == 0 {
			return log.BlockNumber, nil
		}
	}
	return 0, errors.New("the receipt's transfer is not on the chain")
}

func (d demo) suggest(result call.Result) {
	buyer := d.net.Nodes[2]
	d.say("The network stays up until Ctrl-C. In another terminal, try:")
	for _, args := range [][]string{{"status"}, {"show", "text-statistics"}, {"call", "text.statistics", "--input", demoInput}, {"calls"}, {"budget"}} {
		fmt.Fprintln(d.stdout, commandLine(d.program, buyer, args...))
	}
	fmt.Fprintf(d.stdout, "curl %s/v1/network/receipts/%s\n", d.net.Nodes[0].API, result.RequestID)
}

func commandLine(program string, n *devnet.Node, args ...string) string {
	line := quoted(program) + " --dir " + quoted(n.Dir)
	for _, arg := range args {
		line += " " + quoted(arg)
	}
	return line
}
