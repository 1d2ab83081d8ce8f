package config

import (
	"crypto/ed25519"

	"hanse/internal/textfile"
	"hanse/ledger/identity"
)

// ReplaceNodeKey gives the node a new identity, and keeps the old key beside it. The caller holds the
// folder's lock.
func (f Folder) ReplaceNodeKey() (ed25519.PrivateKey, error) {
	old, err := f.Keys()
	if err != nil {
		return nil, err
	}
	if err := textfile.Write(f.path("keys", "node-"+identity.NodeOf(old.Node).String()+".key"), secretText(old.Node.Seed())); err != nil {
		return nil, err
	}
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	return key, textfile.Write(f.path("keys", "node.key"), secretText(key.Seed()))
}
