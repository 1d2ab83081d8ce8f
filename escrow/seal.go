package escrow

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
)

// sealer encrypts the signatures of stored payments, since whoever holds one can submit it. Without a
// secret it leaves them as they are.
type sealer struct{ aead cipher.AEAD }

func newSealer(secret []byte) (sealer, error) {
	if secret == nil {
		return sealer{}, nil
	}
	key, err := hkdf.Key(sha256.New, secret, nil, "hanse/stored-authorizations", 32)
	if err != nil {
		return sealer{}, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return sealer{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return sealer{aead}, err
}

// storedPayment is a Payment on disk. Sealed then stands for its transfer's signature.
type storedPayment struct {
	Payment
	Sealed []byte `json:"sealed,omitzero"`
}

func (s sealer) seal(p Payment) storedPayment {
	stored := storedPayment{Payment: p}
	if s.aead != nil && len(p.Transfer.Signature) > 0 {
		stored.Sealed, stored.Transfer.Signature = s.aead.Seal(nil, nil, p.Transfer.Signature, []byte(p.Ref())), nil
	}
	return stored
}

var errSealed = errors.New("a stored authorization cannot be decrypted: keys/agent.key is not the one that this node ran with")

func (s sealer) open(stored storedPayment) (Payment, error) {
	if stored.Sealed == nil {
		return stored.Payment, nil
	}
	if s.aead == nil {
		return stored.Payment, errSealed
	}
	signature, err := s.aead.Open(nil, nil, stored.Sealed, []byte(stored.Ref()))
	if err != nil {
		return stored.Payment, errSealed
	}
	stored.Transfer.Signature = signature
	return stored.Payment, nil
}
