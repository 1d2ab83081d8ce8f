package xahau

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"

	"github.com/decred/dcrd/dcrec/secp256k1/v4"
	"github.com/decred/dcrd/dcrec/secp256k1/v4/ecdsa"
	"golang.org/x/crypto/ripemd160" //nolint:staticcheck // The ledger's account ids are defined by it.
)

const (
	entropySize    = 16
	ed25519Prefix  = "\x01\xE1\x4B"
	secpPrefix     = "\x21"
	publicKeySize  = 33
	ed25519KeyMark = 0xED
)

// Key is an account's master key, of either type.
type Key struct {
	// Public is 33 bytes.
	Public  Blob
	Account Account

	seed string
	sign func(message []byte) []byte
}

// NewKey makes a random Ed25519 key.
func NewKey() *Key {
	var entropy [entropySize]byte
	_, _ = rand.Read(entropy[:]) // It never fails.
	return Ed25519Key(entropy)
}

// Ed25519Key derives the key of a seed that starts with sEd.
func Ed25519Key(entropy [entropySize]byte) *Key {
	secret := Half(entropy[:])
	private := ed25519.NewKeyFromSeed(secret[:])
	public := append(Blob{ed25519KeyMark}, private.Public().(ed25519.PublicKey)...)
	return &Key{public, AccountOf(public), encodeChecked(ed25519Prefix, entropy[:]), func(message []byte) []byte {
		return ed25519.Sign(private, message)
	}}
}

// Secp256k1Key derives the key of any other seed.
func Secp256k1Key(entropy [entropySize]byte) *Key {
	root := firstScalar(entropy[:])
	tweak := firstScalar(append(secp256k1.NewPrivateKey(root).PubKey().SerializeCompressed(), 0, 0, 0, 0))
	private := secp256k1.NewPrivateKey(tweak.Add(root))
	public := private.PubKey().SerializeCompressed()
	return &Key{public, AccountOf(public), encodeChecked(secpPrefix, entropy[:]), func(message []byte) []byte {
		digest := Half(message)
		return ecdsa.Sign(private, digest[:]).Serialize()
	}}
}

func firstScalar(prefix []byte) *secp256k1.ModNScalar {
	for counter := uint32(0); ; counter++ {
		candidate := Half(prefix, binary.BigEndian.AppendUint32(nil, counter))
		var scalar secp256k1.ModNScalar
		if overflow := scalar.SetByteSlice(candidate[:]); !overflow && !scalar.IsZero() {
			return &scalar
		}
	}
}

// ParseSeed reads a seed of either key type.
func ParseSeed(text string) (*Key, error) {
	if entropy, ok := decodeChecked(text, ed25519Prefix, entropySize); ok {
		return Ed25519Key([entropySize]byte(entropy)), nil
	}
	if entropy, ok := decodeChecked(text, secpPrefix, entropySize); ok {
		return Secp256k1Key([entropySize]byte(entropy)), nil
	}
	return nil, errors.New("not a Xahau seed: one starts with s, has about 30 characters and ends in a checksum")
}

// Seed is the secret, as wallets import it.
func (k *Key) Seed() string { return k.seed }

// String keeps the secret out of logs.
func (k *Key) String() string { return k.Account.String() }

// Sign signs as ripple-keypairs does.
func (k *Key) Sign(message []byte) Blob { return k.sign(message) }

// AccountOf returns the account whose master key this is.
func AccountOf(public []byte) Account {
	inner, outer := sha256.Sum256(public), ripemd160.New()
	outer.Write(inner[:])
	return Account(outer.Sum(nil))
}

// Verify checks a signature of either type. Like the ledger, it refuses the high-S twin of a good one.
func Verify(public, message, signature []byte) bool {
	if len(public) != publicKeySize {
		return false
	}
	if public[0] == ed25519KeyMark {
		return ed25519.Verify(public[1:], message, signature)
	}
	key, err := secp256k1.ParsePubKey(public)
	if err != nil {
		return false
	}
	parsed, err := ecdsa.ParseDERSignature(signature)
	if err != nil {
		return false
	}
	digest, s := Half(message), parsed.S()
	return !s.IsOverHalfOrder() && parsed.Verify(digest[:], key)
}
