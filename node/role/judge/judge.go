// Package judge has a command rule on the contested tasks that name this node's operator as their judge.
package judge

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"log/slog"
	"time"

	"hanse/internal/fault"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/api/taskview"
	"hanse/node/call/link"
	"hanse/node/market"
	"hanse/node/market/board"
	"hanse/node/market/task"
)

const (
	// timeLimit is how long the command may take over one case.
	timeLimit = 10 * time.Minute
	maxOutput = 64 << 10
)

// Config is what a judge works with.
type Config struct {
	Market  *market.Market
	Self    identity.AgentID
	Command string
	Monitor *work.Monitor
	Log     *slog.Logger
}

// Run rules on each case until ctx ends. A case on which the command fails is tried again until its time is up.
func (c Config) Run(ctx context.Context) {
	backoff := work.Backoff{First: time.Second, Max: time.Hour}
	cases := work.New(work.Options{Kind: "ruling", Backoff: backoff, Limit: 2, Log: c.Log, Monitor: c.Monitor}, c.rule)
	defer cases.Close()
	for cursor := uint64(0); ctx.Err() == nil; {
		var changed []*task.File
		changed, cursor = c.Market.Board.Changes(ctx, cursor, board.Interest{Agent: c.Self})
		for _, file := range changed {
			if c.Market.Houses.HasCase(&file.Task, c.Self) {
				cases.Start(file.Task.ID)
			}
		}
	}
}

func (c Config) rule(ctx context.Context, id task.ID) error {
	file, err := c.Market.Content(ctx, c.Market.Operator(), id)
	if fault.Is(err, "forbidden") || fault.Is(err, "not_found") || err == nil && !file.Task.Contested() {
		return nil
	}
	if err != nil {
		return err
	}
	input, err := api.Encode(taskview.ShowDetail(c.Market, file))
	if err != nil {
		return err
	}
	running, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	output, err := link.Program{Exec: c.Command}.Run(running, id.String(), input, maxOutput)
	if err != nil {
		return err
	}
	var said struct {
		Ruling string `json:"ruling"`
		Reason string `json:"reason"`
	}
	if err := json.Unmarshal(output, &said); err != nil {
		return fmt.Errorf(`the command must print {"ruling": "pay" or "refund", "reason": TEXT}: %w`, err)
	}
	ruling := market.Details{Ruling: said.Ruling, Review: market.Review{Note: said.Reason}}
	_, err = c.Market.Do(ctx, c.Market.Operator(), id, "rule", ruling, market.Payment{})
	return err
}
