package x402

import (
	"fmt"
	"math/big"

	"github.com/ethereum/go-ethereum/params"
)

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
