package identity

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"

	"golang.org/x/crypto/cryptobyte"
)

const (
	// MaxNonce is the longest proof-of-work nonce, in bytes.
	MaxNonce = 32
	// MaxLine is how many joins an agent can make in its life.
	MaxLine = 64

	challengePurpose Purpose = "join-challenge"
	joinPurpose      Purpose = "join"
)

// The reasons for refusing a join.
var (
	ErrJoinForm      = errors.New("the join is malformed")
	ErrJoinSignature = errors.New("the agent did not sign this join")
	ErrJoinWork      = errors.New("the join has too little proof of work")
	ErrJoinLine      = errors.New("the joins do not form one agent's line")
)

// Join shows that an agent chose a home. It is the BasedAgents handshake with a challenge that
// any peer can work out again.
type Join struct {
	Agent AgentID
	Home  NodeKey
	// Replaces is the ID of the agent's previous join, or zero for its first.
	Replaces Hash
	// OldHeight is the last block of the previous home that speaks for the agent.
	OldHeight uint64
	Salt      [16]byte
	Nonce     []byte
	Signature [ed25519.SignatureSize]byte
}

// Challenge is the text that the agent signs and works on.
func (j *Join) Challenge(network NetworkID) string {
	digest := challengePurpose.Digest(network,
		slices.Concat(j.Home[:], j.Replaces[:], binary.BigEndian.AppendUint64(nil, j.OldHeight), j.Salt[:]))
	return base64.StdEncoding.EncodeToString(digest[:])
}

// ID names the join. It leaves out the nonce, which is unsigned: anyone can find another.
func (j *Join) ID(network NetworkID) Hash {
	return joinPurpose.Digest(network, append(j.Agent[:], j.Challenge(network)...))
}

// Complete fills in the agent, its signature and its proof of work.
func (j *Join) Complete(ctx context.Context, key ed25519.PrivateKey, network NetworkID, workBits int) (err error) {
	j.Agent = AgentOf(key)
	challenge := j.Challenge(network)
	copy(j.Signature[:], ed25519.Sign(key, []byte(challenge)))
	j.Nonce, err = FindWork(ctx, append(j.Agent[:], challenge...), workBits)
	return err
}

// Verify checks the proof of work and the signature.
func (j *Join) Verify(network NetworkID, workBits int) error {
	challenge := []byte(j.Challenge(network))
	switch {
	case len(j.Nonce) > MaxNonce:
		return ErrJoinForm
	case Work(slices.Concat(j.Agent[:], challenge, j.Nonce)) < workBits:
		return ErrJoinWork
	case !j.Agent.Signed(challenge, j.Signature[:]):
		return ErrJoinSignature
	}
	return nil
}

// Append adds the join's wire form: its fields in order, the height as 8 bytes big-endian and the
// nonce behind a one-byte length.
func (j *Join) Append(b []byte) []byte {
	b = append(b, slices.Concat(j.Agent[:], j.Home[:], j.Replaces[:])...)
	b = binary.BigEndian.AppendUint64(b, j.OldHeight)
	return append(b, slices.Concat(j.Salt[:], []byte{byte(len(j.Nonce))}, j.Nonce, j.Signature[:])...)
}

// Read takes one join off the front of s.
func (j *Join) Read(s *cryptobyte.String) bool {
	return s.CopyBytes(j.Agent[:]) && s.CopyBytes(j.Home[:]) && s.CopyBytes(j.Replaces[:]) &&
		s.ReadUint64(&j.OldHeight) && s.CopyBytes(j.Salt[:]) &&
		s.ReadUint8LengthPrefixed((*cryptobyte.String)(&j.Nonce)) && len(j.Nonce) <= MaxNonce &&
		s.CopyBytes(j.Signature[:])
}

// Line is an agent's joins, from its first to the one in force. A line is never empty.
type Line []Join

// Last is the join in force.
func (l Line) Last() *Join { return &l[len(l)-1] }

// Verify checks each join, and that each replaces the one before.
func (l Line) Verify(network NetworkID, workBits int) error {
	if len(l) == 0 || len(l) > MaxLine {
		return ErrJoinLine
	}
	var previous Hash
	verify := (*Join).Verify
	if owner, owned := l.Owner(network); owned {
		verify = func(j *Join, network NetworkID, workBits int) error { return j.verifyOwned(owner, network, workBits) }
	}
	for i := range l {
		if l[i].Agent != l[0].Agent || l[i].Replaces != previous {
			return ErrJoinLine
		}
		if err := verify(&l[i], network, workBits); err != nil {
			return err
		}
		previous = l[i].ID(network)
	}
	return nil
}

// Compare is positive when l wins over other: the longer line wins, then the lower ID.
func (l Line) Compare(other Line, network NetworkID) int {
	if len(l) != len(other) {
		return len(l) - len(other)
	}
	mine, theirs := l.Last().ID(network), other.Last().ID(network)
	return bytes.Compare(theirs[:], mine[:])
}

// Bytes is the joins' wire forms, one after another.
func (l Line) Bytes() (b []byte) {
	for i := range l {
		b = l[i].Append(b)
	}
	return b
}

// ParseLine reads what Bytes wrote. It does not verify.
func ParseLine(b []byte) (line Line, err error) {
	for s := cryptobyte.String(b); len(line) == 0 || !s.Empty(); {
		var join Join
		if len(line) == MaxLine || !join.Read(&s) {
			return nil, ErrJoinForm
		}
		line = append(line, join)
	}
	return line, nil
}

// Work counts the leading zero bits of the message's SHA-256, up to 64.
func Work(message []byte) int {
	digest := sha256.Sum256(message)
	return bits.LeadingZeros64(binary.BigEndian.Uint64(digest[:]))
}

// FindWork returns the first 8-byte nonce that, after prefix, gives workBits of Work.
func FindWork(ctx context.Context, prefix []byte, workBits int) ([]byte, error) {
	message := slices.Concat(prefix, make([]byte, 8))
	nonce := message[len(prefix):]
	for n := uint64(1); Work(message) < workBits; n++ {
		if n%(1<<16) == 0 && ctx.Err() != nil {
			return nil, ctx.Err()
		}
		binary.BigEndian.PutUint64(nonce, n)
	}
	return nonce, nil
}
