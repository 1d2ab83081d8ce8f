package config

import (
	"crypto/ecdsa"
	"errors"
	"io/fs"
	"os"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"hanse/internal/textfile"
)

// retiredPrefix starts the key file of a wallet that was rotated out, and that the node goes on emptying.
const retiredPrefix = "retired-wallet-"

// Wallets are the node's wallet and then its retired ones.
func (k Keys) Wallets() []*ecdsa.PrivateKey {
	return append([]*ecdsa.PrivateKey{k.Wallet}, k.Retired...)
}

// WalletKey returns the key of the node's wallet or of a retired one, and else nil.
func (k Keys) WalletKey(address common.Address) *ecdsa.PrivateKey {
	for _, key := range k.Wallets() {
		if crypto.PubkeyToAddress(key.PublicKey) == address {
			return key
		}
	}
	return nil
}

// HasRetired reports whether the address is that of a retired wallet.
func (k Keys) HasRetired(address common.Address) bool {
	return address != k.WalletAddress() && k.WalletKey(address) != nil
}

// retiredWallets leaves out the current one, whose file a crash in the middle of a rotation leaves.
func (f Folder) retiredWallets(current *ecdsa.PrivateKey) (keys []*ecdsa.PrivateKey, err error) {
	names, _ := fs.Glob(os.DirFS(f.path("keys")), retiredPrefix+"*.key") // Only a malformed pattern fails.
	for _, name := range names {
		secret, err := f.secret(name)
		if err != nil {
			return nil, err
		}
		key, err := crypto.ToECDSA(secret)
		if err != nil {
			return nil, err
		}
		if !key.PublicKey.Equal(&current.PublicKey) {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// RotateWallet retires the wallet for the key in text, or for a new one if text is nil. The caller
// holds the folder's lock.
func (f Folder) RotateWallet(text []byte) (old common.Address, err error) {
	keys, err := f.Keys()
	if err != nil {
		return old, err
	}
	next, err := crypto.GenerateKey()
	if text != nil {
		var secret []byte
		if secret, err = parseSecret(string(text)); err == nil {
			next, err = crypto.ToECDSA(secret)
		}
	}
	if err != nil {
		return old, err
	}
	if address := crypto.PubkeyToAddress(next.PublicKey); keys.WalletKey(address) != nil || address == keys.GasAddress() {
		return old, errors.New("this node has used that key already; rotate to a new one")
	}
	old = keys.WalletAddress()
	if err := textfile.Write(f.path("keys", retiredPrefix+old.Hex()+".key"), secretText(crypto.FromECDSA(keys.Wallet))); err != nil {
		return old, err
	}
	return old, textfile.Write(f.path("keys", walletFile), secretText(crypto.FromECDSA(next)))
}
