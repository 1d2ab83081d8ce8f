package main

import (
	"cmp"
	"context"
	"net/http"

	"hanse/internal/dev/devnet"
	"hanse/node/api/basedagents"
)

// bounties shows one bounty released and one refunded, and holds both to what the audit reads on the chain.
func (d *demo) bounties(ctx context.Context) error {
	house, worker, poster := d.net.Nodes[0], d.net.Nodes[1], d.net.Nodes[2]
	d.say("node2 posts a task with a bounty, which it deposits with the house, node0.")
	task := d.postTask(ctx, poster, "Translate into German")
	d.say("node1 checks the house and the deposit on the chain, claims the task and delivers.")
	d.run(ctx, worker, "task", "claim", task)
	d.run(ctx, worker, "task", "deliver", task, "--summary", "Translated", "--content", "Schiffe laufen im Morgengrauen aus.")
	d.say("node2 reads the work and accepts it. The house releases the bounty.")
	d.run(ctx, poster, "task", "result", task)
	d.run(ctx, poster, "task", "accept", task, "--rating", "5")
	d.say("node2 posts another, and thinks better of it. The house refunds the deposit.")
	task = d.postTask(ctx, poster, "Translate into Latin")
	d.run(ctx, poster, "task", "cancel", task)
	d.say("Any node can audit the house against the chain.")
	d.run(ctx, worker, "house", "audit", house.Peer.String())
	return d.failed
}

// postTask returns the task's id.
func (d *demo) postTask(ctx context.Context, poster *devnet.Node, title string) string {
	d.run(ctx, poster, "task", "post", title, "--description", "Ships leave at dawn.", "--bounty", "0.50")
	page, err := ask[basedagents.TaskList](ctx, at(poster), http.MethodGet, "/v1/tasks?status=open", nil)
	d.failed = cmp.Or(d.failed, err)
	if len(page.Tasks) == 0 {
		return ""
	}
	return page.Tasks[0].TaskID
}
