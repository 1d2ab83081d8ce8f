package ethrpc

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
)

const (
	// widestRange is what most public endpoints allow.
	widestRange = 500
	// retryRangeAfter is when a range that was refused is tried again.
	retryRangeAfter = time.Hour
)

// Log is one event.
type Log struct {
	Address     common.Address `json:"address"`
	Topics      []common.Hash  `json:"topics"`
	Data        hexutil.Bytes  `json:"data"`
	Block       hexutil.Uint64 `json:"blockNumber"`
	BlockHash   common.Hash    `json:"blockHash"`
	Transaction common.Hash    `json:"transactionHash"`
	Index       hexutil.Uint64 `json:"logIndex"`
	Removed     bool           `json:"removed"`
}

// Receipt is what a mined transaction did.
type Receipt struct {
	Block     hexutil.Uint64 `json:"blockNumber"`
	BlockHash common.Hash    `json:"blockHash"`
	Status    hexutil.Uint64 `json:"status"`
	Logs      []Log          `json:"logs"`
}

// ReceiptCall leaves result nil if the server does not know the transaction. It may only lag, or have pruned it.
func ReceiptCall(result **Receipt, transaction common.Hash) *Call {
	return NewCall(result, "eth_getTransactionReceipt", transaction)
}

// Filter selects the events of one contract. Each position of Topics lists the values that it may have.
type Filter struct {
	Address common.Address
	Topics  [][]common.Hash
}

// call takes each block as a hexutil.Uint64, or as Latest.
func (f Filter) call(result *[]Log, first, last any) *Call {
	return NewCall(result, "eth_getLogs", map[string]any{"address": f.Address, "topics": f.Topics, "fromBlock": first, "toBlock": last})
}

// ProbeCall reads the newest block's events, to learn whether the server gives any.
func (f Filter) ProbeCall() *Call { return f.call(new([]Log), Latest, Latest) }

// Logs reads events in chain order from block first, as far towards last as one request goes, and
// returns the block that it reached. A server that lags may leave out its missing blocks without a word.
func (c *Client) Logs(ctx context.Context, filter Filter, first, last uint64) (logs []Log, reached uint64, err error) {
	for range c.servers {
		s := c.pick()
		logs, reached, err = c.logsAt(ctx, s, filter, first, last)
		if !Refused(err) {
			break
		}
		s.rest()
	}
	return logs, reached, err
}

// logsAt narrows the query until it passes, for servers word their limits on range and size differently.
func (c *Client) logsAt(ctx context.Context, s *server, filter Filter, first, last uint64) ([]Log, uint64, error) {
	width, proven := s.logRange.next()
	width = min(width, last-first+1)
	queries := 1
	if proven {
		queries = s.pace.batchSize()
	}
	for tooWide := uint64(0); ; queries = 1 {
		logs, reached, err := c.readRanges(ctx, filter, first, last, width, queries)
		if err == nil {
			s.logRange.learn(width, tooWide)
			return logs, reached, nil
		}
		if !Refused(err) || width == 1 {
			return nil, 0, err
		}
		tooWide, width = width, s.logRange.below(width)
	}
}

// readRanges sends some queries of one width together, and keeps the answers up to the first that failed.
func (c *Client) readRanges(ctx context.Context, filter Filter, first, last, width uint64, queries int) (logs []Log, reached uint64, err error) {
	pages := make([][]Log, queries)
	var calls []*Call
	for from := first; from <= last && len(calls) < queries; from += width {
		call := filter.call(&pages[len(calls)], hexutil.Uint64(from), hexutil.Uint64(min(from+width-1, last)))
		call.refusalStands = true
		calls = append(calls, call)
	}
	c.Try(ctx, calls...)
	for i, call := range calls {
		if call.Err != nil {
			break
		}
		logs, reached = append(logs, pages[i]...), min(first+uint64(i+1)*width-1, last)
	}
	return logs, reached, calls[0].Err
}

// HeadAndLogs reads the head, and the events from block first up to it, in one request. If those
// blocks are too many for that, it reads only the head, and reports false.
func (c *Client) HeadAndLogs(ctx context.Context, filter Filter, first uint64) (head Block, logs []Log, ok bool, err error) {
	expected, known := c.expectedHeight()
	width, _ := c.pick().logRange.next()
	if !known || expected < first || expected-first >= width {
		head, err = c.Head(ctx)
		return head, nil, false, err
	}
	headCall, logsCall := HeadCall(&head), filter.call(&logs, hexutil.Uint64(first), Latest)
	logsCall.refusalStands = true
	c.Try(ctx, headCall, logsCall)
	return head, logs, logsCall.Err == nil, headCall.Err
}

// logRange finds how many blocks a server lets one log query span.
type logRange struct {
	mu sync.Mutex
	// works is the widest that passed. fails is the narrowest that was refused where a narrower one passed, or zero.
	works, fails uint64
	failed       time.Time
}

// next returns the width to try, and whether it is known to pass.
func (r *logRange) next() (width uint64, proven bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fails == 0 || time.Since(r.failed) > retryRangeAfter {
		r.fails = 0
		return widestRange, r.works == widestRange
	}
	if r.fails-r.works == 1 {
		return r.works, true
	}
	between := uint64(math.Sqrt(float64(r.works * r.fails)))
	return max(between, r.works+1), false
}

// below returns the width to try after a refusal.
func (r *logRange) below(width uint64) uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.works < width {
		return max(r.works, 1)
	}
	// This range has passed before, so the answer was too large.
	return max(width/4, 1)
}

// learn notes a width that passed, and the one that was refused just before, if any.
func (r *logRange) learn(passed, refused uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.works = max(r.works, passed)
	if refused > r.works {
		r.fails, r.failed = refused, time.Now()
	}
	if r.fails <= r.works {
		r.fails = 0
	}
}

func (r *logRange) limit() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fails == 0 {
		return 0
	}
	return r.works
}
