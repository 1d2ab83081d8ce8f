package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/ethclient"
	"golang.org/x/sync/errgroup"

	"hanse/examples/textstats"
	"hanse/internal/textfile"
	"hanse/node/api/native"
	"hanse/node/call"
)

const demoCalls = 1000

// channel sells the same service at a hundredth of a cent, which a transfer's gas would eat.
func (d *demo) channel(ctx context.Context, service string) error {
	seller, buyer := d.net.Nodes[1], d.net.Nodes[2]
	cheaper := strings.NewReplacer("Text Statistics", "Word Counter", "text.statistics", "text.count", "0.01", "0.0001")
	manifest := filepath.Join(d.root, "cheap.json")
	d.failed = textfile.Write(manifest, []byte(cheaper.Replace(string(textstats.Manifest))))
	d.say("The seller also offers it at 0.0001 USD, which is less than the gas of a transfer.")
	d.run(ctx, seller, "publish", manifest, "--to", service)
	before, err := d.transactionsOfSeller(ctx)
	if d.failed != nil || err != nil {
		return cmp.Or(d.failed, err)
	}

	d.say("The stranger calls it %d times. node2 opens a payment channel by itself, so only the first call waits for a block.", demoCalls)
	started := time.Now()
	if err := d.callMany(ctx, "text.count"); err != nil {
		return err
	}
	fmt.Fprintf(d.stdout, "%d calls took %s.\n", demoCalls, time.Since(started).Round(10*time.Millisecond))
	d.run(ctx, buyer, "channels", "close", "--all")
	after, err := d.transactionsOfSeller(ctx)
	if err == nil {
		d.say("The seller is paid and the rest of the deposit is back: %d calls in %d transactions.", demoCalls, after-before)
	}
	return cmp.Or(d.failed, err)
}

func (d *demo) callMany(ctx context.Context, capability string) error {
	client, err := native.Connect(ctx, d.net.Nodes[2].Folder())
	if err != nil {
		return err
	}
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(8)
	for range demoCalls {
		calls.Go(func() error {
			order := call.Order{ID: call.NewID(), Target: capability, Input: []byte(demoInput)}
			result, err := native.Do[call.Result](ctx, client, http.MethodPost, "/v1/node/calls", order)
			if err == nil && result.Status != call.Completed {
				err = fmt.Errorf("a call of the demo ended as %s", result.Status)
			}
			return err
		})
	}
	return calls.Wait()
}

// transactionsOfSeller asks the chain itself, and no node.
func (d *demo) transactionsOfSeller(ctx context.Context) (uint64, error) {
	keys, err := d.net.Nodes[1].Folder().Keys()
	if err != nil {
		return 0, err
	}
	chain, err := ethclient.DialContext(ctx, d.net.EVM.RPC)
	if err != nil {
		return 0, err
	}
	defer chain.Close()
	return chain.NonceAt(ctx, keys.GasAddress(), nil)
}
