// Package devchain runs a local EVM chain with a play-money USDC, for demos and tests.
//
// It is geth in this process, in memory, reached over ordinary JSON-RPC on loopback. It poses as Base Sepolia,
// with a token at USDC's address, because stock x402 clients pay only in tokens that they know. The token's
// EIP-712 version is "hanse-dev", so nothing signed for it can move real USDC.
//
// After changing a contract, run contracts/build.sh, which needs Node.
package devchain

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/eth"

	"hanse/ledger/network"
)

// Options shape a chain. The zero value seals on demand and listens on a free port.
type Options struct {
	// BlockTime is the time between blocks. With zero, a transaction is sealed as it arrives.
	BlockTime time.Duration
	// Manual starts the chain paused, so that only Seal makes blocks.
	Manual bool
	Port   int
	// Since, if set, is when the chain's clock starts. SealAt moves it on.
	Since time.Time
	// Contracts is more runtime bytecode to place in the first block.
	Contracts map[common.Address][]byte
}

func (o Options) clockAhead() time.Duration {
	if o.Since.IsZero() {
		return 0
	}
	return time.Until(o.Since)
}

// Chain is safe for concurrent use.
type Chain struct {
	url     string
	eth     *eth.Ethereum
	closing chan struct{}
	wake    chan struct{}
	sealer  sync.WaitGroup
	close   func() error

	// mu lets in one block or transaction at a time, and guards the fields below.
	mu         sync.Mutex
	paused     bool
	clockAhead time.Duration
	minimumTip uint64
	// failure is the error that stopped automatic sealing.
	failure error
}

// Start makes a new chain and serves it until Close.
func Start(options Options) (*Chain, error) {
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", options.Port))
	if err != nil {
		return nil, fmt.Errorf("start the dev chain: %w", err)
	}
	stack, backend, api, err := startGeth(options)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the dev chain: %w", err), listener.Close())
	}
	// geth's own server would take five seconds to close while any client holds an unused connection.
	server := &http.Server{Handler: api, ReadHeaderTimeout: time.Minute}

	c := &Chain{
		url: "http://" + listener.Addr().String(), eth: backend,
		closing: make(chan struct{}), wake: make(chan struct{}, 1), paused: options.Manual,
	}
	c.clockAhead = options.clockAhead()
	c.close = sync.OnceValue(func() error {
		close(c.closing)
		c.sealer.Wait()
		c.mu.Lock()
		defer c.mu.Unlock()
		return errors.Join(c.failure, server.Close(), stack.Close())
	})
	// geth looks up no transaction until it has indexed a block after the first.
	if err := errors.Join(api.RegisterName("eth", poolAPI{c}), c.Seal()); err != nil {
		return nil, errors.Join(err, listener.Close(), c.Close())
	}
	c.startSealing(options.BlockTime)
	go server.Serve(listener) //nolint:errcheck // It ends when the server is closed.
	return c, nil
}

// Terms says how to pay on this chain.
func (c *Chain) Terms() network.Chain { return terms(c.url) }

// Close stops the chain and forgets it.
func (c *Chain) Close() error { return c.close() }
