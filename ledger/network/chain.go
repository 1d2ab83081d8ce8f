package network

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/ethereum/go-ethereum/common"
)

// Chain says where a network's payments are made: one six-decimal EIP-3009 token on one EVM chain.
type Chain struct {
	// Network is a CAIP-2 name such as "eip155:8453".
	Network string         `json:"network"`
	Token   common.Address `json:"token"`
	// TokenName and TokenVersion are the token's EIP-712 domain.
	TokenName    string `json:"token_name"`
	TokenVersion string `json:"token_version"`
	RPC          string `json:"rpc"`
	// Confirmations is the depth at which a payment counts; 1 means that its own block is enough.
	Confirmations uint64 `json:"confirmations"`
	// Facilitator is the URL of a remote facilitator. Without one, each node pays its own gas.
	Facilitator string `json:"facilitator,omitempty"`
}

// Preset returns USDC on "base" or "base-sepolia".
func Preset(name string) (Chain, error) {
	switch name {
	case "base":
		return Chain{
			Network: "eip155:8453", Token: common.HexToAddress("0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"),
			TokenName: "USD Coin", TokenVersion: "2", RPC: "https://mainnet.base.org", Confirmations: 2,
		}, nil
	case "base-sepolia":
		return Chain{
			Network: "eip155:84532", Token: common.HexToAddress("0x036CbD53842c5426634e7929541eC2318f3dCF7e"),
			TokenName: "USDC", TokenVersion: "2", RPC: "https://sepolia.base.org", Confirmations: 1,
		}, nil
	}
	return Chain{}, fmt.Errorf("%q is not a known chain: choose base or base-sepolia", name)
}

// ID returns the EVM chain id.
func (c Chain) ID() (uint64, error) {
	digits, ok := strings.CutPrefix(c.Network, "eip155:")
	id, err := strconv.ParseUint(digits, 10, 64)
	if !ok || err != nil {
		return 0, fmt.Errorf("%q is not an EVM chain name such as eip155:8453", c.Network)
	}
	return id, nil
}
