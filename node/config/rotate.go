package config

import (
	"crypto/ecdsa"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"hanse/internal/textfile"
)

// retiredPrefix starts the key file of a wallet that was rotated out, and that the node goes on emptying.
const retiredPrefix = "retired-wallet-"

// WalletAddresses are those of the node's wallet and then of its retired ones.
func (k Keys) WalletAddresses() []common.Address {
	addresses := []common.Address{k.WalletAddress()}
	for _, key := range k.Retired {
		addresses = append(addresses, crypto.PubkeyToAddress(key.PublicKey))
	}
	return addresses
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
	if address := crypto.PubkeyToAddress(next.PublicKey); slices.Contains(keys.WalletAddresses(), address) || address == keys.GasAddress() {
		return old, errors.New("this node has used that key already; rotate to a new one")
	}
	old = keys.WalletAddress()
	if err := textfile.Write(f.path("keys", retiredPrefix+old.Hex()+".key"), secretText(crypto.FromECDSA(keys.Wallet))); err != nil {
		return old, err
	}
	return old, textfile.Write(f.path("keys", walletFile), secretText(crypto.FromECDSA(next)))
}
