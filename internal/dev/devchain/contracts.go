package devchain

import (
	"crypto/ecdsa"
	_ "embed"
	"math/big"
	"sync"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/params"

	"hanse/ledger/network"
)

// The chain poses as Base Sepolia, because stock x402 clients pay only in tokens that they know.
const (
	chainID      = 84532
	tokenVersion = "hanse-dev"
)

var (
	//go:embed contracts/Token.hex
	tokenHex string
	//go:embed contracts/Multicall.hex
	multicallHex string

	tokenAddress = common.HexToAddress("0x036CbD53842c5426634e7929541eC2318f3dCF7e")
	// MulticallAddress is where Multicall3 lives on public chains, and its tryAggregate here.
	MulticallAddress = common.HexToAddress("0xcA11bde05977b3631167028862bE2a173976CA11")

	faucetBalance = ether(1e12)
)

// faucetKey is public, and guards nothing but play money. Deriving it at start-up would slow every command.
var faucetKey = sync.OnceValue(func() *ecdsa.PrivateKey {
	return crypto.ToECDSAUnsafe(crypto.Keccak256([]byte("hanse dev chain faucet")))
})

func faucetAddress() common.Address { return crypto.PubkeyToAddress(faucetKey().PublicKey) }

func contracts() map[common.Address][]byte {
	return map[common.Address][]byte{
		tokenAddress:     common.FromHex(tokenHex),
		MulticallAddress: common.FromHex(multicallHex),
	}
}

func terms(rpcURL string) network.Chain {
	return network.Chain{
		Network: "eip155:84532", Token: tokenAddress, TokenName: "USDC", TokenVersion: tokenVersion,
		RPC: rpcURL, Confirmations: 1,
	}
}

func ether(count int64) *big.Int {
	return new(big.Int).Mul(big.NewInt(count), big.NewInt(params.Ether))
}
