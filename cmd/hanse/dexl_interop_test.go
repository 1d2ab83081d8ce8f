//go:build interop

package main

import (
	"encoding/json/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/call"
	"hanse/node/config"
)

func TestInteropADexLScriptJoinsAtOneNodeAndIsPaidAtAnother(t *testing.T) {
	d := startDevnet(t, devnet.Options{Nodes: 2, Configure: func(index int, settings *config.Config) {
		if index == 1 {
			settings.Hosting.Fees = []config.FeeRule{{Scope: "global", Percent: config.Percentage{Percent: 10_000_000}}}
		}
	}})
	folder := config.Folder(d.Nodes[0].Dir)
	shared, err := folder.Network()
	require.NoError(t, err)
	chain := nodetest.NewPayer(t, *shared.Payment, 0)

	for gateway, fee := range []money.Amount{0, 200} {
		seller, err := crypto.GenerateKey()
		require.NoError(t, err)
		script := exec.CommandContext(t.Context(), "node", filepath.Join(interopDir, "dexl-join.mjs"), d.Nodes[gateway].API, d.Nodes[1-gateway].API)
		script.Env = append(os.Environ(), "SELLER_KEY="+hexutil.Encode(crypto.FromECDSA(seller)), "BUYER_KEY="+d.EVM.Accounts[0].Key)
		script.Stderr = t.Output()
		printed, err := script.Output()
		require.NoError(t, err)
		var receipt call.Receipt
		require.NoError(t, json.Unmarshal(printed, &receipt))
		require.Equal(t, []money.Amount{2000 + fee, fee}, []money.Amount{receipt.Amount, receipt.Fee})
		_, err = transferBlock(t.Context(), d.EVM.RPC, receipt)
		require.NoError(t, err)
		nodetest.Await(t, "the seller's money", func() bool { return chain.Holds(crypto.PubkeyToAddress(seller.PublicKey)) == 2000 })
		require.Equal(t, devnet.Funds+fee, balanceOf(t, d.Nodes[gateway]))
		mustJSON[any](t, d.Nodes[gateway].Dir, "unpublish", receipt.Payee.String())
	}
}
