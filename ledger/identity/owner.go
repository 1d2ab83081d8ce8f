package identity

import (
	"encoding/hex"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
)

// An owned agent belongs to a wallet and has no key, so there is none for a home to keep. Its id is a
// hash of the wallet and its first join, which holds the wallet's address where a signature would be.
// The wallet signs each later join.
const (
	ownedPurpose        Purpose = "owned-agent"
	consentNoncePurpose Purpose = "manifest-nonce"
)

// OwnedBy makes j the first join of a new agent that the wallet owns. Its work is still to be done.
func (j *Join) OwnedBy(owner common.Address, network NetworkID) {
	j.Signature = [len(j.Signature)]byte{}
	copy(j.Signature[:], owner[:])
	j.Agent = AgentID(ownedPurpose.Digest(network, append(owner[:], j.Challenge(network)...)))
}

// Owner returns the wallet that owns the line's agent, if one does.
func (l Line) Owner(network NetworkID) (owner common.Address, owned bool) {
	first := l[0]
	owner = common.Address(first.Signature[:common.AddressLength])
	first.OwnedBy(owner, network)
	return owner, first.Agent == l[0].Agent && first.Signature == l[0].Signature
}

// MoveText is what an owner signs for any join but the first.
func (j *Join) MoveText(network NetworkID) string {
	return fmt.Sprintf("hanse: move my agent to another node. This moves no money. Network %s, agent %s, new home %s, join %s",
		network, j.Agent, j.Home, j.ID(network))
}

// MovedBy stores the owner's signature of MoveText in EIP-2098's 64 bytes. It reports false for any other.
func (j *Join) MovedBy(owner common.Address, network NetworkID, signature []byte) bool {
	if !SignedText(owner, j.MoveText(network), signature) {
		return false
	}
	s, parity := new(big.Int).SetBytes(signature[32:64]), signature[crypto.RecoveryIDOffset]%27
	if order := crypto.S256().Params().N; s.Bit(255) == 1 {
		s, parity = s.Sub(order, s), parity^1
	}
	copy(j.Signature[:], signature[:32])
	s.FillBytes(j.Signature[32:])
	j.Signature[32] |= parity << 7
	return true
}

// verifyOwned is Verify for a join of a line that the wallet owns.
func (j *Join) verifyOwned(owner common.Address, network NetworkID, workBits int) error {
	switch {
	case len(j.Nonce) > MaxNonce:
		return ErrJoinForm
	case Work(slices.Concat(j.Agent[:], []byte(j.Challenge(network)), j.Nonce)) < workBits:
		return ErrJoinWork
	case j.Replaces == Hash{}:
		return nil
	}
	signature := append(slices.Clone(j.Signature[:]), j.Signature[32]>>7)
	signature[32] &= 0x7f
	if !SignedText(owner, j.MoveText(network), signature) {
		return ErrJoinSignature
	}
	return nil
}

// Consent is a wallet's signature of a manifest, in DexL's words. Those name no node, so the nonce does.
type Consent struct {
	Owner     common.Address `json:"owner"`
	Home      NodeKey        `json:"home"`
	Salt      [16]byte       `json:"salt"`
	Issued    time.Time      `json:"issued"`
	Signature []byte         `json:"signature"`
}

// ConsentLifetime is how long a home takes a Consent after issuing its nonce.
const ConsentLifetime = 10 * time.Minute

// Nonce commits to the network and the home.
func (c Consent) Nonce(network NetworkID) string {
	digest := consentNoncePurpose.Digest(network, slices.Concat(c.Home[:], c.Salt[:]))
	return hex.EncodeToString(digest[:16])
}

// Text is the message for a manifest's digest, with the owner's address written as signer.
func (c Consent) Text(network NetworkID, signer, digest string) string {
	return ManifestText(signer, digest, c.Nonce(network), c.Issued)
}

// Covers reports whether the owner signed for the manifest. Clients write its address in either case.
func (c Consent) Covers(network NetworkID, manifest Hash) bool {
	return slices.ContainsFunc([]string{c.Owner.Hex(), strings.ToLower(c.Owner.Hex())}, func(signer string) bool {
		return SignedText(c.Owner, c.Text(network, signer, manifest.String()), c.Signature)
	})
}

// ManifestText is built by DexL clients too, so not a byte of it may change.
func ManifestText(signer, digest, nonce string, issued time.Time) string {
	return fmt.Sprintf("DexL Agents manifest signature\n\nSigning this publishes the agent manifest with this exact content.\n"+
		"It does not authorise any payment or transfer.\n\nSigner: %s\nManifest digest: %s\nNonce: %s\nIssued: %s\nExpires: %s",
		signer, digest, nonce, Stamp(issued), Stamp(issued.Add(ConsentLifetime)))
}

// Stamp writes a time as JavaScript's toISOString does.
func Stamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }
