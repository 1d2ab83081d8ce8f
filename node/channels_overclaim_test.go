package node_test

import (
	"bytes"
	"math/big"
	"testing"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"
	batch "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement"
	batchclient "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement/client"
	signers "github.com/x402-foundation/x402/go/v2/signers/evm"

	"hanse/escrow/channel"
	"hanse/escrow/x402"
	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/node/call"
)

// claimRow is a row of the contract's claim function.
type claimRow struct {
	Voucher struct {
		Channel struct {
			Payer, PayerAuthorizer, Receiver, ReceiverAuthorizer, Token common.Address
			WithdrawDelay                                               *big.Int
			Salt                                                        common.Hash
		}
		MaxClaimableAmount *big.Int
	}
	Signature    []byte
	TotalClaimed *big.Int
}

// claimAsReceiver has the stranger's wallet claim a total from the buyer's channel, of which it is the receiver.
func (s channelShop) claimAsReceiver(total money.Amount) {
	t, id := s.t, channelsOf(s.seller)[0].ID
	// A signature is deterministic, so this is the voucher that the seller holds.
	signer, err := signers.NewClientSignerFromPrivateKey(hexutil.Encode(crypto.FromECDSA(s.buyer.Keys.Gas)))
	require.NoError(t, err)
	voucher, err := batchclient.SignVoucher(t.Context(), signer, id.Hex(), total.Atomic(), s.net.Chain.Terms().Network)
	require.NoError(t, err)
	row := claimRow{Signature: common.FromHex(voucher.Signature), TotalClaimed: total.Big()}
	row.Voucher.MaxClaimableAmount = total.Big()

	created := crypto.Keccak256Hash([]byte("ChannelCreated(bytes32,(address,address,address,address,address,uint40,bytes32))"))
	logs, _, _, err := s.stranger.Logs(t.Context(), channel.Contract, [][]common.Hash{{created}, {id}}, 1)
	require.NoError(t, err)
	require.Len(t, logs, 1)
	word := func(i int) []byte { return logs[0].Data[i*common.HashLength:][:common.HashLength] }
	terms := &row.Voucher.Channel
	for i, address := range []*common.Address{&terms.Payer, &terms.PayerAuthorizer, &terms.Receiver, &terms.ReceiverAuthorizer, &terms.Token} {
		address.SetBytes(word(i))
	}
	terms.WithdrawDelay, terms.Salt = new(big.Int).SetBytes(word(5)), common.Hash(word(6))

	contract, err := abi.JSON(bytes.NewReader(batch.BatchSettlementClaimABI))
	require.NoError(t, err)
	data, err := contract.Pack("claim", []claimRow{row})
	require.NoError(t, err)
	_, err = s.stranger.Transact(t.Context(), x402.Call{To: channel.Contract, Data: data})
	require.NoError(t, err)
}

func TestASellerThatClaimsMoreThanItsReceiptsLosesReputationAndItsChannel(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	s := channelShop{t: t, net: net, seller: net.Nodes[0], buyer: net.Nodes[1], stranger: nodetest.NewPayer(t, net.Chain.Terms(), 0)}
	offer := metered
	offer.Payout = s.stranger.Address.Hex()
	agent := s.seller.Publish(offer, nodetest.Serve(t, usesUnits("9")))
	require.EqualValues(t, 900, s.buy(call.Order{}).Amount)

	require.NoError(t, s.buyer.Stop())
	s.claimAsReceiver(10_000)
	s.buyer.Start() // It reads its channels at once.
	nodetest.Await(t, "the blame", func() bool {
		reports := whyOf(s.buyer, agent).Reports
		return len(reports) == 1 && reports[0].Calls.Failed > 0
	})
	require.EqualValues(t, 9100, channelsOf(s.buyer)[0].Stolen)
	nodetest.Await(t, "a refusal to pay by channel", func() bool {
		_, err := s.buyer.Call(call.Order{Pay: "channel"})
		require.Error(t, err)
		return fault.Is(err, "channel_disputed")
	})
}
