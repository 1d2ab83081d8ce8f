package x402

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/rpc"
)

const (
	rpcTimeout = 15 * time.Second
	// batchLimit is the most calls that public endpoints take in one request.
	batchLimit = 10
	// revertCode is the JSON-RPC error code of a call that reverted.
	revertCode = 3
)

// client speaks JSON-RPC to the chain. Its errors never hold the URL's secrets.
type client struct {
	endpoint *endpoint
	rpc      *rpc.Client
	chainID  uint64
	checked  atomic.Bool
}

func newClient(rawURL string, chainID uint64) (*client, error) {
	endpoint, err := newEndpoint("RPC", rawURL, rpcTimeout)
	if err != nil {
		return nil, err
	}
	connection, err := rpc.DialOptions(context.Background(), endpoint.url.String(), rpc.WithHTTPClient(endpoint.http))
	if err != nil {
		return nil, endpoint.failure(err)
	}
	return &client{endpoint: endpoint, rpc: connection, chainID: chainID}, nil
}

// call is one request. After a batch, either its result is filled in or its Error is set.
type call = rpc.BatchElem

func newCall(result any, method string, args ...any) *call {
	return &call{Method: method, Args: args, Result: result}
}

// do sends the calls together, and fails if any of them fails.
func (c *client) do(ctx context.Context, calls ...*call) error {
	c.try(ctx, calls...)
	return firstError(calls...)
}

func firstError(calls ...*call) error {
	for _, call := range calls {
		if call.Error != nil {
			return call.Error
		}
	}
	return nil
}

// try sends the calls in order, in as few requests as it may, and leaves each its own error.
func (c *client) try(ctx context.Context, calls ...*call) {
	var err error
	if !c.checked.Load() {
		err = c.checkChain(ctx)
	}
	for some := range slices.Chunk(calls, batchLimit) {
		if err == nil {
			err = c.send(ctx, some)
		}
		if err != nil {
			for _, call := range some {
				call.Error = err
			}
		}
	}
}

func (c *client) checkChain(ctx context.Context) error {
	var id hexutil.Uint64
	ask := newCall(&id, "eth_chainId")
	if err := errors.Join(c.send(ctx, []*call{ask}), ask.Error); err != nil {
		return err
	}
	c.checked.Store(uint64(id) == c.chainID)
	if uint64(id) != c.chainID {
		return fmt.Errorf("%s serves chain %d, not %d: set an RPC URL for the network's chain", c.endpoint, id, c.chainID)
	}
	return nil
}

func (c *client) send(ctx context.Context, calls []*call) error {
	batch := make([]call, len(calls))
	for i, call := range calls {
		batch[i] = *call
	}
	if err := c.rpc.BatchCallContext(ctx, batch); err != nil {
		return c.endpoint.failure(err)
	}
	for i, call := range calls {
		switch err := batch[i].Error; {
		case err == nil:
			call.Error = nil
		case call.Method == "eth_call" && isRevert(err):
			call.Error = revertError(c.endpoint.redact(err.Error()))
		default:
			call.Error = c.endpoint.failure(fmt.Errorf("%s: %w", call.Method, err))
		}
	}
	return nil
}

// revertError is the contract's own refusal, as opposed to a failure to ask it.
type revertError string

func (e revertError) Error() string { return string(e) }

func reverted(err error) bool {
	_, ok := errors.AsType[revertError](err)
	return ok
}

func isRevert(err error) bool {
	answer, ok := errors.AsType[rpc.Error](err)
	if !ok {
		return false
	}
	text := strings.ToLower(strings.ReplaceAll(answer.Error(), " ", ""))
	return answer.ErrorCode() == revertCode || strings.Contains(text, "revert") || strings.Contains(text, "outofgas")
}

// block is the part of a header that every EVM chain writes alike.
type block struct {
	Number  hexutil.Uint64 `json:"number"`
	Hash    common.Hash    `json:"hash"`
	Time    hexutil.Uint64 `json:"timestamp"`
	BaseFee hexutil.Uint64 `json:"baseFeePerGas"`
}

const latest = "latest"

// pinned names this very block in a read (EIP-1898). A server that lags or follows another fork
// then fails, where it would otherwise answer for a different block.
func (b block) pinned() any { return map[string]common.Hash{"blockHash": b.Hash} }

func (b block) height() uint64 { return uint64(b.Number) }

func blockCall(result *block, number any) *call {
	return newCall(result, "eth_getBlockByNumber", number, false)
}

// block reads a header by its height or as latest.
func (c *client) block(ctx context.Context, number any) (b block, err error) {
	if err = c.do(ctx, blockCall(&b, number)); err == nil && b.Hash == (common.Hash{}) {
		err = fmt.Errorf("%s lacks block %v", c.endpoint, number)
	}
	return b, err
}

// atHead runs reads against the newest block, and again if the server that got them had not seen it.
func (c *client) atHead(ctx context.Context, read func(head block) error) error {
	const attempts = 3
	for attempt := 1; ; attempt++ {
		head, err := c.block(ctx, latest)
		if err != nil {
			return err
		}
		if err = read(head); err == nil || attempt == attempts || !sleep(ctx, c.endpoint.pace.fastest) {
			return err
		}
	}
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, wait time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(wait):
		return true
	}
}
