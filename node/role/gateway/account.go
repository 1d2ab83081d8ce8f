package gateway

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
)

const (
	accountPrefix = "hosted/account/"
	secretPrefix  = "dexlnet_"
	signInTime    = 10 * time.Minute
	// Each sign-in adds a secret, so that joining twice does not lock the first program out.
	mostSecrets  = 16
	longestLabel = 200
	// An account that has never had an active agent is forgotten this long after its last sign-in.
	idleAccount = 30 * 24 * time.Hour
)

// Account is a wallet that has signed in.
type Account struct {
	Address common.Address `json:"address"`
	Label   string         `json:"label"`
	Created time.Time      `json:"created"`
	// Secrets are hashes, oldest first.
	Secrets []identity.Hash `json:"secrets"`
	Kept    bool            `json:"kept"`
}

// SignIn is a message for a wallet to sign.
type SignIn struct {
	Nonce, Message string
	Expires        time.Time

	wallet common.Address
}

func parseWallet(text string) (common.Address, error) {
	wallet, err := identity.ParseAddress(text)
	if err != nil {
		return wallet, fault.New("bad_address", "%v", err)
	}
	return wallet, nil
}

// Challenge starts a sign-in.
func (g *Gateway) Challenge(client, address string) (SignIn, error) {
	wallet, err := parseWallet(address)
	if err == nil {
		err = g.admit(client, "sign-ins")
	}
	if err != nil {
		return SignIn{}, err
	}
	var nonce [16]byte
	rand.Read(nonce[:])
	s := SignIn{Nonce: hex.EncodeToString(nonce[:]), Expires: time.Now().Add(signInTime), wallet: wallet}
	s.Message = fmt.Sprintf("hanse gateway sign-in\n\nSigning this proves that you hold this wallet.\nIt does not authorise any payment or transfer.\n\n"+
		"Address: %s\nGateway: %s\nNetwork: %s\nNonce: %s\nExpires: %s", wallet.Hex(), g.cfg.Ledger.Self(), g.network, s.Nonce, identity.Stamp(s.Expires))
	g.signIns.Put(s.Nonce, s)
	return s, nil
}

// Verify ends a sign-in, and returns a secret that is stored only as its hash.
func (g *Gateway) Verify(address, nonce string, signature []byte, label string) (Account, string, error) {
	wallet, err := parseWallet(address)
	s, open := g.signIns.Peek(nonce)
	switch {
	case err != nil:
	case utf8.RuneCountInString(label) > longestLabel:
		err = fault.New("bad_request", "a label is at most %d characters", longestLabel)
	case !open || s.wallet != wallet:
		err = errChallenge("identity")
	case !identity.SignedText(wallet, s.Message, signature):
		err = fault.New("bad_signature", "that is not this wallet's personal_sign of the challenge's message; a contract wallet cannot sign in")
	default:
		if _, first := g.signIns.Take(nonce); !first {
			err = errChallenge("identity")
		}
	}
	if err != nil {
		return Account{}, "", err
	}
	secret := newSecret(wallet)
	account, err := g.changeAccount(wallet, func(a *Account) error {
		a.Secrets = append(a.Secrets[max(len(a.Secrets)-mostSecrets+1, 0):], hashOf(secret))
		if label != "" {
			a.Label = label
		}
		return nil
	})
	return account, secret, err
}

// Rotate ends all of an account's secrets, given one, and returns a new one.
func (g *Gateway) Rotate(client, old string) (Account, string, error) {
	account, err := g.Authenticate(old)
	if err == nil {
		err = g.cfg.Pace(client, "rotations")
	}
	if err != nil {
		return Account{}, "", err
	}
	secret := newSecret(account.Address)
	account, err = g.changeAccount(account.Address, func(a *Account) error {
		if !slices.Contains(a.Secrets, hashOf(old)) {
			return errUnauthorized
		}
		a.Secrets = []identity.Hash{hashOf(secret)}
		return nil
	})
	return account, secret, err
}

var errUnauthorized = fault.New("unauthorized",
	`this route needs "Authorization: Bearer" and a secret that this gateway gave at /v1/network/identity/verify`)

// Authenticate returns the account that has a secret.
func (g *Gateway) Authenticate(secret string) (Account, error) {
	rest, _ := strings.CutPrefix(secret, secretPrefix)
	wallet := common.HexToAddress(rest[:min(len(rest), 2*common.AddressLength)])
	account, err := store.Load[Account](g.cfg.Store, accountPrefix+wallet.Hex())
	if errors.Is(err, store.ErrNotFound) || err == nil && !slices.Contains(account.Secrets, hashOf(secret)) {
		return Account{}, errUnauthorized
	}
	return account, err
}

// EndSecrets has every wallet sign in again, for a store that may not know which secrets were rotated out.
func EndSecrets(db *store.Store) error {
	accounts, err := store.LoadAll[Account](db, accountPrefix)
	if err != nil {
		return err
	}
	const perUpdate = 500
	return work.InBatches(db.Update, perUpdate, accounts, func(tx *store.Tx, a Account) error {
		a.Secrets = nil
		return a.save(tx)
	})
}

func (a Account) save(tx *store.Tx) error {
	if a.Kept {
		return tx.Save(accountPrefix+a.Address.Hex(), a)
	}
	return tx.SaveFor(accountPrefix+a.Address.Hex(), a, idleAccount)
}

// newSecret starts with the wallet, by which its account is found.
func newSecret(wallet common.Address) string {
	return fmt.Sprintf("%s%x%s", secretPrefix, wallet[:], strings.ToLower(rand.Text()))
}

func hashOf(secret string) identity.Hash { return sha256.Sum256([]byte(secret)) }

func (g *Gateway) changeAccount(wallet common.Address, change func(*Account) error) (a Account, err error) {
	key := accountPrefix + wallet.Hex()
	err = g.cfg.Store.Update(func(tx *store.Tx) error {
		if a, err = store.Load[Account](tx, key); errors.Is(err, store.ErrNotFound) {
			a, err = Account{Address: wallet, Created: time.Now().UTC()}, g.allow(g.accounts, "wallets")
		}
		if err == nil {
			err = change(&a)
		}
		if err != nil {
			return err
		}
		return a.save(tx)
	})
	return a, err
}
