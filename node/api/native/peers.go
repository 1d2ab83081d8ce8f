package native

import (
	"context"
	"net/http"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/call"
	"hanse/node/inbox"
	"hanse/node/market/wire"
	"hanse/node/upkeep/doctor"
)

// routePeers adds the routes that other nodes reach.
func (s *Server) routePeers(route router) {
	route("POST /v1/network/agents/{agent}/execute", s.executeHere)
	route("POST "+call.ChannelPath, passBody(s.Channels.Answer))
	route("GET /v1/network/receipts/{id}", func(r *http.Request) (any, error) { return s.Seller.Receipt(r.PathValue("id")) })
	route("GET "+call.FilesPath+"{id}/{key}", s.fileHere)
	route("GET "+call.UploadsPath+"{key}", func(r *http.Request) (any, error) { return serveFile(s.Uploads.Get(r.PathValue("key"))) })
	route("GET "+call.PartsPath("{agent}")+"{hash}", s.partHere)
	route("GET "+doctor.PeerPath, func(r *http.Request) (any, error) {
		return s.Doctor.AnswerPeer(r.Context(), r.URL.Query()["agent"]), nil
	})
	route("POST "+inbox.ParcelsPath, fromPeer(inbox.MaxParcelsBytes, func(_ context.Context, from identity.NodeKey, body []byte) (any, error) {
		return s.Inbox.Receive(from, body)
	}))
	// The status is other than 200 only if the market did not read the message.
	route("POST "+wire.PeerPath, fromPeer(wire.MaxMessageBytes, func(ctx context.Context, from identity.NodeKey, body []byte) (any, error) {
		answer := s.Market.Serve(ctx, from, body)
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = api.Paced{ResponseWriter: w}.Write(answer) // A peer that has gone cannot be told.
		}), nil
	}))
}

// fromPeer reads a body of at most limit bytes, and names the node that sent it.
func fromPeer(limit int64, handle func(context.Context, identity.NodeKey, []byte) (any, error)) Handler {
	return func(r *http.Request) (any, error) {
		var from identity.NodeKey
		if err := from.UnmarshalText([]byte(r.RemoteAddr)); err != nil {
			return nil, fault.New("forbidden", "this route is only for another node")
		}
		body, err := api.ReadBody(r, limit)
		if err != nil {
			return nil, err
		}
		return handle(r.Context(), from, body)
	}
}
