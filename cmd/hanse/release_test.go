package main

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/escrow/toploc/toploctest"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/ledger/network"
	"hanse/node/config"
)

// releasedTransfers is every transfer that the released program makes from the sample, with its nonce.
// A node that derives another nonce would pay twice, so a difference means that the change is wrong.
var releasedTransfers = []string{
	"buyer > seller 0.40 USDC 0xcd531b60319d8ad68977a32b16af510e8679523f2345239a1ea7a4ee00000000",
	"buyer > stranger 0.09 USDC 0x530e792c2d877906d16a2be3a18e7db76fae971523f75cc68e6581a8624865fa",
	"buyer > vault 0.77 USDC 0xa16f054f05bb5b3b4c68ac4850fbb19c64fbe38a9d86caabaa6bed6700000000",
	"seller > buyer 0.01 USDC 0x71813cf9de4d831dd6df2bc0ef3e329e789ab9bafe923cd15bf5650d293e4583",
	"seller > guest 0.36 USDC 0x2648e39846a60b8025f28602808c3db104c6390ece38503d9707469e6dfd5cb6",
	"seller > guest 0.36 USDC 0x6f7cdfb9f6eb137e7a4b1ce0c3e863d4edd3b1c4be9ca049d1d0471ca2aab0ed",
	"vault > buyer 0.01 USDC 0x59e8cd99b727d8c13c641e668b081a7cb0939b30988d1e6150b96837bb749c36",
	"vault > buyer 0.53 USDC 0x63242cd1a4ceeb80e556727b32b5f66778091cd60d775eaa1b401e2ca6c9ca78",
	"vault > former 0.51 USDC 0xc7bad8f5030238555cf7f8587b868ef42311786d2b904d4ba2f47d1af332094e",
	"vault > former 0.53 USDC 0xd5b934798323a81a7d96dd6872683ac5e36b2e9d1deebc792763623ab0b533f1",
	"vault > worker 0.52 USDC 0x215d5053e9097696fb710b90b603d084c197da2b6d597ac98d39890a3f24aade",
}

func TestTheReleasedStoreFinishesItsPayments(t *testing.T) {
	t.Parallel()
	for _, n := range finishSample(t, program(t)) {
		t.Logf("%+v", checkStatement(t, n).ByKind)
	}
}

func finishSample(t *testing.T, program string) []*devnet.Node {
	dir := t.TempDir()
	history := unpackSample(t, dir)
	chain, ledger := history.replayChain(t), history.replayXahau(t)
	sampled := len(transfersOn(t, chain.Terms(), history.Names))

	model := tinyModelSetting(t)
	var nodes []*devnet.Node
	var earlier []string
	var deskAPI string
	for i := range sampleNodes {
		ports, err := config.OnFreePorts("127.0.0.1")
		require.NoError(t, err)
		desk, err := config.OnFreePorts("127.0.0.1")
		require.NoError(t, err)
		if i == sampleHouse {
			deskAPI = "http://" + desk.API.Listen
		}
		n := &devnet.Node{Dir: filepath.Join(dir, fmt.Sprint("node", i)), Program: program, Env: []string{
			"HANSE_API_LISTEN=" + ports.API.Listen, "HANSE_P2P_LISTEN=" + strings.Join(ports.P2P.Listen, ","), "HANSE_P2P_BOOTSTRAP=" + strings.Join(earlier, ","),
			"HANSE_PAYMENTS_RPC=" + chain.Terms().RPC, "HANSE_XAHAU_URL=" + ledger.URL,
			"HANSE_DESK_LISTEN=" + desk.API.Listen, "HANSE_XAHAU_DESK_API=" + deskAPI, model,
		}}
		startUntilCleanup(t, n)
		earlier = append(earlier, ports.P2P.Listen[0]+"/p2p/"+command(t, n, "status").text("peer_id"))
		nodes = append(nodes, n)
	}
	house, seller, buyer := nodes[sampleHouse], nodes[sampleSeller], nodes[sampleBuyer]
	for _, n := range nodes {
		require.NoError(t, n.AwaitPeers(t.Context(), sampleNodes-1))
	}
	awaitQuiet := func() {
		for _, n := range nodes {
			nodetest.Await(t, "the payments of "+filepath.Base(n.Dir), func() bool { return isQuiet(t, n) })
		}
	}
	awaitQuiet()

	for _, item := range command(t, house, "task", "list", "--status", "all").list("tasks") {
		if task := item.(map[string]any); task["status"] == "open" {
			command(t, buyer, "task", "cancel", task["task_id"].(string))
		}
	}

	// New payments under fixed ids show how each kind of nonce is derived.
	nodetest.Await(t, "the hosted service", func() bool { return len(command(t, buyer, "find", "data.hosted").list("agents")) > 0 })
	require.Equal(t, "completed", command(t, buyer, "call", "data.hosted", "--input", nodetest.Input, "--id", "golden").text("status"))
	command(t, buyer, "wallet", "send", sampleStranger.Hex(), "0.09", "--id", "golden")
	nodetest.Await(t, "the house to pass its audit", func() bool {
		return tryCommand(t, buyer, "house", "audit", command(t, house, "status").text("peer_id")).ok
	})
	command(t, buyer, "task", "post", "Golden", "--description", "A deposit under a fixed id.", "--bounty", "0.77", "--id", "golden-task")

	var made []string
	defer func() { assert.Equal(t, releasedTransfers, made) }()
	nodetest.Await(t, "every transfer", func() bool {
		made = slices.Sorted(slices.Values(transfersOn(t, chain.Terms(), history.Names)[sampled:]))
		return len(made) >= len(releasedTransfers)
	})
	awaitQuiet()
	nodetest.Await(t, "the desk's job to be returned", func() bool {
		return strings.Contains(tryCommand(t, buyer, "desk", "jobs").raw, `"returned"`)
	})
	require.Equal(t, "0", command(t, buyer, "budget").text("reserved_atomic"))
	require.Contains(t, command(t, seller, "earnings").raw, `"`+(money.USD/100).Atomic()+`"`, "the sale that had ended")
	for _, id := range []string{"ended", "refund", "share", "running", "unsent", "job"} {
		require.Contains(t, command(t, buyer, "calls").raw, `"`+id+`"`)
	}
	made = slices.Sorted(slices.Values(transfersOn(t, chain.Terms(), history.Names)[sampled:]))
	return nodes
}

var sampleStranger = common.HexToAddress("0x00000000000000000000000000000000000a11cE")

// tinyModelSetting keeps a desk from downloading a model.
func tinyModelSetting(t *testing.T) string {
	return "HANSE_XAHAU_MODELS=" + toploctest.Ref.String() + "=" + toploctest.New(1).Folder(t)
}

func isQuiet(t *testing.T, n *devnet.Node) bool {
	status := command(t, n, "status")
	return len(status.list("unsettled"))+len(status.list("unrefunded")) == 0
}

// transfersOn lists the chain's authorized transfers in order, as "FROM > TO AMOUNT NONCE".
func transfersOn(t *testing.T, chain network.Chain, names map[string]string) (transfers []string) {
	client, err := ethclient.Dial(chain.RPC)
	require.NoError(t, err)
	defer client.Close()
	logs, err := client.FilterLogs(t.Context(), ethereum.FilterQuery{FromBlock: common.Big0, Addresses: []common.Address{chain.Token}})
	require.NoError(t, err)
	name := func(topic common.Hash) string { return names[common.BytesToAddress(topic[:]).Hex()] }
	for i, used := range logs {
		if used.Topics[0] != crypto.Keccak256Hash([]byte("AuthorizationUsed(address,bytes32)")) {
			continue
		}
		paid := logs[i+1]
		amount := money.Amount(new(big.Int).SetBytes(paid.Data).Uint64())
		transfers = append(transfers, fmt.Sprintf("%s > %s %s %s", name(paid.Topics[1]), name(paid.Topics[2]), amount, used.Topics[2]))
	}
	return transfers
}

func startUntilCleanup(t *testing.T, n *devnet.Node) {
	t.Helper()
	require.NoError(t, n.Start(t.Context()))
	t.Cleanup(func() {
		_ = n.Stop() // Some tests kill it.
		if t.Failed() {
			log, _ := os.ReadFile(n.LogPath())
			t.Logf("%s:\n%s", n.LogPath(), log[max(0, len(log)-4000):])
		}
	})
}

// printed is a command's JSON, read without the program's own types, which differ between releases.
type printed struct {
	ok      bool
	raw     string
	members map[string]any
}

func (p printed) text(name string) string { return fmt.Sprint(p.members[name]) }

func (p printed) list(name string) []any {
	items, _ := p.members[name].([]any)
	return items
}

// tryCommand runs a command with the node's own program.
func tryCommand(t *testing.T, n *devnet.Node, args ...string) printed {
	cmd := exec.CommandContext(t.Context(), n.Program, append(args, "--dir", n.Dir, "--json")...)
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	p := printed{ok: cmd.Run() == nil}
	_ = json.Unmarshal(stdout.Bytes(), &p.members) // Some commands print a list.
	p.raw = stdout.String() + stderr.String()
	return p
}

// command is tryCommand for one that has to succeed.
func command(t *testing.T, n *devnet.Node, args ...string) printed {
	t.Helper()
	p := tryCommand(t, n, args...)
	require.True(t, p.ok, "hanse %s: %s", strings.Join(args, " "), p.raw)
	return p
}
