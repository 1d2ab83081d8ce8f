package x402

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"maps"
	"math/big"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/params"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/internal/dev/devchain"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/network"
)

const (
	price      = money.USD / 100
	payerFunds = 1000 * money.USD
	// longWait only ends a test that has already failed.
	longWait = time.Minute
)

var (
	payee         = common.Address{0xbe, 0xef}
	walletAddress = common.Address{0x12, 0x71}
	laxAddress    = common.Address{0x1a}
	walletOwner   = crypto.ToECDSAUnsafe(common.BigToHash(common.Big1).Bytes())

	// quickWaits sends nothing again unasked, since a slow machine would make any transaction seem stuck.
	quickWaits = waits{
		audit: 50 * time.Millisecond, upkeep: 10 * time.Millisecond, stuck: time.Hour, keep: time.Hour, remote: time.Hour,
		untraced: time.Hour,
	}
)

// world is a dev chain with a payer who has 1,000 USDC, a gas key and a stranger who has gas.
type world struct {
	testing.TB
	ctx                  context.Context
	chain                *devchain.Chain
	terms                network.Chain
	eth                  *ethclient.Client
	store                *store.Store
	payer, gas, stranger *ecdsa.PrivateKey
	fund                 func(...devchain.Grant)
}

func newKey(t testing.TB) *ecdsa.PrivateKey {
	key, err := crypto.GenerateKey()
	require.NoError(t, err)
	return key
}

func addressOf(key *ecdsa.PrivateKey) common.Address { return crypto.PubkeyToAddress(key.PublicKey) }

func newWorld(t testing.TB) *world { return newWorldOf(t, devchain.Options{}) }

// newWorldOf is replaced to run the same tests on another token.
var newWorldOf = func(t testing.TB, options devchain.Options) *world {
	options.Contracts = withTestContracts(t, options.Contracts)
	return devWorld(t, options)
}

func withTestContracts(t testing.TB, others map[common.Address][]byte) map[common.Address][]byte {
	contracts := map[common.Address][]byte{}
	maps.Copy(contracts, others)
	for address, name := range map[common.Address]string{walletAddress: "SmartWallet", laxAddress: "LaxToken"} {
		code, err := os.ReadFile("testdata/" + name + ".hex")
		require.NoError(t, err)
		contracts[address] = common.FromHex(string(code))
	}
	return contracts
}

func devWorld(t testing.TB, options devchain.Options) *world {
	chain, err := devchain.Start(options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, chain.Close()) })
	w := worldOn(t, chain.Terms())
	w.chain = chain
	return w
}

func worldOn(t testing.TB, terms network.Chain) *world {
	ctx, cancel := context.WithTimeout(t.Context(), 3*longWait)
	w := &world{TB: t, ctx: ctx, terms: terms, payer: newKey(t), gas: newKey(t), stranger: newKey(t)}
	var err error
	w.eth, err = ethclient.Dial(terms.RPC)
	require.NoError(t, err)
	w.store, err = store.OpenMemory()
	require.NoError(t, err)
	t.Cleanup(func() {
		cancel()
		w.eth.Close()
		require.NoError(t, w.store.Close())
	})
	w.fund = func(grants ...devchain.Grant) { require.NoError(t, devchain.Fund(ctx, terms, grants...)) }
	w.fund(devchain.Grant{Address: addressOf(w.payer), USDC: payerFunds},
		devchain.Grant{Address: addressOf(w.gas), Gas: true}, devchain.Grant{Address: addressOf(w.stranger), Gas: true})
	return w
}

func (w *world) config() Config { return Config{Chain: w.terms, GasKey: w.gas, Store: w.store} }

func (w *world) open(config Config, waits waits) *Rail {
	rail, err := newRail(config, waits)
	require.NoError(w, err)
	w.Cleanup(func() { require.NoError(w, rail.Close()) })
	return rail
}

func (w *world) rail() *Rail { return w.open(w.config(), quickWaits) }

// resendingRail soon takes a transaction that has no block for stuck.
func (w *world) resendingRail() *Rail {
	waits := quickWaits
	waits.stuck = 50 * time.Millisecond
	return w.open(w.config(), waits)
}

func randomNonce() (nonce common.Hash) {
	rand.Read(nonce[:])
	return nonce
}

func (w *world) signAs(r *Rail, key *ecdsa.PrivateKey, to common.Address, amount money.Amount, nonce common.Hash) escrow.Transfer {
	t, err := r.Sign(key, to, amount, nonce, time.Now().Add(10*time.Minute))
	require.NoError(w, err)
	return t
}

// offer signs a payment and verifies it.
func (w *world) offer(r *Rail, amount money.Amount) (escrow.Transfer, uint64) {
	t := w.signAs(r, w.payer, payee, amount, randomNonce())
	since, err := r.Verify(w.ctx, t)
	require.NoError(w, err)
	return t, since
}

func (w *world) await(r *Rail, t escrow.Transfer, since uint64) escrow.Outcome {
	outcome, err := r.Await(w.ctx, t, since)
	require.NoError(w, err)
	return outcome
}

// watch is Await in the background.
func (w *world) watch(r *Rail, t escrow.Transfer, since uint64) <-chan escrow.Outcome {
	outcomes := make(chan escrow.Outcome, 1)
	go func() {
		outcome, _ := r.Await(w.ctx, t, since)
		outcomes <- outcome
	}()
	return outcomes
}

// settle repeats Submit until the outcome is known, as the payment record does.
func (w *world) settle(r *Rail, t escrow.Transfer, since uint64) escrow.Outcome {
	outcomes := w.watch(r, t, since)
	for {
		_ = r.Submit(w.ctx, t)
		select {
		case outcome := <-outcomes:
			return outcome
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// pay takes one payment through every step, with no retry.
func pay(ctx context.Context, r *Rail, payer *ecdsa.PrivateKey) error {
	transfer, err := r.Sign(payer, payee, price, randomNonce(), time.Now().Add(time.Minute))
	if err != nil {
		return err
	}
	since, err := r.Verify(ctx, transfer)
	if err != nil {
		return err
	}
	if err := r.Submit(ctx, transfer); err != nil {
		return err
	}
	outcome, err := r.Await(ctx, transfer, since)
	if err == nil && outcome.State != escrow.Settled {
		err = fmt.Errorf("the payment ended as %s", outcome.State)
	}
	return err
}

func (w *world) seal(blocks int) {
	for range blocks {
		require.NoError(w, w.chain.Seal())
	}
}

func (w *world) eventually(condition func() bool) {
	w.Helper()
	for deadline := time.Now().Add(longWait); !condition(); time.Sleep(2 * time.Millisecond) {
		require.True(w, time.Now().Before(deadline), "the condition never held")
	}
}

// transact sends an ordinary transaction, behind the rail's back.
func (w *world) transact(key *ecdsa.PrivateKey, nonce uint64, to common.Address, data []byte) *types.Transaction {
	tx, err := types.SignNewTx(key, types.LatestSignerForChainID(big.NewInt(84532)), &types.DynamicFeeTx{
		Nonce: nonce, To: &to, Data: data, Gas: 1_000_000, GasTipCap: big.NewInt(params.GWei), GasFeeCap: big.NewInt(3 * params.GWei),
	})
	require.NoError(w, err)
	require.NoError(w, w.eth.SendTransaction(w.ctx, tx))
	return tx
}

func (w *world) strangerCalls(to common.Address, data []byte) *types.Transaction {
	return w.transact(w.stranger, w.pooled(w.stranger), to, data)
}

func (w *world) data(t escrow.Transfer) []byte {
	data, err := transferData(t)
	require.NoError(w, err)
	return data
}

// pooled counts a key's transactions, mined or waiting.
func (w *world) pooled(key *ecdsa.PrivateKey) uint64 {
	count, err := w.eth.PendingNonceAt(w.ctx, addressOf(key))
	require.NoError(w, err)
	return count
}

func (w *world) mined(key *ecdsa.PrivateKey) uint64 {
	count, err := w.eth.NonceAt(w.ctx, addressOf(key), nil)
	require.NoError(w, err)
	return count
}

func (w *world) balance(r *Rail, owner common.Address) money.Amount {
	amount, err := r.Balance(w.ctx, owner)
	require.NoError(w, err)
	return amount
}

func (w *world) slots() []slot {
	slots, err := store.LoadAll[slot](w.store, "gas/eip155")
	require.NoError(w, err)
	return slots
}

// proxy stands between a rail and the chain, to count calls and to spoil them.
type proxy struct {
	url  string
	down atomic.Bool

	mu       sync.Mutex
	counts   map[string]int
	requests int
	// spoil returns the member that replaces a call's answer, such as `"result":[]`, or "" to pass it on.
	spoil func(method string, params jsontext.Value) string
}

const apiKey = "s3cr3t-api-key"

func (w *world) proxied(config Config) (Config, *proxy) {
	p := &proxy{counts: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		var calls []jsontext.Value
		if p.down.Load() || json.UnmarshalRead(in.Body, &calls) != nil || len(calls) > 10 {
			http.Error(out, "cannot POST "+in.URL.String(), http.StatusBadGateway)
			return
		}
		p.mu.Lock()
		p.requests++
		p.mu.Unlock()
		for i, call := range calls {
			calls[i] = p.answer(w.terms.RPC, call)
		}
		_ = json.MarshalWrite(out, calls)
	}))
	w.Cleanup(server.Close)
	p.url = server.URL + "/v2/" + apiKey
	config.Chain.RPC = p.url
	return config, p
}

func (p *proxy) answer(chainURL string, raw jsontext.Value) jsontext.Value {
	var call struct {
		ID     jsontext.Value `json:"id"`
		Method string         `json:"method"`
		Params jsontext.Value `json:"params"`
	}
	_ = json.Unmarshal(raw, &call)
	p.mu.Lock()
	p.counts[call.Method]++
	spoil := p.spoil
	p.mu.Unlock()
	if spoil != nil {
		if member := spoil(call.Method, call.Params); member != "" {
			return jsontext.Value(`{"jsonrpc":"2.0","id":` + string(call.ID) + `,` + member + `}`)
		}
	}
	reply, err := http.Post(chainURL, "application/json", bytes.NewReader(raw))
	if err != nil {
		return nil
	}
	defer reply.Body.Close()
	answer, _ := io.ReadAll(reply.Body)
	return answer
}

func (p *proxy) spoilWith(spoil func(method string, params jsontext.Value) string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spoil = spoil
}

func (p *proxy) replace(spoiled, member string) {
	p.spoilWith(func(method string, _ jsontext.Value) string {
		if method == spoiled {
			return member
		}
		return ""
	})
}

func (p *proxy) count(method string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts[method]
}

func (p *proxy) roundTrips() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.requests
}

// stillPending lets the watcher look at the chain several more times, and expects no outcome.
func (w *world) stillPending(p *proxy, outcomes <-chan escrow.Outcome) {
	w.Helper()
	looks := p.count("eth_getBlockByNumber")
	w.eventually(func() bool { return p.count("eth_getBlockByNumber") >= looks+6 || len(outcomes) > 0 })
	require.Empty(w, outcomes)
}

const refused = `"error":{"code":-32000,"message":"limit exceeded"}`
