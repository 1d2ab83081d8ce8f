package nodetest

import (
	"crypto/ecdsa"
	"crypto/rand"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/stretchr/testify/require"
	"github.com/x402-foundation/x402/go/v2/types"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/dev/devchain"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/network"
)

// Payer is a stranger with a wallet, who can also read the chain and submit transfers.
type Payer struct {
	*x402.Rail
	Key     *ecdsa.PrivateKey
	Address common.Address

	t     testing.TB
	terms network.Chain
}

// NewPayer makes a wallet that holds funds and gas.
func NewPayer(t testing.TB, terms network.Chain, funds money.Amount) *Payer {
	t.Helper()
	key, err := crypto.GenerateKey()
	require.NoError(t, err)
	p := &Payer{Key: key, Address: crypto.PubkeyToAddress(key.PublicKey), t: t, terms: terms}
	require.NoError(t, devchain.Fund(t.Context(), terms, devchain.Grant{Address: p.Address, USDC: funds, Gas: true}))
	db, err := store.OpenMemory()
	require.NoError(t, err)
	p.Rail, err = x402.New(x402.Config{Chain: terms, GasKey: key, Store: db, Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() {
		p.Close()
		require.NoError(t, db.Close())
	})
	return p
}

// Envelope is a request with the default input.
const Envelope = `{"input":` + Input + `}`

// Ask fetches a 402.
func (p *Payer) Ask(url string) escrow.Offer {
	p.t.Helper()
	response := Fetch(http.MethodPost, url, Envelope)
	require.Equal(p.t, http.StatusPaymentRequired, response.Status, response.Body)
	offer, err := x402.ReadChallenge(response.Header.Get(escrow.ChallengeHeader), p.terms)
	require.NoError(p.t, err)
	return offer
}

// Authorize signs for an offer, under a new nonce.
func (p *Payer) Authorize(offer escrow.Offer) escrow.Transfer {
	p.t.Helper()
	transfer, err := p.Sign(p.Key, offer.PayTo, offer.Amount, crypto.Keccak256Hash([]byte(rand.Text())), time.Now().Add(offer.Lifetime))
	require.NoError(p.t, err)
	return transfer
}

// Pay sends a request with a payment.
func (p *Payer) Pay(url, body string, offer escrow.Offer, transfer escrow.Transfer) Response {
	return Fetch(http.MethodPost, url, body, escrow.PaymentHeader, x402.PaymentHeader(p.terms, offer, transfer))
}

// Holds reads any wallet's balance.
func (p *Payer) Holds(wallet common.Address) money.Amount {
	p.t.Helper()
	balance, err := p.Balance(p.t.Context(), wallet)
	require.NoError(p.t, err)
	return balance
}

// Sent counts an account's transactions, waiting ones included.
func (p *Payer) Sent(account common.Address) uint64 {
	p.t.Helper()
	client, err := ethclient.Dial(p.terms.RPC)
	require.NoError(p.t, err)
	defer client.Close()
	count, err := client.PendingNonceAt(p.t.Context(), account)
	require.NoError(p.t, err)
	return count
}

// Challenge is a 402's header and body, with one offer in the exact scheme.
func Challenge(chain network.Chain, o escrow.Offer, resourceURL, description, reason string) (header string, body []byte) {
	resource := types.ResourceInfo{URL: resourceURL, Description: description, MimeType: "application/json"}
	return escrow.Challenge([]escrow.Requirements{x402.Requirements(chain, o)}, resource, nil, reason)
}
