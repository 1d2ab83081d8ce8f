package publish

import (
	"crypto/ed25519"

	"hanse/dht/manifest"
	"hanse/node/call"
)

// KeyOf returns the key of the agent that sells on these terms, also after it has been unpublished.
func (p *Publisher) KeyOf(terms call.Terms) (ed25519.PrivateKey, error) {
	m, err := manifest.Parse(terms.Manifest)
	if err != nil {
		return nil, err
	}
	return p.agentKey(m)
}
