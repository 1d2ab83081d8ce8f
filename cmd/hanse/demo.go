package main

import (
	"context"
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
	"hanse/node/call"
)

const demoInput = `{"text": "Ships leave at dawn. Ships return at dusk."}`

func demoCommand(c *cli) *cobra.Command {
	var keep bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Pay for one call and then a thousand, release one bounty and refund another, on a local network",
		RunE: func(cmd *cobra.Command, _ []string) error {
			// With --json the story is progress, and the result is the paid call's.
			ctx, d := cmd.Context(), newDemo(c)
			if c.json {
				d.stdout = c.stderr
			}
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				return err
			}
			defer listener.Close()
			go http.Serve(listener, textstats.Handler()) //nolint:errcheck // It ends with the listener.

			d.say("Starting three nodes and a chain with play money.")
			return d.onDevnet(ctx, devnet.Options{}, func() error {
				result, err := d.market(ctx, "http://"+listener.Addr().String())
				if err == nil && c.json {
					err = writeJSON(c.stdout, result)
				}
				if err == nil && keep {
					d.suggest(result)
					<-ctx.Done()
				}
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&keep, "keep", false, "leave the network up, and print commands to try")
	return cmd
}

// demo tells its story with the same commands that a user would type.
type demo struct {
	cli
	root, program string
	net           *devnet.Devnet
	// failed is the first error of a step. After it, say and run do nothing.
	failed error
}

func newDemo(c *cli) *demo {
	return &demo{cli: cli{stdin: c.stdin, stdout: c.stdout, stderr: c.stderr}}
}

// onDevnet tells a story on three nodes, and then deletes them.
func (d *demo) onDevnet(ctx context.Context, options devnet.Options, story func() error) (err error) {
	if d.program, err = os.Executable(); err != nil {
		return err
	}
	if d.root, err = os.MkdirTemp("", "hanse-demo-"); err != nil {
		return err
	}
	defer os.RemoveAll(d.root)
	options.Dir, options.Nodes, options.Program = d.root, 3, d.program
	if d.net, err = devnet.Start(ctx, options); err != nil {
		return err
	}
	return errors.Join(story(), d.net.Stop())
}

func (d *demo) say(format string, args ...any) {
	if d.failed == nil {
		fmt.Fprintf(d.stdout, "\n# "+format+"\n", args...)
	}
}

func (d *demo) run(ctx context.Context, n *devnet.Node, args ...string) {
	if d.failed == nil && !d.try(ctx, n, args...) {
		d.failed = fmt.Errorf("the demo's `hanse %s` failed", args[0])
	}
}

// try is run for a command that may fail. It reports whether it succeeded.
func (d *demo) try(ctx context.Context, n *devnet.Node, args ...string) bool {
	fmt.Fprintln(d.stdout, "$", strings.ReplaceAll(commandLine("hanse", n, args...), d.root+string(filepath.Separator), ""))
	return execute(ctx, append(args, "--dir", n.Dir, "--json=false"), d.stdin, d.stdout, d.stderr) == 0
}

// at lets the demo ask a node without showing that.
func at(n *devnet.Node) *cli { return &cli{dir: n.Dir} }

func (d *demo) market(ctx context.Context, service string) (call.Result, error) {
	result, err := d.paidCall(ctx, service)
	if err == nil {
		err = d.channel(ctx, service)
	}
	if err == nil {
		err = d.bounties(ctx)
	}
	return result, err
}

func (d *demo) paidCall(ctx context.Context, service string) (result call.Result, err error) {
	seller, buyer := d.net.Nodes[1], d.net.Nodes[2]
	manifest := filepath.Join(d.root, "manifest.json")
	d.failed = textfile.Write(manifest, textstats.Manifest)
	d.say("A seller has an ordinary HTTP service, and publishes it through node1.")
	d.run(ctx, seller, "publish", manifest, "--to", service)
	d.say("A stranger on node2 searches the DHT for the capability.")
	d.run(ctx, buyer, "find", "text.statistics")
	d.say("The stranger calls it. node2 pays over x402, and node1 runs the service once the payment has settled.")
	d.run(ctx, buyer, "call", "text.statistics", "--input", demoInput, "--id", "demo")
	d.say("The money went straight to the seller's wallet.")
	d.run(ctx, seller, "wallet")
	if d.failed != nil {
		return result, d.failed
	}
	if result, err = ask[call.Result](ctx, at(buyer), http.MethodGet, callPath("demo"), nil); err != nil {
		return result, err
	}
	receipt := result.Signed()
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

func (d *demo) suggest(result call.Result) {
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
