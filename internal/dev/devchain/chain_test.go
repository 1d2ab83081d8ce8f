package devchain

import (
	"math/big"
	"net/url"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/internal/money"
	"hanse/ledger/network"
)

var account = common.Address{0xa1}

func start(t *testing.T, options Options) (*Chain, *ethclient.Client) {
	chain, err := Start(options)
	require.NoError(t, err)
	client, err := ethclient.Dial(chain.Terms().RPC)
	require.NoError(t, err)
	t.Cleanup(func() {
		client.Close()
		require.NoError(t, chain.Close())
	})
	return chain, client
}

func balance(t *testing.T, client *ethclient.Client, owner common.Address) money.Amount {
	data := slices.Concat(crypto.Keccak256([]byte("balanceOf(address)"))[:4], common.LeftPadBytes(owner[:], 32))
	word, err := client.CallContract(t.Context(), ethereum.CallMsg{To: &tokenAddress, Data: data}, nil)
	require.NoError(t, err)
	return money.Amount(new(big.Int).SetBytes(word).Uint64())
}

func height(c *Chain) uint64 { return c.eth.BlockChain().CurrentBlock().Number.Uint64() }

func TestFundGivesTokensAndGas(t *testing.T) {
	chain, client := start(t, Options{})
	var grants []Grant
	for i := range byte(130) {
		grants = append(grants, Grant{Address: common.Address{1, i}, USDC: money.Amount(i), Gas: i%2 == 0})
	}
	require.NoError(t, Fund(t.Context(), chain.Terms(), grants...))
	for _, grant := range grants {
		require.Equal(t, grant.USDC, balance(t, client, grant.Address))
		gas, err := client.BalanceAt(t.Context(), grant.Address, nil)
		require.NoError(t, err)
		require.Equal(t, grant.Gas, gas.Sign() > 0)
	}
}

func TestEqualGrantsAtOnceEachCountOnce(t *testing.T) {
	chain, client := start(t, Options{})
	var callers errgroup.Group
	for range 12 {
		callers.Go(func() error { return Fund(t.Context(), chain.Terms(), Grant{Address: account, USDC: money.USD}) })
	}
	require.NoError(t, callers.Wait())
	require.Equal(t, 12*money.USD, balance(t, client, account))
}

func TestAcceptedTransactionIsPendingAndInTheNextBlock(t *testing.T) {
	chain, client := start(t, Options{Manual: true})
	for nonce := range uint64(60) {
		tx, err := grantTransaction(nonce, common.Hash{byte(nonce)}, nil)
		require.NoError(t, err)
		require.NoError(t, client.SendTransaction(t.Context(), tx))
		pending, err := client.PendingNonceAt(t.Context(), faucetAddress())
		require.NoError(t, err)
		require.Equal(t, nonce+1, pending)
		if nonce%2 == 1 {
			require.NoError(t, chain.Seal())
			mined, err := client.NonceAt(t.Context(), faucetAddress(), nil)
			require.NoError(t, err)
			require.Equal(t, pending, mined)
		}
	}
}

func TestFundRefusesOtherChains(t *testing.T) {
	chain, client := start(t, Options{Contracts: map[common.Address][]byte{tokenAddress: {0}}})
	sepolia, err := network.Preset("base-sepolia")
	require.NoError(t, err)
	sepolia.RPC = chain.Terms().RPC
	for _, terms := range []network.Chain{sepolia, chain.Terms()} {
		require.ErrorIs(t, Fund(t.Context(), terms, Grant{Address: account, Gas: true}), ErrNotDev)
	}
	sent, err := client.PendingNonceAt(t.Context(), faucetAddress())
	require.NoError(t, err)
	require.Zero(t, sent)
}

func TestClockKeepsToTheWallClock(t *testing.T) {
	chain, client := start(t, Options{Manual: true})
	for range 300 {
		require.NoError(t, chain.Seal())
	}
	head, err := client.HeaderByNumber(t.Context(), nil)
	require.NoError(t, err)
	require.EqualValues(t, 301, head.Number.Uint64())
	require.LessOrEqual(t, int64(head.Time), time.Now().Unix())

	require.NoError(t, chain.Advance(time.Hour))
	later, err := client.HeaderByNumber(t.Context(), nil)
	require.NoError(t, err)
	require.GreaterOrEqual(t, later.Time, head.Time+3600)
}

func TestIdleChainsSealEmptyBlocks(t *testing.T) {
	for _, blockTime := range []time.Duration{0, 20 * time.Millisecond} {
		chain, _ := start(t, Options{BlockTime: blockTime})
		first := height(chain)
		require.Eventually(t, func() bool { return height(chain) > first }, time.Minute, 10*time.Millisecond)
	}
}

func TestReorganiseUndoesTransactions(t *testing.T) {
	chain, client := start(t, Options{})
	chain.Pause()
	before := height(chain)
	chain.Resume()
	require.NoError(t, Fund(t.Context(), chain.Terms(), Grant{Address: account, USDC: money.USD}))
	chain.Pause()
	after := height(chain)

	require.NoError(t, chain.Reorganise(after-before))
	require.Equal(t, after, height(chain))
	require.NoError(t, chain.Seal())
	require.Zero(t, balance(t, client, account))
	require.Error(t, chain.Reorganise(after+2))
}

func TestBusyPortIsAnError(t *testing.T) {
	chain, _ := start(t, Options{})
	address, err := url.Parse(chain.Terms().RPC)
	require.NoError(t, err)
	port, err := strconv.Atoi(address.Port())
	require.NoError(t, err)
	_, err = Start(Options{Port: port})
	require.ErrorContains(t, err, address.Port())
}
