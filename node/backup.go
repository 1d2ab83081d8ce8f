package node

import (
	"context"
	"io"
	"net/http"
	"sync"

	"hanse/node/upkeep/backup"
)

func (n *Node) refuseRetired(context.Context) error { return backup.CheckNotRetired(n.Folder) }

// routeBackup adds the operator's routes for `hanse backup`. The keys never cross the API.
func (n *Node) routeBackup() {
	asked := make(chan struct{})
	n.AskedToStop = asked
	ask := sync.OnceFunc(func() { close(asked) })
	n.localRoutes.Handle("POST /v1/node/stop", n.native.Operator(func(*http.Request) (any, error) {
		ask()
		return struct{}{}, nil
	}))
	n.localRoutes.Handle("GET /v1/node/store", n.stream(func(r *http.Request, w io.Writer) error { return n.store.Dump(r.Context(), w) }))
}
