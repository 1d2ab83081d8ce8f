package x402

import (
	"bytes"
	"context"
	"errors"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/x402-foundation/x402/go/v2/mechanisms/evm"
)

// walletCheckGas leaves room to deploy a wallet and to check a passkey's signature.
const walletCheckGas = 5_000_000

var (
	walletCheck = mustABI([]byte(`[{"type": "function", "name": "isValidSignature", "inputs": [{"type": "bytes32"}, {"type": "bytes"}]}]`))
	// walletAgrees is the whole of a wallet's yes. A mere prefix would let a contract that echoes its input agree.
	walletAgrees = common.RightPadBytes(walletCheck.Methods["isValidSignature"].ID, common.HashLength)
)

// ContractSigner asks a contract wallet whether it signed digest. It returns "erc1271" for yes, "erc6492"
// for a yes that took deploying the wallet first, and nothing for no. It only simulates.
func (r *Rail) ContractSigner(ctx context.Context, wallet common.Address, digest common.Hash, signature []byte) (string, error) {
	parsed, err := evm.ParseERC6492Signature(signature)
	if err != nil {
		return "", nil //nolint:nilerr // A broken wrapper is a bad signature.
	}
	question, err := walletCheck.Pack("isValidSignature", digest, parsed.InnerSignature)
	if err != nil {
		return "", err
	}
	steps := []contractCall{{wallet, question}}
	if evm.IsERC6492Signature(signature) {
		steps = append(steps, contractCall{parsed.Factory, parsed.FactoryCalldata}, contractCall{wallet, question})
	}
	data, err := multicall.Pack("tryAggregate", false, steps)
	if err != nil {
		return "", err
	}
	var reply hexutil.Bytes
	err = r.client.do(ctx, newCall(&reply, "eth_call", map[string]any{
		"to": multicallAddress, "data": hexutil.Bytes(data), "gas": hexutil.Uint64(walletCheckGas),
	}, latest))
	if reverted(err) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	var answers []struct {
		Success    bool
		ReturnData []byte
	}
	if multicall.UnpackIntoInterface(&answers, "tryAggregate", reply) != nil || len(answers) != len(steps) {
		return "", errors.New("the chain has no Multicall3 at " + evm.MULTICALL3Address)
	}
	agrees := func(i int) bool { return answers[i].Success && bytes.Equal(answers[i].ReturnData, walletAgrees) }
	switch {
	case agrees(0):
		return "erc1271", nil
	case agrees(len(steps) - 1):
		return "erc6492", nil
	}
	return "", nil
}
