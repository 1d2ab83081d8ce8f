package config

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"hanse/internal/textfile"
	"hanse/ledger/identity"
)

const (
	secretSize = 32
	walletFile = "wallet.key"
)

// Keys are a node's secrets. Each is a file of 64 hex digits in keys/, readable by its owner only.
type Keys struct {
	// Node is the libp2p identity, which signs listings and receipts.
	Node ed25519.PrivateKey
	// Agent is the operator's agent. The keys of published services are derived from it.
	Agent ed25519.PrivateKey
	// Wallet holds USDC.
	Wallet *ecdsa.PrivateKey
	// Retired are the wallets that it has replaced.
	Retired []*ecdsa.PrivateKey
	// Gas pays the built-in facilitator's fees, and holds nothing else.
	Gas *ecdsa.PrivateKey
	// Token opens the routes that spend or configure.
	Token string
}

// WalletAddress is where the node is paid.
func (k Keys) WalletAddress() common.Address { return crypto.PubkeyToAddress(k.Wallet.PublicKey) }

// GasAddress is where the built-in facilitator needs ether.
func (k Keys) GasAddress() common.Address { return crypto.PubkeyToAddress(k.Gas.PublicKey) }

// GuestToken opens, in a closed network, the routes that any other node serves to anyone.
func (k Keys) GuestToken() string {
	digest := sha256.Sum256([]byte("hanse/guest-token\x00" + k.Token))
	return hex.EncodeToString(digest[:20])
}

// Keys reads the node's keys. A folder that has never run a node gets the ones that it lacks.
func (f Folder) Keys() (k Keys, err error) {
	node, nodeErr := f.secret("node.key")
	agent, agentErr := f.secret("agent.key")
	wallet, walletErr := f.secret(walletFile)
	gas, gasErr := f.secret("gas.key")
	k.Token, err = f.token()
	if err = errors.Join(nodeErr, agentErr, walletErr, gasErr, err); err != nil {
		return Keys{}, err
	}
	k.Node, k.Agent = ed25519.NewKeyFromSeed(node), ed25519.NewKeyFromSeed(agent)
	k.Wallet, walletErr = crypto.ToECDSA(wallet)
	k.Gas, gasErr = crypto.ToECDSA(gas)
	if err = errors.Join(walletErr, gasErr); err == nil {
		k.Retired, err = f.retiredWallets(k.Wallet)
	}
	return k, err
}

func (f Folder) token() (string, error) {
	secret, err := f.secret(tokenFile)
	return hex.EncodeToString(secret), err
}

// tokenFile is the one secret that may be deleted to get a new one.
const tokenFile = "api.token"

func (f Folder) secret(name string) ([]byte, error) {
	path := f.path("keys", name)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(f.DataPath()); err == nil && name != tokenFile {
			return nil, fmt.Errorf("%s is missing although this node has run before; restore it from a backup, or start anew in another --dir", path)
		}
		fresh := make([]byte, secretSize)
		_, _ = rand.Read(fresh) // It never fails.
		if err := textfile.Create(path, secretText(fresh)); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	text, err := readPrivate(path)
	if err != nil {
		return nil, err
	}
	secret, err := parseSecret(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return secret, nil
}

// readPrivate reads a key's file, and closes it to other users if they could read it.
func readPrivate(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode().Perm()&0o077 != 0 {
		if err := os.Chmod(path, 0o600); err != nil {
			return nil, fmt.Errorf("others can read %s, and that cannot be changed: %w", path, err)
		}
	}
	return textfile.Read(path, 1024)
}

func secretText(secret []byte) []byte { return []byte(hex.EncodeToString(secret) + "\n") }

func parseSecret(text string) ([]byte, error) {
	secret, err := hex.DecodeString(strings.TrimPrefix(strings.TrimSpace(text), "0x"))
	if err != nil || len(secret) != secretSize {
		return nil, errors.New("a key is 64 hex digits, with or without 0x")
	}
	return secret, nil
}

// ImportWallet makes the key in text the node's wallet. A wallet that it replaces may hold money, so
// its key stays in the folder, at the returned path. The caller holds the folder's lock.
func (f Folder) ImportWallet(text string) (keptAt string, err error) {
	secret, err := parseSecret(text)
	if err != nil {
		return "", err
	}
	if _, err := crypto.ToECDSA(secret); err != nil {
		return "", err
	}
	if _, err := os.Stat(f.path("keys", walletFile)); err == nil {
		old, err := f.Keys()
		if err != nil {
			return "", err
		}
		keptAt = f.path("keys", "wallet-"+old.WalletAddress().Hex()+".key")
		if err := textfile.Write(keptAt, secretText(crypto.FromECDSA(old.Wallet))); err != nil {
			return "", err
		}
	}
	return keptAt, textfile.Write(f.path("keys", walletFile), secretText(secret))
}

// ReplaceNodeKey gives the node a new identity, and keeps the old key beside it. The caller holds the
// folder's lock.
func (f Folder) ReplaceNodeKey() (ed25519.PrivateKey, error) {
	old, err := f.Keys()
	if err != nil {
		return nil, err
	}
	if err := textfile.Write(f.path("keys", "node-"+identity.NodeOf(old.Node).String()+".key"), secretText(old.Node.Seed())); err != nil {
		return nil, err
	}
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	return key, textfile.Write(f.path("keys", "node.key"), secretText(key.Seed()))
}
