package node

import (
	"cmp"
	"net/http"
	"strings"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/inbox"
)

func (n *Node) startInbox() {
	settings := n.Settings.Registry
	n.inbox = inbox.New(inbox.Config{
		Registry: n.registry, Web: n.homes.Web, MessagesPerHour: settings.MessagesPerHour, Log: n.Log,
		BaseURL: cmp.Or(strings.TrimSuffix(settings.PublicURL, "/"), "http://"+n.Settings.API.Listen),
	})
	n.background(n.inbox.Run)
	n.peerRoutes.HandleFunc("POST "+inbox.ParcelsPath, func(w http.ResponseWriter, r *http.Request) {
		n.native.Public(n.receiveParcels).ServeHTTP(w, r)
	})
}

func (n *Node) receiveParcels(r *http.Request) (any, error) {
	var from identity.NodeKey
	if err := from.UnmarshalText([]byte(r.RemoteAddr)); err != nil {
		return nil, fault.New("forbidden", "only a node may bring parcels")
	}
	body, err := n.gate.ReadBody(r, inbox.MaxParcelsBytes)
	if err != nil {
		return nil, err
	}
	return n.inbox.Receive(from, body)
}
