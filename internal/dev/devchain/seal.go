package devchain

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ethereum/go-ethereum/core"
)

const (
	// idleBlockTime keeps an on-demand chain's clock moving, so that authorizations expire.
	idleBlockTime = time.Second
	// shortestBlockTime matters because geth keeps the state of only the last 128 blocks.
	shortestBlockTime = 8 * time.Millisecond
)

func (c *Chain) startSealing(blockTime time.Duration) {
	if blockTime == 0 {
		c.wakeOnTransactions()
	}
	c.sealer.Go(func() {
		ticks := time.NewTicker(cmp.Or(blockTime, idleBlockTime))
		defer ticks.Stop()
		for {
			select {
			case <-c.closing:
				return
			case <-ticks.C:
			case <-c.wake:
				if blockTime != 0 {
					continue
				}
				ticks.Reset(idleBlockTime)
			}
			rested := time.After(shortestBlockTime)
			c.sealUnlessPaused()
			<-rested
		}
	})
}

// wakeOnTransactions listens apart from the sealer, which would deadlock by waiting on a pool
// that is waiting to deliver to it.
func (c *Chain) wakeOnTransactions() {
	arrivals := make(chan core.NewTxsEvent)
	subscription := c.eth.TxPool().SubscribeTransactions(arrivals, true)
	c.sealer.Go(func() {
		defer subscription.Unsubscribe()
		for {
			select {
			case <-c.closing:
				return
			case <-arrivals:
				c.wakeSealer()
			}
		}
	})
}

func (c *Chain) wakeSealer() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Chain) sealUnlessPaused() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.paused && c.failure == nil {
		if c.failure = c.seal(); c.failure != nil {
			slog.Error("the dev chain has stopped", "error", c.failure)
		}
	}
}

// Seal makes one block of the waiting transactions, even while the chain is paused.
func (c *Chain) Seal() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.seal()
}

func (c *Chain) seal() error {
	select {
	case <-c.closing:
		return nil
	default:
	}
	if err := c.extend(c.eth.BlockChain().CurrentBlock(), c.waiting()); err != nil {
		return fmt.Errorf("seal a block: %w", err)
	}
	return nil
}

// Pause stops automatic sealing. Transactions wait for Seal or Resume.
func (c *Chain) Pause() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused = true
}

// Resume starts automatic sealing again.
func (c *Chain) Resume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused = false
	c.wakeSealer()
}

// Advance moves the chain's clock ahead of the wall clock for good, and seals a block.
func (c *Chain) Advance(by time.Duration) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clockAhead += by
	return c.seal()
}

// SealAt sets the chain's clock, which runs on from there, and seals a block.
func (c *Chain) SealAt(now time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clockAhead = time.Until(now)
	return c.seal()
}

// SetMinimumTip leaves waiting every transaction that tips less for a unit of gas, as a busy chain does.
func (c *Chain) SetMinimumTip(wei uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.minimumTip = wei
}

// Reorganise replaces the newest blocks with as many empty ones. Their transactions, and all
// that were waiting, are lost. A depth of zero only drops the waiting ones.
func (c *Chain) Reorganise(depth uint64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	blocks := c.eth.BlockChain()
	height := blocks.CurrentBlock().Number.Uint64()
	if depth > height {
		return errors.New("the chain is shorter than the reorganisation")
	}
	parent := blocks.GetHeaderByNumber(height - depth)
	for range depth {
		if err := c.extend(parent, nil); err != nil {
			return fmt.Errorf("reorganise: %w", err)
		}
		parent = blocks.CurrentBlock()
	}
	// The pool has taken back the transactions of the replaced blocks.
	c.eth.TxPool().Clear()
	return nil
}
