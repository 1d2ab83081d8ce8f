package identity

import (
	"crypto/ed25519"
	"crypto/sha256"
)

// Purpose says what kind of statement a signature covers, so that it fits no other kind.
type Purpose string

// Digest is SHA-256 over "hanse/", the purpose, a zero byte, the network id and the content.
func (p Purpose) Digest(network NetworkID, content []byte) Hash {
	h := sha256.New()
	h.Write([]byte("hanse/" + p + "\x00"))
	h.Write(network[:])
	h.Write(content)
	return Hash(h.Sum(nil))
}

// Sign signs the digest of content.
func (p Purpose) Sign(key ed25519.PrivateKey, network NetworkID, content []byte) []byte {
	digest := p.Digest(network, content)
	return ed25519.Sign(key, digest[:])
}

// Verify checks a signature that Sign made.
func (p Purpose) Verify(signer [ed25519.PublicKeySize]byte, network NetworkID, content, signature []byte) bool {
	digest := p.Digest(network, content)
	return verify(signer, digest[:], signature)
}
