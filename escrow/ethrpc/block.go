package ethrpc

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
)

// Block is the part of a header that every EVM chain writes alike.
type Block struct {
	Number  hexutil.Uint64 `json:"number"`
	Hash    common.Hash    `json:"hash"`
	Time    hexutil.Uint64 `json:"timestamp"`
	BaseFee hexutil.Uint64 `json:"baseFeePerGas"`
}

// Height is the block's number.
func (b Block) Height() uint64 { return uint64(b.Number) }

// Timestamp is the block's time, in whole seconds.
func (b Block) Timestamp() time.Time { return time.Unix(int64(b.Time), 0).UTC() }

// Pinned names this very block in a read (EIP-1898). A server that lags or follows another fork
// then fails, where it would otherwise answer for a different block.
func (b Block) Pinned() At { return At{b.Hash} }

// At names the block whose state is read.
type At struct{ hash common.Hash }

// Latest is the newest block of whichever server answers.
var Latest At

// MarshalJSON gives JSON-RPC's block parameter.
func (a At) MarshalJSON() ([]byte, error) {
	if a == Latest {
		return []byte(`"latest"`), nil
	}
	return json.Marshal(map[string]common.Hash{"blockHash": a.hash})
}

const headKey = "head"

// HeadCall reads the newest block's header.
func HeadCall(result *Block) *Call {
	call := NewCall(result, "eth_getBlockByNumber", Latest, false)
	call.key = headKey
	return call
}

// Head reads the newest block's header.
func (c *Client) Head(ctx context.Context) (head Block, err error) {
	call := HeadCall(&head)
	c.Share(ctx, call)
	return head, call.Err
}

// Headers reads blocks by height. It fails if the server lacks one.
func (c *Client) Headers(ctx context.Context, heights ...uint64) ([]Block, error) {
	blocks, calls := make([]Block, len(heights)), make([]*Call, len(heights))
	for i, height := range heights {
		calls[i] = NewCall(&blocks[i], "eth_getBlockByNumber", hexutil.Uint64(height), false)
		calls[i].key = fmt.Sprint("block ", height)
	}
	if err := c.Do(ctx, calls...); err != nil {
		return nil, err
	}
	for i, block := range blocks {
		if block.Hash == (common.Hash{}) {
			return nil, fmt.Errorf("%s %w %d", c, ErrNoBlock, heights[i])
		}
	}
	return blocks, nil
}

// Header reads one block by its height.
func (c *Client) Header(ctx context.Context, height uint64) (Block, error) {
	blocks, err := c.Headers(ctx, height)
	if err != nil {
		return Block{}, err
	}
	return blocks[0], nil
}

// BlockBefore returns the height of the last block older than t, or zero. It steps back from the
// head, so a recent time needs no old block.
func (c *Client) BlockBefore(ctx context.Context, t time.Time) (uint64, error) {
	head, err := c.Head(ctx)
	if err != nil {
		return 0, err
	}
	// Block low is older than t, unless it is the first; block high is not, or is yet to come.
	low, high := uint64(0), head.Height()+1
	for step := uint64(1); high-low > 1; step *= 2 {
		probe := high - min(step, (high-low)/2)
		b, err := c.Header(ctx, probe)
		if err != nil {
			return 0, err
		}
		if int64(b.Time) < t.Unix() {
			low = probe
		} else {
			high = probe
		}
		step = min(step, high)
	}
	return low, nil
}
