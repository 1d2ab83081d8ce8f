package main

import (
	"context"
	"fmt"
	"net/http"

	"hanse/internal/dev/devnet"
	"hanse/node/api/basedagents"
)

// bounties shows one bounty released and one refunded, and holds both to what the audit reads on the chain.
func (d demo) bounties(ctx context.Context) error {
	house, worker, poster := d.net.Nodes[0], d.net.Nodes[1], d.net.Nodes[2]
	var task string
	var err error
	step := func(story string, n *devnet.Node, args ...string) {
		if err == nil && story != "" {
			d.say("%s", story)
		}
		if err == nil {
			err = d.run(ctx, n, args...)
		}
	}
	post := func(story, title string) {
		step(story, poster, "task", "post", title, "--description", "Ships leave at dawn.", "--bounty", "0.50")
		if err == nil {
			var page basedagents.TaskList
			if page, err = basedagents.Do[basedagents.TaskList](ctx, basedagents.Client{URL: poster.API}, http.MethodGet, "/v1/tasks?status=open", nil); len(page.Tasks) > 0 {
				task = page.Tasks[0].TaskID
			}
		}
	}
	post("node2 posts a task with a bounty, which it deposits with the house, node0.", "Translate into German")
	step("node1 checks the house and the deposit on the chain, claims the task and delivers.", worker, "task", "claim", task)
	step("", worker, "task", "deliver", task, "--summary", "Translated", "--content", "Schiffe laufen im Morgengrauen aus.")
	step("node2 reads the work and accepts it. The house releases the bounty.", poster, "task", "result", task)
	step("", poster, "task", "accept", task, "--rating", "5")
	post("node2 posts another, and thinks better of it. The house refunds the deposit.", "Translate into Latin")
	step("", poster, "task", "cancel", task)
	step("Any node can audit the house against the chain.", worker, "house", "audit", house.Peer.String())
	if err != nil {
		return fmt.Errorf("the bounties: %w", err)
	}
	return nil
}
