package dht

import (
	"time"

	"github.com/ethereum/go-ethereum/common"
	"golang.org/x/crypto/cryptobyte"

	"hanse/dht/fee"
	"hanse/ledger/identity"
)

// The optional parts of a listing's content, in this order. No JSON text starts with their tags.
const feeTag, consentTag = 1, 2

// Payee is the wallet that the agent's earnings end in.
func (d Draft) Payee() common.Address {
	if d.Fee != nil {
		return d.Fee.Seller
	}
	return d.Payout
}

// Mandate returns the wallet that must sign OperatorSignature and the text to sign, which is empty if
// none must. An owner's Consent stands for it, unless the earnings go to another wallet.
func (d Draft) Mandate(network identity.NetworkID, agent identity.AgentID) (signer common.Address, text string) {
	signer, clause := d.Manifest.Operator, d.Fee.Clause(d.Payout)
	if d.Consent != nil {
		signer, clause = d.Consent.Owner, ""
	}
	if signer == (common.Address{}) || d.Consent != nil && d.Payee() == signer {
		return signer, ""
	}
	return signer, identity.OperatorText(network, agent, d.Manifest.Digest(), d.Payee()) + clause
}

// agreed checks the signatures of the manifest's operator and the agent's owner.
func (d Draft) agreed(network identity.NetworkID, agent identity.AgentID) bool {
	if c, operator := d.Consent, d.Manifest.Operator; c != nil &&
		(operator != c.Owner && operator != common.Address{} || !c.Covers(network, d.Manifest.Digest())) {
		return false
	}
	signer, text := d.Mandate(network, agent)
	return text == "" || identity.SignedText(signer, text, d.OperatorSignature)
}

// belongs reports whether the content may be listed under the line. An owned agent's needs its owner's
// consent at that home.
func (r rules) belongs(c *content, line identity.Line) bool {
	owner, owned := line.Owner(r.network)
	return c.agent == line.Last().Agent && owned == (c.consent != nil) &&
		(!owned || c.consent.Owner == owner && c.consent.Home == line.Last().Home)
}

func addTerms(b *cryptobyte.Builder, draft Draft) {
	if draft.Fee != nil {
		b.AddUint8(feeTag)
		draft.Fee.Append(b)
	}
	if c := draft.Consent; c != nil {
		b.AddUint8(consentTag)
		b.AddBytes(c.Owner[:])
		b.AddBytes(c.Home[:])
		b.AddBytes(c.Salt[:])
		b.AddUint64(uint64(c.Issued.UnixMilli()))
		b.AddUint8LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes(c.Signature) })
	}
}

func (c *content) readTerms(s *cryptobyte.String) bool {
	tagged := func(tag byte) bool { return !s.Empty() && (*s)[0] == tag && s.Skip(1) }
	if tagged(feeTag) {
		if c.fee = new(fee.Fee); !c.fee.Read(s) {
			return false
		}
	}
	if !tagged(consentTag) {
		return true
	}
	var issued uint64
	c.consent = new(identity.Consent)
	ok := s.CopyBytes(c.consent.Owner[:]) && s.CopyBytes(c.consent.Home[:]) && s.CopyBytes(c.consent.Salt[:]) &&
		s.ReadUint64(&issued) && s.ReadUint8LengthPrefixed((*cryptobyte.String)(&c.consent.Signature))
	c.consent.Issued = time.UnixMilli(int64(issued))
	return ok
}
