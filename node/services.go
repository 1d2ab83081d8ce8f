package node

import (
	"context"
	"time"

	"hanse/internal/fault"
	"hanse/internal/work"
	"hanse/node/publish"
)

// PublishWhenUp lists a service that may still be starting, as beside a container. It waits out
// whatever can pass, until ctx ends.
func (n *Node) PublishWhenUp(ctx context.Context, request publish.Request) error {
	backoff := work.Backoff{First: 100 * time.Millisecond, Max: 5 * time.Second}
	for reported := ""; ; {
		published, err := n.publisher.Publish(ctx, request)
		switch {
		case err == nil:
			n.Log.Info("published", "agent", published.Agent, "name", published.Name, "warnings", published.Warnings)
			return nil
		case ctx.Err() != nil:
			return nil
		case !fault.From(err).Retryable:
			return err
		case fault.From(err).Code != reported:
			reported = fault.From(err).Code
			n.Log.Warn("waiting to publish", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-n.AskedToStop:
			return nil
		case <-time.After(backoff.Next()):
		}
	}
}
