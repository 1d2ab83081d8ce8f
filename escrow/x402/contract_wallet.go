package x402

import (
	"bytes"
	"context"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/x402-foundation/x402/go/v2/mechanisms/evm"

	"hanse/escrow/ethrpc"
)

// walletCheckGas leaves room to deploy a wallet and to check a passkey's signature.
const walletCheckGas = 5_000_000

var (
	walletCheck = ethrpc.MustABI([]byte(`[{"type": "function", "name": "isValidSignature", "inputs": [{"type": "bytes32"}, {"type": "bytes"}]}]`))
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
	steps := []ethrpc.Step{{Target: wallet, CallData: question}}
	if evm.IsERC6492Signature(signature) {
		steps = append(steps, ethrpc.Step{Target: parsed.Factory, CallData: parsed.FactoryCalldata}, steps[0])
	}
	var reply hexutil.Bytes
	err = r.client.Do(ctx, ethrpc.NewCall(&reply, "eth_call", map[string]any{
		"to": ethrpc.MulticallAddress, "data": hexutil.Bytes(ethrpc.PackSteps(steps)), "gas": hexutil.Uint64(walletCheckGas),
	}, ethrpc.Latest))
	if ethrpc.Reverted(err) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	answers, err := ethrpc.UnpackSteps(reply, len(steps))
	if err != nil {
		return "", err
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
