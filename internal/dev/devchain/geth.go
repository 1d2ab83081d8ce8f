package devchain

import (
	"errors"
	"maps"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/eth"
	"github.com/ethereum/go-ethereum/eth/ethconfig"
	"github.com/ethereum/go-ethereum/eth/filters"
	"github.com/ethereum/go-ethereum/node"
	"github.com/ethereum/go-ethereum/p2p"
	"github.com/ethereum/go-ethereum/params"
	"github.com/ethereum/go-ethereum/rpc"
)

const blockGasLimit = 150_000_000

// startGeth runs a node with no peers, no files and no ports, and returns its public JSON-RPC.
func startGeth(options Options) (*node.Node, *eth.Ethereum, *rpc.Server, error) {
	code, err := Contracts()
	if err != nil {
		return nil, nil, nil, err
	}
	maps.Copy(code, options.Contracts)
	stack, err := node.New(&node.Config{P2P: p2p.Config{NoDiscovery: true, NoDial: true}})
	if err != nil {
		return nil, nil, nil, err
	}
	backend, err := eth.New(stack, ethConfig(code, time.Now().Add(options.clockAhead())))
	if err != nil {
		return nil, nil, nil, errors.Join(err, stack.Close())
	}
	logs := filters.NewFilterAPI(filters.NewFilterSystem(backend.APIBackend, filters.Config{}))
	server := rpc.NewServer()
	server.SetBatchLimits(node.DefaultConfig.BatchRequestLimit, node.DefaultConfig.BatchResponseMaxSize)
	apis := append(backend.APIs(), rpc.API{Namespace: "eth", Service: logs})
	if err := node.RegisterApis(apis, []string{"eth", "net"}, server); err != nil {
		return nil, nil, nil, errors.Join(err, stack.Close())
	}
	if err := stack.Start(); err != nil {
		return nil, nil, nil, err
	}
	backend.SetSynced()
	return stack, backend, server, nil
}

func ethConfig(code map[common.Address][]byte, start time.Time) *ethconfig.Config {
	rules := *params.AllDevChainProtocolChanges
	rules.ChainID = big.NewInt(chainID)
	rules.BogotaTime = nil // Its gas prices are not those of today's public chains.

	accounts := core.SystemContractAllocs()
	accounts[faucetAddress()] = types.Account{Balance: faucetBalance}
	for address, bytecode := range code {
		accounts[address] = types.Account{Code: bytecode, Balance: new(big.Int)}
	}

	config := ethconfig.Defaults
	config.Genesis = &core.Genesis{
		Config: &rules, Alloc: accounts, GasLimit: blockGasLimit, Difficulty: new(big.Int),
		BaseFee: big.NewInt(params.GWei / 200), Timestamp: uint64(start.Unix()),
	}
	config.SyncMode = ethconfig.FullSync
	config.TxPool.NoLocals = true
	config.TxPool.AccountQueue = config.TxPool.GlobalQueue
	config.BlobPool.Datadir = ""
	// The defaults suit a main network: gigabytes of cache, and indexes of its whole history.
	config.DatabaseCache, config.TrieCleanCache, config.TrieDirtyCache, config.SnapshotCache = 0, 0, 4, 0
	config.StateHistory = 128
	config.LogNoHistory = true
	return &config
}
