package devchain

import (
	"crypto/ecdsa"
	_ "embed"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"strings"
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
	//go:embed contracts/Channels.hex
	channelsHex string
	//go:embed contracts/Collector.hex
	collectorHex string

	tokenAddress = common.HexToAddress("0x036CbD53842c5426634e7929541eC2318f3dCF7e")
	// MulticallAddress is where Multicall3 lives on public chains, and its tryAggregate here.
	MulticallAddress = common.HexToAddress("0xcA11bde05977b3631167028862bE2a173976CA11")
	// ChannelsAddress and CollectorAddress are where x402's channel contracts live, and stand-ins for them here.
	ChannelsAddress  = common.HexToAddress("0x4020074e9dF2ce1deE5A9C1b5c3f541D02a10003")
	CollectorAddress = common.HexToAddress("0x4020806089470a89826cB9fB1f4059150b550004")

	faucetBalance = ether(1e12)
)

// faucetKey is public, and guards nothing but play money. Deriving it at start-up would slow every command.
var faucetKey = sync.OnceValue(func() *ecdsa.PrivateKey {
	return crypto.ToECDSAUnsafe(crypto.Keccak256([]byte("hanse dev chain faucet")))
})

func faucetAddress() common.Address { return crypto.PubkeyToAddress(faucetKey().PublicKey) }

// BytecodeVariable names a folder whose Channels.hex and Collector.hex, each runtime bytecode for chain
// 84532, take the stand-ins' place. That is how the tests run against a build of the real contracts.
const BytecodeVariable = "DEVCHAIN_BYTECODE"

// Contracts returns the runtime bytecode of a dev chain's first block.
func Contracts() (map[common.Address][]byte, error) {
	code := map[common.Address][]byte{
		tokenAddress:     common.FromHex(tokenHex),
		MulticallAddress: common.FromHex(multicallHex),
		ChannelsAddress:  common.FromHex(channelsHex),
		CollectorAddress: common.FromHex(collectorHex),
	}
	folder := os.Getenv(BytecodeVariable)
	if folder == "" {
		return code, nil
	}
	for address, name := range map[common.Address]string{ChannelsAddress: "Channels.hex", CollectorAddress: "Collector.hex"} {
		text, err := os.ReadFile(filepath.Join(folder, name))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", BytecodeVariable, err)
		}
		code[address] = common.FromHex(strings.TrimSpace(string(text)))
	}
	return code, nil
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
