package task

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const ReceiptPurpose identity.Purpose = "task-receipt"

// Delivered is the host's record of one delivery. The content is stored apart.
type Delivered struct {
	Round uint8            `cbor:"1,keyasint"`
	Agent identity.AgentID `cbor:"2,keyasint"`
	Time  Millis           `cbor:"3,keyasint"`
	Type  string           `cbor:"4,keyasint,omitzero"`
	// Subject, Previous and Sequence place it on the host's chain.
	Subject  identity.Hash `cbor:"5,keyasint"`
	Previous identity.Hash `cbor:"6,keyasint"`
	Sequence uint64        `cbor:"7,keyasint"`
	Request  *Request      `cbor:"8,keyasint,omitzero"`

	// Signature is the host's, made for a reader. A short Body is stored here, so clear it for one who may not see it.
	Signature []byte `cbor:"9,keyasint,omitzero"`
	Body      []byte `cbor:"10,keyasint,omitzero"`
}

// Receipt has BasedAgents' members, and a proof that needs no node to check. The content is present
// only for the two parties, or once the poster has published it.
type Receipt struct {
	ReceiptID      string `json:"receipt_id"`
	TaskID         string `json:"task_id"`
	AgentID        string `json:"agent_id"`
	AgentPublicKey string `json:"agent_public_key"`
	CompletedAt    string `json:"completed_at"`
	// Signature is the deliverer's, over its request.
	Signature      *string `json:"signature"`
	ChainNode      string  `json:"chain_node"`
	ChainSequence  uint64  `json:"chain_sequence"`
	ChainEntryHash string  `json:"chain_entry_hash"`

	ContentPrivate    bool     `json:"content_private"`
	SubmissionType    string   `json:"submission_type"`
	Summary           *string  `json:"summary,omitzero"`
	SubmissionContent *string  `json:"submission_content,omitzero"`
	ArtifactURLs      []string `json:"artifact_urls,omitzero"`
	CommitHash        *string  `json:"commit_hash,omitzero"`
	PRURL             *string  `json:"pr_url,omitzero"`

	Proof ReceiptProof `json:"proof"`
}

// ReceiptProof is the rest of what the deliverer and the host signed.
type ReceiptProof struct {
	NetworkID    string `json:"network_id"`
	ProfileHash  string `json:"profile_hash"`
	PreviousHash string `json:"previous_hash"`
	// These five and the signature are the deliverer's request. The body comes with the content.
	Method    string `json:"method,omitzero"`
	Path      string `json:"path,omitzero"`
	Timestamp string `json:"timestamp,omitzero"`
	Nonce     string `json:"nonce,omitzero"`
	BodyHash  string `json:"body_hash,omitzero"`
	Body      string `json:"body,omitzero"`

	HostSignature string `json:"host_signature"`
}

func (d *Delivered) entryHash() identity.Hash {
	e := ledger.Entry{Agent: d.Agent, Time: d.Time.Time(), Subject: d.Subject}
	return e.After(d.Previous)
}

func (d *Delivered) Receipt(network identity.NetworkID, id ID) Receipt {
	r := Receipt{
		ReceiptID: id.ReceiptID(d.Round), TaskID: id.String(), AgentID: d.Agent.String(), AgentPublicKey: hex.EncodeToString(d.Agent[:]),
		CompletedAt: ledger.Timestamp(d.Time.Time()), SubmissionType: d.Type, ContentPrivate: true,
		ChainNode: id.Host().String(), ChainSequence: d.Sequence, ChainEntryHash: d.entryHash().String(),
		Proof: ReceiptProof{
			NetworkID: network.String(), ProfileHash: d.Subject.String(), PreviousHash: d.Previous.String(),
			HostSignature: base64.StdEncoding.EncodeToString(d.Signature),
		},
	}
	if s := d.Request; s != nil {
		r.Signature = new(base64.StdEncoding.EncodeToString(s.Signature))
		r.Proof.Method, r.Proof.Path, r.Proof.Timestamp, r.Proof.Nonce, r.Proof.BodyHash = s.Method, s.Path, s.Timestamp, s.Nonce, s.BodyHash.String()
	}
	if d.Body == nil {
		return r
	}
	if content, err := ReadDelivery(d.Body); err == nil {
		r.ContentPrivate, r.Proof.Body, r.Summary = false, string(d.Body), &content.Summary
		r.SubmissionContent, r.ArtifactURLs, r.CommitHash, r.PRURL = content.Content, content.ArtifactURLs, content.CommitHash, content.PRURL
	}
	return r
}

// Statement is what the host signs. The entry's hash covers the deliverer, the time and the content.
func (r *Receipt) Statement() []byte {
	return Canonical([]any{r.ReceiptID, r.TaskID, r.ChainSequence, r.ChainEntryHash, r.SubmissionType, r.Signature})
}

// Checked says what a receipt proves.
type Checked struct {
	ReceiptID string             `json:"receipt_id"`
	TaskID    string             `json:"task_id"`
	Agent     identity.AgentID   `json:"agent_id"`
	Host      identity.NodeKey   `json:"host"`
	Network   identity.NetworkID `json:"network_id"`
	Completed string             `json:"completed_at"`
	// Content is true where the receipt holds the delivery, and that is what was signed.
	Content bool `json:"content_verified"`
}

// Verify checks the host's signature, the deliverer's, the chain entry's hash and any content. It needs
// nothing but the receipt, because the task's id holds the host's key and the agent's id its own.
func (r *Receipt) Verify() (c Checked, err error) {
	c.ReceiptID, c.TaskID, c.Completed = r.ReceiptID, r.TaskID, r.CompletedAt
	var d Delivered
	id, badID := ParseID(r.TaskID)
	owner, badReceiptID := ParseReceiptID(r.ReceiptID)
	completed, badTime := time.Parse(time.RFC3339, r.CompletedAt)
	hostSignature, badSignature := base64.StdEncoding.DecodeString(r.Proof.HostSignature)
	if errors.Join(badID, badReceiptID, badTime, badSignature, d.Agent.UnmarshalText([]byte(r.AgentID)),
		c.Network.UnmarshalText([]byte(r.Proof.NetworkID)), d.Subject.UnmarshalText([]byte(r.Proof.ProfileHash)),
		d.Previous.UnmarshalText([]byte(r.Proof.PreviousHash))) != nil {
		return c, errors.New("an id, a time or a member of its proof is missing or malformed")
	}
	c.Agent, c.Host, d.Time = d.Agent, id.Host(), MillisOf(completed)
	switch {
	case owner != id, r.ChainNode != c.Host.String(), r.AgentPublicKey != hex.EncodeToString(d.Agent[:]):
		return c, errors.New("its ids and keys do not belong together")
	case !ReceiptPurpose.Verify(c.Host, c.Network, r.Statement(), hostSignature):
		return c, errors.New("the task's host did not sign it")
	case d.entryHash().String() != r.ChainEntryHash, ledger.Timestamp(completed) != r.CompletedAt:
		return c, errors.New("its worker, time or content hash is not that of its chain entry")
	}
	request, err := r.request()
	if err != nil || !request.Proves(id, &Proof{Verb: Deliver, Agent: d.Agent}) {
		return c, errors.New("the worker did not sign a delivery for this task")
	}
	if r.Proof.Body == "" && r.Summary == nil && r.SubmissionContent == nil && r.ArtifactURLs == nil && r.CommitHash == nil && r.PRURL == nil {
		return c, nil
	}
	shown := Delivery{*ptr.OrZero(r.Summary), r.SubmissionType, r.SubmissionContent, r.ArtifactURLs, r.CommitHash, r.PRURL}
	sent, err := ReadDelivery([]byte(r.Proof.Body))
	for _, content := range []Delivery{shown, sent} {
		if err != nil || sha256.Sum256([]byte(r.Proof.Body)) != request.BodyHash || content.Hash(r.ReceiptID, r.TaskID, d.Agent, r.CompletedAt) != d.Subject {
			return c, fmt.Errorf("its content is not what %s signed", r.AgentID)
		}
	}
	c.Content = true
	return c, nil
}

func (r *Receipt) request() (*Request, error) {
	signature, err := base64.StdEncoding.DecodeString(*ptr.OrZero(r.Signature))
	s := &Request{Method: r.Proof.Method, Path: r.Proof.Path, Timestamp: r.Proof.Timestamp, Nonce: r.Proof.Nonce, Signature: signature}
	return s, errors.Join(err, s.BodyHash.UnmarshalText([]byte(r.Proof.BodyHash)))
}

// ShownReceipts shows a file's receipts, newest first.
func (f *File) ShownReceipts(network identity.NetworkID) []Receipt {
	receipts := make([]Receipt, len(f.Receipts))
	for i := range f.Receipts {
		receipts[i] = f.Receipts[i].Receipt(network, f.Task.ID)
	}
	return receipts
}
