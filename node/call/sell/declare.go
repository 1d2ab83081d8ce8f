package sell

import (
	"strings"

	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/node/call/declare"
)

// declared reports whether catalogues may hear of the request's URL. A node's buyer sends none, and
// the other edges take another body.
func (r request) declared() bool {
	return r.service.Manifest.Visibility == manifest.Public && strings.Contains(r.Resource, "/v1/network/agents/")
}

// declaration comes from this node's own manifest, and never from a buyer's copy.
func (r request) declaration() escrow.Declaration {
	d := escrow.Declaration{Resource: declare.Resource(r.Resource, r.service.Manifest, r.capability)}
	if r.declared() {
		d.Extensions = declare.Extensions(r.capability, declare.InHeader)
	}
	return d
}
