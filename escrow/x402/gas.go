package x402

import (
	"context"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/params"

	"hanse/escrow/ethrpc"
)

const (
	// envelopeSize is about what a transaction adds to its data, and transferSize is the data of one transfer, in bytes.
	envelopeSize, transferSize = 120, 292
)

var (
	// feeOracle is on every OP Stack chain, Base among them. Elsewhere it has no code, and the fee is zero.
	feeOracle       = common.HexToAddress("0x420000000000000000000000000000000000000F")
	l1FeeUpperBound = selector("getL1FeeUpperBound(uint256)")

	// settlement is the size of one transfer's call.
	settlement = Call{Data: make([]byte, transferSize), Gas: transferGasLimit}
)

// gasAccount is the gas key's standing on the chain.
type gasAccount struct {
	asked  time.Time
	head   ethrpc.Block
	market market
	// mined counts the key's transactions in blocks, and pooled adds those that wait in order.
	mined, pooled uint64
	balance       *big.Int
	// dataFee is what a rollup charges to post one settlement to its parent chain, in wei.
	dataFee *big.Int
}

// dataFeeOf scales the fee to a call's size.
func (a gasAccount) dataFeeOf(call Call) *big.Int {
	fee := new(big.Int).Mul(a.dataFee, big.NewInt(int64(envelopeSize+len(call.Data))))
	return fee.Div(fee, big.NewInt(envelopeSize+transferSize))
}

// survey is the calls that read an account. They may share a request with others.
type survey struct {
	calls []*ethrpc.Call

	asked              time.Time
	head               ethrpc.Block
	tip, mined, pooled hexutil.Uint64
	balance            hexutil.Big
	dataFee            []byte
}

func (s *sender) newSurvey() *survey {
	v := &survey{asked: time.Now()}
	v.calls = []*ethrpc.Call{
		ethrpc.HeadCall(&v.head),
		ethrpc.NewCall(&v.tip, "eth_maxPriorityFeePerGas"),
		ethrpc.NewCall(&v.mined, "eth_getTransactionCount", s.address, ethrpc.Latest),
		ethrpc.NewCall(&v.pooled, "eth_getTransactionCount", s.address, "pending"),
		ethrpc.NewCall(&v.balance, "eth_getBalance", s.address, ethrpc.Latest),
	}
	if last := s.surveyed.Load(); last == nil || last.dataFee.Sign() > 0 {
		size := common.BigToHash(big.NewInt(envelopeSize + transferSize))
		v.calls = append(v.calls, ethrpc.View(&v.dataFee, ethrpc.Latest, feeOracle, slices.Concat(l1FeeUpperBound, size[:])))
	}
	return v
}

// conclude turns a survey that was sent into an account, and keeps that for others.
func (s *sender) conclude(v *survey) (gasAccount, error) {
	if err := ethrpc.FirstFailure(v.calls...); err != nil {
		return gasAccount{}, err
	}
	view := gasAccount{
		asked: v.asked, head: v.head, market: market{base: uint64(v.head.BaseFee), tip: max(uint64(v.tip), 1), ceiling: s.ceiling},
		mined: uint64(v.mined), pooled: uint64(max(v.mined, v.pooled)), balance: v.balance.ToInt(), dataFee: common.BytesToHash(v.dataFee).Big(),
	}
	s.surveyed.Store(&view)
	return view, nil
}

// surveyWithin asks the chain unless an account that recent is at hand.
func (s *sender) surveyWithin(ctx context.Context, age time.Duration) (gasAccount, error) {
	if last := s.surveyed.Load(); last != nil && time.Since(last.asked) < age {
		return *last, nil
	}
	v := s.newSurvey()
	s.client.Try(ctx, v.calls...)
	return s.conclude(v)
}

// afford returns the bid for a call, if funds can back it.
func (s *sender) afford(view gasAccount, funds *big.Int, call Call) (fees, error) {
	bid, err := view.market.bid()
	if err != nil {
		return fees{}, err
	}
	need := new(big.Int).Add(cost(call.Gas, bid.limit), view.dataFeeOf(call))
	if funds.Cmp(need) < 0 {
		return fees{}, fmt.Errorf("the gas key cannot pay for a settlement: send ETH to %s on %s (each needs %d wei at hand)",
			s.address, s.token.Network, need)
	}
	return bid, nil
}

func (s *sender) readiness(v *survey) (Readiness, error) {
	view, err := s.conclude(v)
	if err != nil {
		return Readiness{}, ChainError{err}
	}
	if _, err := s.afford(view, view.balance, settlement); err != nil {
		return Readiness{LowGas: view.market.affordable()}, err
	}
	each := new(big.Int).Add(cost(transferGas, view.market.base+view.market.tip), view.dataFee)
	few := new(big.Int).Mul(each, big.NewInt(FewSettlements))
	return Readiness{GasWei: each, LowGas: view.balance.Cmp(few) < 0}, nil
}

const (
	defaultMaxGasPrice = 10 * params.GWei
	// overbidLimit keeps tips near the market price when something else holds a transaction up.
	overbidLimit = 10
)

// fees is a bid for one unit of gas, in wei (EIP-1559).
type fees struct{ tip, limit uint64 }

// market is the going price of a unit of gas, and the most that the operator will pay.
type market struct{ base, tip, ceiling uint64 }

func (m market) affordable() bool { return m.base <= m.ceiling && m.tip <= m.ceiling-m.base }

// bid leaves room for the base fee to double.
func (m market) bid() (fees, error) {
	if !m.affordable() {
		return fees{}, fmt.Errorf("gas costs more than this node's limit of %d wei: wait, or raise payments.max_gas_gwei", m.ceiling)
	}
	return fees{tip: m.tip, limit: m.base + m.tip + min(m.base, m.ceiling-m.base-m.tip)}, nil
}

// outbid returns fees that may replace old ones, or false where the limits allow none.
// Pools want both parts a tenth higher.
func (m market) outbid(old fees) (fees, bool) {
	fresh, err := m.bid()
	if err != nil {
		return fees{}, false
	}
	limit := min(max(old.limit+old.limit/4+1, fresh.limit), m.ceiling)
	raised := fees{tip: min(max(old.tip+old.tip/4+1, fresh.tip), limit, overbidLimit*(m.base+m.tip)), limit: limit}
	return raised, raised.limit > old.limit+old.limit/10 && raised.tip > old.tip+old.tip/10
}

func cost(gas, price uint64) *big.Int {
	return new(big.Int).Mul(new(big.Int).SetUint64(gas), new(big.Int).SetUint64(price))
}
