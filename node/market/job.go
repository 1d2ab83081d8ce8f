package market

import (
	"crypto/sha256"
	"encoding/json/jsontext"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/call"
)

// An escrowed call is a task with a Job in its terms. The input goes from the buyer straight to the
// seller, and only the result passes through the house, which holds it to the schema.

// service names what a job buys. The salt keeps the job's public hashes from showing it.
type service struct {
	Manifest   []byte `cbor:"1,keyasint"`
	Capability string `cbor:"2,keyasint"`
	Salt       string `cbor:"3,keyasint"`
}

func (s *service) hash() identity.Hash {
	return digest("service", s.Salt, string(s.Manifest), s.Capability)
}

func (s *service) inputHash(input jsontext.Value) identity.Hash {
	return digest("input", s.Salt, string(input))
}

func (s *service) capability() (*manifest.Capability, error) {
	m, err := manifest.Parse(s.Manifest)
	if err != nil {
		return nil, badRequest("the job's manifest is not valid")
	}
	return call.Choose(m, s.Capability)
}

func deliverWithin(capability *manifest.Capability) Millis {
	return span(min(capability.Timeout, MaxJobTime))
}

// checkResult is the whole of a job's review.
func (j *Job) checkResult(s *service, content Delivery) error {
	if s == nil || s.hash() != j.Service || content.Type != "json" {
		return badRequest("the delivery is not for the service that the job bought")
	}
	capability, err := s.capability()
	if err != nil {
		return err
	}
	result := jsontext.Value(*orZero(content.Content))
	if !result.IsValid() || capability.Output.Validate(result) != nil {
		return fault.New("bad_output", "the result does not fit the output schema")
	}
	return nil
}

// quote asks a seller's home whether it would take a job. It costs nothing, and holds no place.
type quote struct {
	Agent      identity.AgentID `cbor:"1,keyasint"`
	Manifest   identity.Hash    `cbor:"2,keyasint"`
	Capability string           `cbor:"3,keyasint"`
	Input      []byte           `cbor:"4,keyasint"`
	House      identity.NodeKey `cbor:"5,keyasint"`
	Buyer      identity.AgentID `cbor:"6,keyasint"`
}

func manifestHash(raw []byte) identity.Hash { return sha256.Sum256(raw) }

// start hands a funded job's input to its seller. Without an input, it asks for the result again.
type start struct {
	ID      ID      `cbor:"1,keyasint"`
	Service service `cbor:"2,keyasint"`
	Input   []byte  `cbor:"3,keyasint,omitzero"`
}
