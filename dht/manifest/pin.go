package manifest

import (
	"bytes"
	"encoding/json/jsontext"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ipfs/go-cid"
	"github.com/multiformats/go-multihash"
)

// Canonical is the manifest in canonical JSON (RFC 8785).
func (m *Manifest) Canonical() []byte {
	canonical := jsontext.Value(bytes.Clone(m.Raw))
	_ = canonical.Canonicalize() // Parsing has refused all that this can fail on.
	return canonical
}

// CID names the canonical JSON as one raw IPFS block.
func (m *Manifest) CID() cid.Cid {
	digest := m.Digest()
	hash, _ := multihash.Encode(digest[:], multihash.SHA2_256) // It never fails.
	return cid.NewCidV1(cid.Raw, hash)
}

// Pin is how agent.json names one version of a manifest.
type Pin struct {
	// Hash is the Keccak-256 of the bytes that URI names.
	Hash common.Hash `json:"manifestHash"`
	URI  string      `json:"manifestURI"`
}

// Pin names this version.
func (m *Manifest) Pin() Pin {
	return Pin{Hash: crypto.Keccak256Hash(m.Canonical()), URI: "ipfs://" + m.CID().String()}
}
