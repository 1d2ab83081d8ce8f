//go:build interop

package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json/v2"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/big"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/stretchr/testify/require"

	"hanse/escrow/xahau"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/ledger/identity"
)

var recordSample = flag.Bool("record-sample", false, "record the sample of money in flight with the released program")

// sampleAge is longer than every timer, so that what becomes of the sample does not depend on the date.
const sampleAge = 400 * 24 * time.Hour

// sampleService takes its time over some inputs, and fails on others.
const sampleService = `in=$(cat); case $in in *slow*) sleep 10;; *hang*) sleep 100;; esac; case $in in *fail*) exit 1;; esac; echo "$in"`

func TestRecordSample(t *testing.T) {
	if !*recordSample {
		t.Skip("the sample is recorded once for each release, with -record-sample")
	}
	d, dir := startReleasedDevnet(t, withClockBack(t, release(t)), sampleNodes)
	house, seller, buyer, worker := d.Nodes[sampleHouse], d.Nodes[sampleSeller], d.Nodes[sampleBuyer], d.Nodes[sampleWorker]
	houseRPC, sellerRPC := newLossyRPC(t, d.EVM.RPC), newLossyRPC(t, d.EVM.RPC)
	house.Env = []string{"HANSE_PAYMENTS_RPC=" + houseRPC.URL, tinyModelSetting(t)}
	seller.Env = []string{"HANSE_PAYMENTS_RPC=" + sellerRPC.URL}
	settings, err := os.ReadFile(seller.Folder().ConfigPath())
	require.NoError(t, err)
	settings = bytes.Replace(settings, []byte("fees = []"), []byte(`fees = [{scope = "global", percent = 10}]`), 1)
	require.NoError(t, os.WriteFile(seller.Folder().ConfigPath(), settings, 0o600))
	for _, n := range d.Nodes {
		startUntilCleanup(t, n)
	}
	names := map[string]string{sampleStranger.Hex(): "stranger"}
	for i, name := range []string{"house", "seller", "buyer", "worker"} {
		names[command(t, d.Nodes[i], "wallet").text("address")] = name
	}
	buyerWallet := command(t, buyer, "wallet").text("address")
	guest := publishSampleServices(t, seller)
	names[guest.Hex()] = "guest"
	post := func(title, bounty string) string {
		return tryCommand(t, buyer, "task", "post", title, "--description", "A sample.", "--bounty", bounty, "--escrow").taskID(t)
	}
	awaitTask := func(id, holds string) {
		nodetest.Await(t, "a task to show "+holds, func() bool { return strings.Contains(tryCommand(t, buyer, "task", "show", id).raw, holds) })
	}
	call := func(id, capability, text string, more ...string) printed {
		return tryCommand(t, buyer, append([]string{"call", capability, "--id", id, "--input", `{"text": "` + text + `"}`}, more...)...)
	}
	command(t, buyer, "budget", "set", "--per-day", "100")
	nodetest.Await(t, "a first call", func() bool { return call("ended", "data.echo", "hello").ok })
	awaitTask(post("Left open", "0.51"), `"funded"`)
	delivered := post("Accepted", "0.52")
	nodetest.Await(t, "the claim", func() bool { return tryCommand(t, worker, "task", "claim", delivered).ok })
	command(t, worker, "task", "deliver", delivered, "--summary", "Done.", "--content", `{"done": true}`)
	names[command(t, house, "house", "status").text("wallet")] = "vault"

	// A stray deposit: the house is restored from before a task was funded, and takes a second deposit for it.
	require.NoError(t, seller.Stop())
	require.NoError(t, buyer.Stop())
	buyer.Env = []string{"HANSE_PAYMENTS_SIGN_FOR=15s"}
	require.NoError(t, buyer.Start(t.Context()))
	require.NoError(t, buyer.AwaitPeers(t.Context(), 2))
	houseRPC.lose(true)
	twice := post("Funded twice", "0.53")
	awaitTask(twice, `"unfunded"`)
	houseRPC.lose(false)
	houseBackup, buyerBackup := backUp(t, house), backUp(t, buyer)
	command(t, buyer, "task", "fund", twice)
	nodetest.Await(t, "the worker to see the deposit", func() bool {
		return strings.Contains(tryCommand(t, worker, "task", "list", "--status", "all").raw, twice) && headsAgree(t, house, worker)
	})
	awaitTask(twice, `"funded"`)
	nodetest.Await(t, "the worker to see it land", func() bool { return headsAgree(t, house, worker) })
	require.NoError(t, worker.Stop())
	buyer.Env = nil
	require.NoError(t, house.Stop())
	require.NoError(t, buyer.Stop())
	restoreFrom(t, house, houseBackup)
	restoreFrom(t, buyer, buyerBackup)
	// The first wallet knows from the chain that it has paid, so the second deposit needs another.
	require.NoError(t, buyer.Stop())
	names[buyerWallet], names[d.EVM.Accounts[0].Address] = "former", "buyer"
	require.NoError(t, os.WriteFile(filepath.Join(buyer.Dir, "keys", "wallet.key"), []byte(strings.TrimPrefix(d.EVM.Accounts[0].Key, "0x")+"\n"), 0o600))
	require.NoError(t, buyer.Start(t.Context()))
	require.NoError(t, seller.Start(t.Context()))
	require.NoError(t, buyer.AwaitPeers(t.Context(), 2))
	command(t, buyer, "task", "fund", twice)
	awaitTask(twice, `"funded"`)

	// Calls that are paid for, and then a chain that takes nothing more from the seller or the house.
	agent := command(t, buyer, "desk", "fund", "5").text("account")
	go tryCommand(t, buyer, "desk", "ask", "What is escrow?", "--id", "desk", "--provider", d.Xahau.Accounts[0].Address.String())
	nodetest.Await(t, "the services", func() bool { return len(command(t, buyer, "find", "data.hosted").list("agents")) > 0 })
	terms := d.Terms
	terms.RPC, terms.Token = d.EVM.RPC, common.HexToAddress(d.EVM.USDC)
	paid := len(transfersOn(t, terms, names))
	go call("job", "data.echo", "hang", "--escrow")
	go call("running", "data.echo", "hang")
	go call("refund", "data.echo", "slow fail")
	go call("share", "data.hosted", "slow")
	nodetest.Await(t, "four payments", func() bool { return len(transfersOn(t, terms, names)) == paid+4 })
	sellerRPC.lose(true)
	nodetest.Await(t, "the refund and the share", func() bool { return len(command(t, seller, "status").list("unsettled")) == 2 })
	go call("unsent", "data.echo", "hello")
	go tryCommand(t, seller, "wallet", "send", sampleStranger.Hex(), "0.08", "--id", "unsent")
	nodetest.Await(t, "two more payments", func() bool { return len(command(t, seller, "status").list("unsettled")) == 4 })
	houseRPC.lose(true)
	go tryCommand(t, buyer, "task", "post", "Never funded", "--description", "A sample.", "--bounty", "0.54", "--escrow")
	nodetest.Await(t, "the deposit", func() bool { return len(command(t, house, "status").list("unsettled")) == 1 })
	require.NoError(t, worker.Start(t.Context()))
	nodetest.Await(t, "the stray's refund", func() bool { return len(command(t, house, "status").list("unsettled")) == 2 })
	worker.Kill()
	go tryCommand(t, buyer, "task", "accept", delivered)
	nodetest.Await(t, "the release", func() bool { return len(command(t, house, "status").list("unsettled")) == 3 })
	require.Contains(t, command(t, buyer, "desk", "jobs").raw, `"open"`)
	for _, n := range []*devnet.Node{house, seller, buyer} {
		n.Kill()
	}
	// One of the seller's payouts lands while it is down.
	require.Contains(t, nodetest.Fetch(http.MethodPost, d.EVM.RPC, sellerRPC.lost[0], "Content-Type", "application/json").Body, `"result"`)
	nodetest.Await(t, "that payout", func() bool { return len(transfersOn(t, terms, names)) == paid+5 })

	requireRecords(t, house, "market/live/", "market/notice/", "unsettled/")
	requireRecords(t, seller, "sale-order/", "sale-unrefunded/", "sale-unshared/", "market/labour/", "unsettled/")
	requireRecords(t, buyer, "purchase-delivery/", "market/order/", "/asking/", "unsettled/")
	history := sampleHistory{Blocks: blocksOf(t, d.EVM.RPC), Names: names}
	history.Ledgers, history.XahauAccounts = ledgersOf(t, d.Xahau, agent)
	packSample(t, dir, history)
	t.Log(strings.Join(transfersOn(t, terms, names), "\n"))
}

// withClockBack copies a program, and lowers the constant by which its time.Now turns the system's seconds into its own.
func withClockBack(t *testing.T, program string) string {
	const epochOffset, moveToRegister = 2682288000, 0xb8
	code, err := os.ReadFile(program)
	require.NoError(t, err)
	for register := range byte(8) {
		before := binary.LittleEndian.AppendUint32([]byte{moveToRegister + register}, epochOffset)
		after := binary.LittleEndian.AppendUint32([]byte{moveToRegister + register}, epochOffset-uint32(sampleAge.Seconds()))
		code = bytes.ReplaceAll(code, before, after)
	}
	path := filepath.Join(t.TempDir(), "hanse")
	require.NoError(t, os.WriteFile(path, code, 0o700))
	return path
}

// publishSampleServices lists one service of the node's own, and one of a guest who pays a fee.
func publishSampleServices(t *testing.T, n *devnet.Node) common.Address {
	url, token, err := n.Folder().API(t.Context())
	require.NoError(t, err)
	request := map[string]any{"exec": sampleService, "dir": "/"}
	publish := func() nodetest.Response {
		body, err := json.Marshal(request)
		require.NoError(t, err)
		return nodetest.Fetch(http.MethodPost, url+"/v1/node/services", string(body), "Authorization", "Bearer "+token)
	}
	request["manifest"] = nodetest.Offer{Price: "0.01", Within: "200s"}.Manifest(common.HexToAddress(command(t, n, "wallet").text("address")))
	require.Contains(t, publish().Body, "agent_id")

	key, err := crypto.GenerateKey()
	require.NoError(t, err)
	guest := crypto.PubkeyToAddress(key.PublicKey)
	request["manifest"], request["payout"] = nodetest.Offer{Name: "hosted", Capability: "data.hosted@1", Price: "0.40"}.Manifest(guest), guest.Hex()
	var refusal struct {
		Error struct {
			Details map[string]any `json:"details"`
		} `json:"error"`
	}
	require.NoError(t, json.Unmarshal([]byte(publish().Body), &refusal))
	signature, err := identity.SignText(key, fmt.Sprint(refusal.Error.Details["sign"]))
	require.NoError(t, err)
	request["operator_signature"] = hexutil.Encode(signature)
	require.Contains(t, publish().Body, "agent_id")
	return guest
}

func headsAgree(t *testing.T, author, reader *devnet.Node) bool {
	head := func(n *devnet.Node) any {
		return command(t, n, "status").members["heads"].(map[string]any)[author.Peer.String()]
	}
	return head(author) == head(reader)
}

func backUp(t *testing.T, n *devnet.Node) string {
	file := filepath.Join(t.TempDir(), "backup.zip")
	command(t, n, "backup", file)
	return file
}

func restoreFrom(t *testing.T, n *devnet.Node, file string) {
	require.NoError(t, os.RemoveAll(n.Dir))
	command(t, n, "restore", file)
	require.NoError(t, n.Start(t.Context()))
}

// requireRecords finds keys in the store's write-ahead log, which holds all that a killed node wrote since its start.
func requireRecords(t *testing.T, n *devnet.Node, prefixes ...string) {
	logs, err := filepath.Glob(filepath.Join(n.Folder().DataPath(), "*.mem"))
	require.NoError(t, err)
	require.Len(t, logs, 1)
	log, err := os.ReadFile(logs[0])
	require.NoError(t, err)
	for _, prefix := range prefixes {
		require.True(t, bytes.Contains(log, []byte(prefix)), "%s has no %s", n.Dir, prefix)
	}
}

// lossyRPC can take transactions and pass none of them on.
type lossyRPC struct {
	*httptest.Server
	mu     sync.Mutex
	losing bool
	lost   []string
}

func newLossyRPC(t *testing.T, upstream string) *lossyRPC {
	r := &lossyRPC{}
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		if r.swallows(string(body)) {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, nodetest.Fetch(http.MethodPost, upstream, string(body), "Content-Type", "application/json").Body)
	}))
	t.Cleanup(r.Close)
	return r
}

func (r *lossyRPC) lose(on bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.losing = on
}

func (r *lossyRPC) swallows(body string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.losing || !strings.Contains(body, "eth_sendRawTransaction") {
		return false
	}
	r.lost = append(r.lost, body)
	return true
}

func blocksOf(t *testing.T, url string) (blocks []sampleBlock) {
	client, err := ethclient.Dial(url)
	require.NoError(t, err)
	defer client.Close()
	head, err := client.BlockNumber(t.Context())
	require.NoError(t, err)
	for number := range int64(head) {
		block, err := client.BlockByNumber(t.Context(), big.NewInt(number+1))
		require.NoError(t, err)
		past := sampleBlock{Time: time.Unix(int64(block.Time()), 0).UTC()}
		for _, tx := range block.Transactions() {
			raw, err := tx.MarshalBinary()
			require.NoError(t, err)
			past.Transactions = append(past.Transactions, raw)
		}
		blocks = append(blocks, past)
	}
	return blocks
}

// ledgersOf returns what the desk and its agent sent, and the first sequence of each account that they need.
func ledgersOf(t *testing.T, x *devnet.Xahau, agent string) (ledgers []sampleBlock, accounts map[string]uint32) {
	client := xahau.NewClient(x.WS, x.NetworkID)
	defer client.Close()
	latest, err := client.Latest(t.Context())
	require.NoError(t, err)
	ledgers = make([]sampleBlock, latest.Index-1)
	for i := range ledgers {
		ledgers[i].Time = latest.Closed.UTC().Add(-time.Duration(len(ledgers)-i) * time.Second)
	}
	accounts = map[string]uint32{x.Accounts[0].Address.String(): 1}
	for _, sender := range []string{x.Desk.String(), agent} {
		page, err := xahau.Do[struct {
			Transactions []struct {
				Tx xahau.Object `json:"tx"`
			} `json:"transactions"`
		}](t.Context(), client, "account_tx", xahau.Object{"account": sender, "forward": true})
		require.NoError(t, err)
		for _, item := range page.Transactions {
			if item.Tx["Account"] != sender {
				continue
			}
			at := int(item.Tx["ledger_index"].(float64)) - 2
			maps.DeleteFunc(item.Tx, func(name string, _ any) bool { return slices.Contains([]string{"hash", "date", "ledger_index"}, name) })
			blob, err := xahau.Core.Encode(item.Tx)
			require.NoError(t, err)
			ledgers[at].Transactions = append(ledgers[at].Transactions, hexutil.Bytes(blob))
			if accounts[sender] == 0 {
				accounts[sender] = uint32(item.Tx["Sequence"].(float64))
			}
		}
	}
	return ledgers, accounts
}
