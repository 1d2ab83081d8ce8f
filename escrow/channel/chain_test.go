package channel

import (
	"context"
	"errors"
	"math/big"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	evmstate "github.com/ethereum/go-ethereum/core/state"
	"github.com/ethereum/go-ethereum/core/tracing"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/core/vm/runtime"
	"github.com/ethereum/go-ethereum/params"
	"github.com/stretchr/testify/require"

	"hanse/escrow/ethrpc"
	"hanse/escrow/x402"
	"hanse/internal/dev/devchain"
	"hanse/internal/money"
	"hanse/ledger/network"
)

var testPayment = network.Chain{
	Network: "eip155:84532", Token: common.HexToAddress("0x036CbD53842c5426634e7929541eC2318f3dCF7e"), TokenName: "USDC", TokenVersion: "hanse-dev",
}

// evm runs the dev chain's bytecode with no blocks and no RPC, which is quick enough for long simulations.
type evm struct {
	mu           sync.Mutex
	state        *evmstate.StateDB
	height, runs uint64
	ahead        time.Duration
	logs         []ethrpc.Log
	// beforeLast is the state that a reorganisation goes back to. It is kept only if reorganises.
	reorganises bool
	beforeLast  *evmstate.StateDB
	wei         uint64
	// sent and gas count the transactions of each sender.
	sent, gas map[common.Address]uint64
}

func newEVM(t testing.TB) *evm {
	state, err := evmstate.New(types.EmptyRootHash, evmstate.NewDatabaseForTesting())
	require.NoError(t, err)
	contracts, err := devchain.Contracts()
	require.NoError(t, err)
	for address, code := range contracts {
		state.SetCode(address, code, tracing.CodeChangeUnspecified)
	}
	return &evm{state: state, height: 1, wei: 6e6, sent: map[common.Address]uint64{}, gas: map[common.Address]uint64{}}
}

// run needs mu.
func (e *evm) run(from common.Address, call x402.Call, keep bool) (answer []byte, gas uint64, err error) {
	const limit = 30_000_000
	rules := *params.MergedTestChainConfig
	rules.ChainID, rules.PragueTime, rules.OsakaTime = big.NewInt(84532), nil, nil
	e.runs++
	e.state.SetTxContext(word(e.runs), 0, 0)
	snapshot := e.state.Snapshot()
	answer, left, err := runtime.Call(call.To, call.Data, &runtime.Config{
		ChainConfig: &rules, State: e.state, Origin: from, GasLimit: limit, Time: uint64(time.Now().Add(e.ahead).Unix()),
	})
	if err != nil || !keep {
		e.state.RevertToSnapshot(snapshot)
	}
	if err != nil {
		return nil, 0, ethrpc.Revert(err.Error() + ": " + hexutil.Encode(answer))
	}
	for _, log := range e.state.GetLogs(word(e.runs), 0, common.Hash{}, 0) {
		if log.Topics[0] == createdTopic {
			e.logs = append(e.logs, ethrpc.Log{Address: log.Address, Topics: log.Topics, Data: log.Data})
		}
	}
	e.state.Finalise(params.Rules{IsEIP158: true})
	return answer, params.TxGas + 8*uint64(len(call.Data)) + limit - left, nil
}

func (e *evm) transact(from common.Address, call x402.Call) (common.Hash, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var before *evmstate.StateDB
	if e.reorganises {
		before = e.state.Copy()
	}
	_, gas, err := e.run(from, call, true)
	if err != nil {
		return common.Hash{}, err
	}
	e.beforeLast = before
	e.height++
	e.sent[from]++
	e.gas[from] += gas
	return word(e.height), nil
}

// reorganise drops the last transaction, though both sides may have seen it confirmed.
func (e *evm) reorganise() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.beforeLast != nil {
		e.state, e.beforeLast = e.beforeLast, nil
		e.height++
	}
}

func (e *evm) advance(by time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.ahead += by
	e.height++
	e.beforeLast = nil
}

func tokenCall(function string, words ...common.Hash) x402.Call {
	data := hashText(function).Bytes()[:4]
	for _, w := range words {
		data = append(data, w[:]...)
	}
	return x402.Call{To: testPayment.Token, Data: data}
}

func (e *evm) mint(to common.Address, amount money.Amount) {
	must(e.transact(common.Address{}, tokenCall("mint(address,uint256)", addressWord(to), word(amount))))
	e.advance(0)
}

func (e *evm) balance(owner common.Address) money.Amount {
	e.mu.Lock()
	defer e.mu.Unlock()
	answer, _, _ := e.run(owner, tokenCall("balanceOf(address)", addressWord(owner)), false)
	return amounts(answer)[0]
}

// account is one gas key's Chain.
type account struct {
	*evm
	from common.Address
	// broke means that it has no ether. requests counts all that it is asked.
	broke    bool
	requests int
}

var errBroke = errors.New("the gas key cannot pay: send ETH")

func (a *account) Read(_ context.Context, calls ...x402.Call) (at ethrpc.Block, answers [][]byte, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requests++
	at = ethrpc.Block{Number: hexutil.Uint64(a.height), Time: hexutil.Uint64(time.Now().Add(a.ahead).Unix())}
	for _, call := range calls {
		answer, _, err := a.run(common.Address{}, call, false)
		if err != nil {
			return at, nil, err
		}
		answers = append(answers, answer)
	}
	return at, answers, nil
}

func (a *account) Simulate(_ context.Context, call x402.Call) (uint64, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requests++
	_, gas, err := a.run(a.from, call, false)
	return gas, err
}

func (a *account) Transact(ctx context.Context, call x402.Call) (common.Hash, error) {
	if _, err := a.GasPrice(ctx); err != nil {
		return common.Hash{}, err
	}
	return a.transact(a.from, call)
}

func (a *account) GasPrice(context.Context) (uint64, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requests++
	if a.broke {
		return 0, errBroke
	}
	return a.wei, nil
}

func (a *account) BlockBefore(context.Context, time.Time) (uint64, error) { return 1, nil }

func (a *account) Logs(context.Context, common.Address, [][]common.Hash, uint64) ([]ethrpc.Log, uint64, bool, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.logs), a.height, true, nil
}
