package devchain

import (
	"context"
	"fmt"

	"github.com/ethereum/go-ethereum/common/hexutil"

	"hanse/ledger/network"
)

// InstallOnAnvil makes a dev chain of an anvil that was started with --chain-id 84532.
// Add --block-time 1 --mixed-mining if authorizations must be seen to expire.
func InstallOnAnvil(ctx context.Context, rpcURL string) (network.Chain, error) {
	client, err := dial(ctx, rpcURL)
	if err != nil {
		return network.Chain{}, err
	}
	defer client.Close()
	contracts, err := Contracts()
	if err != nil {
		return network.Chain{}, err
	}
	anvil := client.Client()
	for address, code := range contracts {
		if err := anvil.CallContext(ctx, nil, "anvil_setCode", address, hexutil.Bytes(code)); err != nil {
			return network.Chain{}, fmt.Errorf("install the token; is this anvil? %w", err)
		}
	}
	if err := anvil.CallContext(ctx, nil, "anvil_setBalance", faucetAddress(), (*hexutil.Big)(faucetBalance)); err != nil {
		return network.Chain{}, fmt.Errorf("fill the faucet: %w", err)
	}
	// A read at a named block sees the code only once a block holds it.
	if err := anvil.CallContext(ctx, nil, "evm_mine"); err != nil {
		return network.Chain{}, fmt.Errorf("seal a block: %w", err)
	}
	return terms(rpcURL), nil
}
