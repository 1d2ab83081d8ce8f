// Package devnet runs a whole network on this machine: node processes and a chain with play money.
package devnet

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"golang.org/x/sync/errgroup"

	"hanse/internal/dev/devchain"
	"hanse/internal/dev/standin"
	"hanse/internal/money"
	"hanse/internal/textfile"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node"
	"hanse/node/config"
)

const (
	// MaxNodes keeps a mistyped count from swamping the machine.
	MaxNodes = 200
	// Funds is what each wallet starts with.
	Funds = 1000 * money.USD
	// InfoFile appears in the devnet's folder, whole, when all nodes are ready.
	InfoFile = "devnet.json"

	spareAccounts = 8
	workBits      = 8
	startTimeout  = 2 * time.Minute
)

// Options shape a devnet.
type Options struct {
	Dir   string
	Nodes int
	// BlockTime is zero to seal each transaction as it arrives.
	BlockTime time.Duration
	// Program is the hanse executable.
	Program string
	// Terms names a dev chain that already runs. Without it, the devnet starts its own.
	Terms *network.Chain
	// Provider gives node 1, or a lone node 0, the provider role, for which it needs the model.
	Provider bool
	// Configure may change a node's settings before they are written.
	Configure func(index int, settings *config.Config)
}

// Devnet is a running network. As JSON it is InfoFile.
type Devnet struct {
	Ticket string  `json:"ticket"`
	Nodes  []*Node `json:"nodes"`
	EVM    EVM     `json:"evm"`
	Xahau  *Xahau  `json:"xahau"`
	// Chain is nil where Options.Terms named another.
	Chain *devchain.Chain `json:"-"`
	Terms network.Chain   `json:"-"`

	dir string
}

// EVM says how to reach the chain.
type EVM struct {
	RPC     string `json:"rpc"`
	Network string `json:"network"`
	USDC    string `json:"usdc"`
	// Accounts are funded throwaways that no node uses.
	Accounts []Account `json:"accounts"`
}

// Account is a wallet with play money.
type Account struct {
	Address string `json:"address"`
	Key     string `json:"key"`
}

// Start returns when every node is connected.
func Start(ctx context.Context, options Options) (*Devnet, error) {
	if options.Nodes < 1 || options.Nodes > MaxNodes {
		return nil, fmt.Errorf("a devnet has 1 to %d nodes", MaxNodes)
	}
	dir, err := filepath.Abs(options.Dir)
	if err == nil {
		err = clearEarlier(dir)
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	d := &Devnet{dir: dir}
	if err := d.start(ctx, options); err != nil {
		return nil, errors.Join(err, d.Stop())
	}
	return d, nil
}

func (d *Devnet) start(ctx context.Context, options Options) (err error) {
	if options.Terms != nil {
		d.Terms = *options.Terms
	} else {
		if d.Chain, err = devchain.Start(devchain.Options{BlockTime: options.BlockTime}); err != nil {
			return err
		}
		d.Terms = d.Chain.Terms()
	}
	d.EVM = EVM{RPC: d.Terms.RPC, Network: d.Terms.Network, USDC: d.Terms.Token.Hex()}
	if d.Xahau, err = StartXahau(standin.Options{}, options.BlockTime); err != nil {
		return err
	}
	grants, err := d.makeAccounts()
	if err != nil {
		return err
	}
	founded, more, err := d.makeNodes(options)
	if err != nil {
		return err
	}
	d.Ticket = founded.Ticket().String()

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return devchain.Fund(ctx, d.Terms, append(grants, more...)...) })
	tasks.Go(func() error { return d.startNodes(ctx) })
	if err := tasks.Wait(); err != nil {
		return err
	}
	info, err := json.Marshal(d, jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	return textfile.Write(filepath.Join(d.dir, InfoFile), append(info, '\n'))
}

func (d *Devnet) makeAccounts() (grants []devchain.Grant, err error) {
	for range spareAccounts {
		key, err := crypto.GenerateKey()
		if err != nil {
			return nil, err
		}
		address := crypto.PubkeyToAddress(key.PublicKey)
		d.EVM.Accounts = append(d.EVM.Accounts, Account{Address: address.Hex(), Key: hexutil.Encode(crypto.FromECDSA(key))})
		grants = append(grants, devchain.Grant{Address: address, USDC: Funds, Gas: true})
	}
	return grants, nil
}

// Settings are a dev node's: on loopback, with ordinary limits lifted.
func Settings() (config.Config, error) {
	settings, err := config.OnFreePorts("127.0.0.1")
	settings.AllowLocalEndpoints, settings.API.RequestsPerSecond = true, 0
	settings.API.Origins = []string{"http://127.0.0.1:*", "http://localhost:*"}
	settings.Roles = []string{config.Gateway}
	settings.Registry.AllowLoopbackURLs, settings.Registry.ChangesPerMinute, settings.Registry.MessagesPerHour = true, 0, 0
	settings.Tasks.PerHour, settings.House.DepositsPerHour, settings.House.MinJob.Amount = 0, 0, 1
	settings.Reputation.VerifierWait.Duration, settings.Reputation.PublishEvery.Duration = 0, time.Second
	settings.Verifier.Interval.Duration, settings.Verifier.Revisit.Duration = time.Second, 15*time.Second
	return settings, err
}

// Grants funds a node's wallet and its gas key.
func Grants(keys config.Keys, amount money.Amount) []devchain.Grant {
	return []devchain.Grant{{Address: keys.WalletAddress(), USDC: amount}, {Address: keys.GasAddress(), Gas: true}}
}

func (d *Devnet) makeNodes(options Options) (founded *network.Network, grants []devchain.Grant, err error) {
	for i := range options.Nodes {
		settings, err := Settings()
		if err != nil {
			return nil, nil, err
		}
		if i == 0 {
			settings.Roles = append(settings.Roles, config.VerifierRole)
			if err := d.Xahau.MakeDesk(&settings); err != nil {
				return nil, nil, err
			}
		}
		if options.Provider && i == min(1, options.Nodes-1) {
			settings.Roles = append(settings.Roles, config.ProviderRole)
		}
		if options.Configure != nil {
			options.Configure(i, &settings)
		}
		n, keys, err := newNode(options.Program, filepath.Join(d.dir, fmt.Sprint("node", i)), settings)
		if err != nil {
			return nil, nil, err
		}
		if i == 0 {
			terms := network.Terms{Name: "devnet", WorkBits: workBits, Houses: []identity.NodeKey{n.Peer}, Payment: &d.Terms}
			if terms.Desk, err = d.Xahau.Deploy(n.Folder()); err != nil {
				return nil, nil, err
			}
			founded, err = node.Found(n.Folder(), settings.P2P, terms)
		} else {
			err = n.Folder().JoinNetwork(founded)
		}
		if err = errors.Join(err, d.Xahau.Fund(n.Folder())); err != nil {
			return nil, nil, err
		}
		d.Nodes, grants = append(d.Nodes, n), append(grants, Grants(keys, Funds)...)
	}
	return founded, grants, nil
}

// startNodes starts the bootstrap node first, so that the others find it at their first try.
func (d *Devnet) startNodes(ctx context.Context) error {
	if err := d.Nodes[0].Start(ctx); err != nil {
		return err
	}
	var others errgroup.Group
	others.SetLimit(8)
	for _, n := range d.Nodes[1:] {
		others.Go(func() error { return n.Start(ctx) })
	}
	err := others.Wait()
	const wellConnected = 8
	for _, n := range d.Nodes {
		if err == nil {
			err = n.AwaitPeers(ctx, min(len(d.Nodes)-1, wellConnected))
		}
	}
	return err
}

// Stop ends the nodes that the devnet started, and then the chain.
func (d *Devnet) Stop() error {
	_ = os.Remove(filepath.Join(d.dir, InfoFile)) // It is absent after a failed start.
	var stopping sync.WaitGroup
	for _, n := range d.Nodes {
		stopping.Go(func() { _ = n.Stop() }) // One that died earlier stays down.
	}
	stopping.Wait()
	if d.Xahau != nil {
		d.Xahau.Ledger.Stop()
	}
	if d.Chain != nil {
		return d.Chain.Close()
	}
	return nil
}
