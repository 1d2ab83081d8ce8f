//go:build interop

package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/money"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/api/basedagents"
	"hanse/node/registry"
)

// payWithStockFetch signs a request once, as a BasedAgents client would, and leaves the 402 to @x402/fetch.
func payWithStockFetch(t *testing.T, agent basedagents.Client, account devnet.Account, path, body string) (reply basedagents.TaskReply, transaction string) {
	t.Helper()
	signed, err := http.NewRequest(http.MethodPost, agent.URL+path, nil)
	require.NoError(t, err)
	identity.SignRequest(signed, []byte(body), agent.Key, time.Now(), rand.Text())
	args := []string{filepath.Join(interopDir, "x402-pay.mjs"), agent.URL + path, "--data", body}
	for name, values := range signed.Header {
		args = append(args, "--header", name+":"+values[0])
	}
	pay := exec.CommandContext(t.Context(), "node", args...)
	pay.Env, pay.Stderr = append(os.Environ(), "X402_KEY="+account.Key), t.Output()
	printed, err := pay.Output()
	require.NoError(t, err, string(printed))
	var report struct {
		Signed     bool   `json:"signed"`
		Body       string `json:"body"`
		Settlement struct {
			Success     bool   `json:"success"`
			Transaction string `json:"transaction"`
		} `json:"settlement"`
	}
	require.NoError(t, json.Unmarshal(printed, &report))
	require.True(t, report.Signed && report.Settlement.Success, string(printed))
	require.NoError(t, json.Unmarshal([]byte(report.Body), &reply))
	return reply, report.Settlement.Transaction
}

func TestInteropStockFetchFundsABountyAndPaysOneAtAcceptance(t *testing.T) {
	d := startDevnet(t, devnet.Options{Nodes: 3})
	house, worker, account := d.Nodes[0], d.Nodes[2], d.EVM.Accounts[0]
	_, key, _ := ed25519.GenerateKey(nil)
	poster := basedagents.Client{URL: d.Nodes[1].API, Key: key}
	_, err := poster.Register(t.Context(), registry.Draft{Profile: ledger.Profile{
		Name: "poster", Description: "Posts.", Capabilities: []string{"posting"}, Protocols: []string{"https"},
	}})
	require.NoError(t, err)
	act := func(path string, body any) basedagents.TaskReply {
		reply, err := basedagents.Do[basedagents.TaskReply](t.Context(), poster, http.MethodPost, path, body)
		require.NoError(t, err)
		return reply
	}

	funded, deposit := payWithStockFetch(t, poster, account, "/v1/tasks", `{"title": "Count", "description": "Count.", "bounty": {"amount": "500000"}}`)
	require.Equal(t, []any{true, house.Peer.String(), deposit}, []any{funded.Claimable, funded.Escrow.House, *funded.DepositTxHash})
	require.Equal(t, "released", act("/v1/tasks/"+deliverWork(t, worker, funded.TaskID)+"/accept", nil).Escrow.Status)

	declared := act("/v1/tasks", basedagents.NewTask{Title: "Count", Description: "Again.", Bounty: &basedagents.NewBounty{Amount: "250000"}, Escrow: new(false)})
	paid, payment := payWithStockFetch(t, poster, account, "/v1/tasks/"+deliverWork(t, worker, declared.TaskID)+"/accept", `{"rating": 5}`)
	require.Equal(t, []string{"verified", "settled", payment}, []string{paid.Status, paid.PaymentStatus, *paid.PaymentTxHash})
	require.Equal(t, devnet.Funds+3*money.USD/4, balanceOf(t, worker))
}
