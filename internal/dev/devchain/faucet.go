package devchain

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/params"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/network"
)

const (
	grantsPerTransaction = 100
	gasPerGrant          = 100_000
	fundingLimit         = time.Minute
	fundingPoll          = 10 * time.Millisecond
)

// ErrNotDev means that a chain's money may be real.
var ErrNotDev = errors.New("this is not a dev chain, so it has no faucet")

// Grant is what one account gets.
type Grant struct {
	Address common.Address
	USDC    money.Amount
	// Gas adds 100 ether.
	Gas bool
}

// Fund hands out play money on a dev chain and waits for its block. Any number of processes may
// call it at once. It sends nothing to any other chain.
func Fund(ctx context.Context, chain network.Chain, grants ...Grant) error {
	if dev := terms(""); chain.Network != dev.Network || chain.Token != dev.Token || chain.TokenVersion != dev.TokenVersion {
		return ErrNotDev
	}
	ctx, cancel := context.WithTimeout(ctx, fundingLimit)
	defer cancel()
	client, err := dial(ctx, chain.RPC)
	if err != nil {
		return err
	}
	defer client.Close()
	code, err := client.CodeAt(ctx, tokenAddress, nil)
	if err != nil {
		return fmt.Errorf("read the dev token: %w", err)
	}
	if !bytes.Equal(code, common.FromHex(tokenHex)) {
		return ErrNotDev
	}
	for some := range slices.Chunk(grants, grantsPerTransaction) {
		var id common.Hash
		rand.Read(id[:])
		for done := false; !done; {
			if done, err = tryGrant(ctx, client, id, some); err != nil {
				return fmt.Errorf("fund accounts on the dev chain: %w", err)
			}
		}
	}
	return nil
}

func dial(ctx context.Context, rpcURL string) (*ethclient.Client, error) {
	client, err := ethclient.DialContext(ctx, rpcURL)
	if err != nil {
		return nil, fmt.Errorf("reach the dev chain: %w", fault.WithoutURL(err))
	}
	id, err := client.ChainID(ctx)
	if err != nil {
		client.Close()
		return nil, fmt.Errorf("the dev chain does not answer; is it running? %w", fault.WithoutURL(err))
	}
	if id.Uint64() != chainID {
		client.Close()
		return nil, fmt.Errorf("%w: its id is %d, not %d", ErrNotDev, id, chainID)
	}
	return client, nil
}

// tryGrant reports false if another caller's transaction seems to have taken the faucet's nonce.
func tryGrant(ctx context.Context, client *ethclient.Client, id common.Hash, grants []Grant) (bool, error) {
	nonce, err := client.PendingNonceAt(ctx, faucetAddress())
	if err != nil {
		return false, err
	}
	tx, err := grantTransaction(nonce, id, grants)
	if err != nil {
		return false, err
	}
	if err := client.SendTransaction(ctx, tx); err != nil {
		if text := err.Error(); strings.Contains(text, "nonce too low") || strings.Contains(text, "underpriced") {
			time.Sleep(fundingPoll)
			return false, nil
		}
		return false, err
	}
	for ; ; time.Sleep(fundingPoll) {
		mined, err := client.NonceAt(ctx, faucetAddress(), nil)
		if err != nil {
			return false, err
		}
		if mined <= nonce {
			continue
		}
		receipt, err := client.TransactionReceipt(ctx, tx.Hash())
		switch {
		case errors.Is(err, ethereum.NotFound):
			return false, nil
		case err != nil: // geth is still indexing; a lasting failure ends the next read of the nonce.
		case receipt.Status != types.ReceiptStatusSuccessful:
			return false, errors.New("an account refused the gas")
		default:
			return true, nil
		}
	}
}

// grantTransaction calls the token's grant. The fee is fixed, so that no caller outbids another.
func grantTransaction(nonce uint64, id common.Hash, grants []Grant) (*types.Transaction, error) {
	words, total := []*big.Int{id.Big(), big.NewInt(2 * common.HashLength), big.NewInt(int64(len(grants)))}, new(big.Int)
	for _, grant := range grants {
		gas := new(big.Int)
		if grant.Gas {
			gas = ether(100)
		}
		total.Add(total, gas)
		words = append(words, grant.Address.Big(), grant.USDC.Big(), gas)
	}
	data := crypto.Keccak256([]byte("grant(bytes32,(address,uint256,uint256)[])"))[:4]
	for _, word := range words {
		data = append(data, common.BigToHash(word).Bytes()...)
	}
	return types.SignNewTx(faucetKey(), types.LatestSignerForChainID(big.NewInt(chainID)), &types.DynamicFeeTx{
		Nonce: nonce, To: &tokenAddress, Value: total, Data: data, Gas: gasPerGrant * uint64(len(grants)+1),
		GasTipCap: big.NewInt(params.GWei / 1000), GasFeeCap: big.NewInt(50 * params.GWei),
	})
}
