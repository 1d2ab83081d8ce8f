package wire

import (
	"encoding/json/jsontext"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/ptr"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/market/task"
)

// An escrowed call is a task with a Job in its terms. The input goes from the buyer straight to the
// seller, and only the result passes through the house, which holds it to the schema.

// Service names what a job buys. The salt keeps the job's public hashes from showing it.
type Service struct {
	Manifest   []byte `cbor:"1,keyasint"`
	Capability string `cbor:"2,keyasint"`
	Salt       string `cbor:"3,keyasint"`
}

func (s *Service) Hash() identity.Hash {
	return identity.Digest("service", s.Salt, string(s.Manifest), s.Capability)
}

func (s *Service) InputHash(input jsontext.Value) identity.Hash {
	return identity.Digest("input", s.Salt, string(input))
}

func (s *Service) ReadCapability() (*manifest.Capability, error) {
	m, err := manifest.Parse(s.Manifest)
	if err != nil {
		return nil, fault.New("bad_request", "the job's manifest is not valid")
	}
	return call.Choose(m, s.Capability)
}

func DeliverWithin(capability *manifest.Capability) task.Millis {
	return task.Span(min(capability.Timeout, task.MaxJobTime))
}

// CheckResult is the whole of a job's review.
func (s *Service) CheckResult(j *task.Job, content task.Delivery) error {
	if s == nil || s.Hash() != j.Service || content.Type != "json" {
		return fault.New("bad_request", "the delivery is not for the service that the job bought")
	}
	capability, err := s.ReadCapability()
	if err != nil {
		return err
	}
	result := jsontext.Value(*ptr.OrZero(content.Content))
	if !result.IsValid() || capability.Output.Validate(result) != nil {
		return fault.New("bad_output", "the result does not fit the output schema")
	}
	return nil
}

// Quote asks a seller's home whether it would take a job. It costs nothing, and holds no place.
type Quote struct {
	Agent      identity.AgentID `cbor:"1,keyasint"`
	Manifest   identity.Hash    `cbor:"2,keyasint"`
	Capability string           `cbor:"3,keyasint"`
	Input      []byte           `cbor:"4,keyasint"`
	House      identity.NodeKey `cbor:"5,keyasint"`
	Buyer      identity.AgentID `cbor:"6,keyasint"`
}

// Start hands a funded job's input to its seller. Without an input, it asks for the result again.
type Start struct {
	ID      task.ID `cbor:"1,keyasint"`
	Service Service `cbor:"2,keyasint"`
	Input   []byte  `cbor:"3,keyasint,omitzero"`
}
