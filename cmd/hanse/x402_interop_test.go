//go:build interop

package main

import (
	"encoding/json/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devchain/anviltest"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/ledger/network"
	"hanse/node/call"
	"hanse/node/config"
)

var interopDir = filepath.Join("..", "..", "interop")

func TestInteropStockFetchPaysOneNodeForAnAgentOnAnother(t *testing.T) {
	for name, chain := range map[string]func(*testing.T) *network.Chain{
		"embedded": func(*testing.T) *network.Chain { return nil },
		"anvil":    func(t *testing.T) *network.Chain { return new(anviltest.Start(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			d := startDevnet(t, devnet.Options{Nodes: 2, Terms: chain(t), Configure: func(_ int, c *config.Config) {
				// anvil's gas is far dearer than Base's, and a price that gas would eat is sold only by channel.
				c.Payments.EtherPrice.Amount = money.USD
			}})
			service, account := nodetest.Serve(t, nodetest.Echo), d.EVM.Accounts[0]
			agent := publishOffer(t, d.Nodes[1], nodetest.Offer{Price: "0.40"}, "--to", service.URL)

			pay := exec.CommandContext(t.Context(), "node", filepath.Join(interopDir, "x402-pay.mjs"),
				d.Nodes[0].API+"/v1/network/agents/"+agent+"/execute", "--data", nodetest.Envelope)
			pay.Env, pay.Stderr = append(os.Environ(), "X402_KEY="+account.Key), t.Output()
			printed, err := pay.Output()
			require.NoError(t, err, string(printed))
			var report struct {
				Body       string         `json:"body"`
				Settlement map[string]any `json:"settlement"`
			}
			require.NoError(t, json.Unmarshal(printed, &report))
			var answer struct {
				Result  map[string]string `json:"result"`
				Receipt call.Receipt      `json:"receipt"`
			}
			require.NoError(t, json.Unmarshal([]byte(report.Body), &answer))
			require.Equal(t, "hello", answer.Result["text"])
			require.Equal(t, true, report.Settlement["success"])
			require.Equal(t, *answer.Receipt.Transaction, report.Settlement["transaction"])
			require.Equal(t, common.HexToAddress(account.Address).Hex(), answer.Receipt.Payer)
			_, err = transferBlock(t.Context(), d.EVM.RPC, answer.Receipt)
			require.NoError(t, err)
			require.Equal(t, devnet.Funds+400_000, balanceOf(t, d.Nodes[1]))
			require.EqualValues(t, 1, service.Runs.Load())
		})
	}
}
