package wallet

import (
	"crypto/ecdsa"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
	"hanse/ledger/network"
)

// signer is a token that can only sign, which touches no network.
type signer struct {
	escrow.Token
	rail *x402.Rail
}

func (s signer) Sign(key *ecdsa.PrivateKey, to common.Address, amount money.Amount, nonce common.Hash, until time.Time) (escrow.Transfer, error) {
	return s.rail.Sign(key, to, amount, nonce, until)
}

// With another address a house would lose its deposits, and with another nonce it could pay one out twice.
func TestAVaultKeepsItsAddressAndItsNonces(t *testing.T) {
	chain := network.Chain{Network: "eip155:8453", RPC: "http://127.0.0.1:0", Token: common.Address{1}, TokenName: "USD Coin", TokenVersion: "2"}
	rail, err := x402.New(x402.Config{Chain: chain})
	require.NoError(t, err)
	defer rail.Close()
	token, until := signer{rail: rail}, time.Now()
	vault := NewVault(ledgertest.Key("operator"), ledgertest.Rules.Network, identity.NodeOf(ledgertest.Key("node")))
	require.Equal(t, "0x05Db5265B8aaBc0BD702C9B1aca593c12f1fF383", vault.Address.Hex())

	deposit := escrow.Transfer{Chain: chain.Network, Token: chain.Token, From: common.Address{2}, To: vault.Address, Amount: money.USD, Nonce: common.Hash{3}}
	for _, to := range []common.Address{deposit.From, {4}} {
		exit, err := vault.SignExit(token, deposit, to, until)
		require.NoError(t, err)
		require.Equal(t, "0xdaeba237dd896b0a8e06267f4eab8fad46c23e881261ca51fa6c33e0a983ca7b", exit.Nonce.Hex())
		require.Equal(t, []any{vault.Address, to, deposit.Amount}, []any{exit.From, exit.To, exit.Amount})
	}

	own := &Wallet{addresses: []common.Address{{5}}}
	first, err := vault.SignSurplus(token, own, money.USD, until)
	require.NoError(t, err)
	second, err := vault.SignSurplus(token, own, money.USD, until)
	require.NoError(t, err)
	require.Equal(t, own.Address(), first.To)
	require.NotEqual(t, first.Nonce, second.Nonce)
}
