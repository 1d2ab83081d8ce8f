// Package channel pays for calls over x402's batch-settlement contract. The buyer deposits once and signs a
// voucher for a running total, and the seller claims many calls in one transaction.
//
// The rules are the methods of sold and bought, which touch no network, disk or clock. The rest of the
// package stores what they decide, and carries it to the chain and to the other side.
package channel

import (
	"crypto/ecdsa"
	"encoding/binary"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	sdk "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement"

	"hanse/internal/money"
	"hanse/ledger/network"
)

// Name is x402's name for the scheme.
const Name = sdk.SchemeBatched

// Contract holds every channel's money, and Collector brings deposits to it. Both are the same on every chain.
var (
	Contract  = common.HexToAddress(sdk.BatchSettlementAddress)
	Collector = common.HexToAddress(sdk.ERC3009DepositCollectorAddress)
)

// ID names a channel. It is the digest of the channel's Terms.
type ID = common.Hash

// Terms fix a channel for good. They are x402's ChannelConfig.
type Terms struct {
	Payer common.Address `json:"payer"`
	// PayerAuthorizer signs the vouchers, and may start a withdrawal.
	PayerAuthorizer common.Address `json:"payerAuthorizer"`
	Receiver        common.Address `json:"receiver"`
	// ReceiverAuthorizer signs claims and refunds.
	ReceiverAuthorizer common.Address `json:"receiverAuthorizer"`
	Token              common.Address `json:"token"`
	// WithdrawDelay is the seconds that the seller has to claim, once the payer starts a withdrawal.
	WithdrawDelay uint32 `json:"withdrawDelay"`
	// Salt is the seller's node key in a channel between two nodes, so the chain tells a buyer whom to ask.
	Salt common.Hash `json:"salt"`
}

// Voucher lets the seller claim up to a running total. It names no call and never expires.
type Voucher struct {
	Ceiling   money.Amount  `json:"maxClaimableAmount"`
	Signature hexutil.Bytes `json:"signature,omitzero"`
}

// Deposit is a signed transfer into a channel, which anyone may submit.
type Deposit struct {
	Amount      money.Amount  `json:"amount_atomic"`
	ValidAfter  uint64        `json:"valid_after,omitzero"`
	ValidBefore uint64        `json:"valid_before"`
	Salt        common.Hash   `json:"salt"`
	Signature   hexutil.Bytes `json:"signature"`
}

// nonce ties the transfer to one channel.
func (d Deposit) nonce(id ID) common.Hash { return hashWords(id, d.Salt) }

// The EIP-712 types that are signed.
var (
	domainType  = hashText("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)")
	termsType   = hashText(sdk.ChannelConfigTypeString)
	voucherType = hashText("Voucher(bytes32 channelId,uint128 maxClaimableAmount)")
	refundType  = hashText("Refund(bytes32 channelId,uint256 nonce,uint128 amount)")
	entryType   = hashText(claimEntry)
	batchType   = hashText("ClaimBatch(ClaimEntry[] claims)" + claimEntry)
	depositType = hashText("ReceiveWithAuthorization(address from,address to,uint256 value,uint256 validAfter,uint256 validBefore,bytes32 nonce)")
	// passType is hanse's own. No contract takes it.
	passType = hashText("HansePass(bytes32 channelId,bytes32 passHash)")
)

const claimEntry = "ClaimEntry(bytes32 channelId,uint128 maxClaimableAmount,uint128 totalClaimed)"

// digests makes what is signed on one chain. The SDK's general hasher would cost more than the signature.
type digests struct{ contract, token common.Hash }

func newDigests(chain network.Chain) (digests, error) {
	id, err := chain.ID()
	return digests{
		contract: hashWords(domainType, hashText(sdk.BatchSettlementDomain.Name), hashText(sdk.BatchSettlementDomain.Version), word(id), addressWord(Contract)),
		token:    hashWords(domainType, hashText(chain.TokenName), hashText(chain.TokenVersion), word(id), addressWord(chain.Token)),
	}, err
}

func (d digests) id(t Terms) ID {
	return typed(d.contract, termsType, addressWord(t.Payer), addressWord(t.PayerAuthorizer), addressWord(t.Receiver),
		addressWord(t.ReceiverAuthorizer), addressWord(t.Token), word(uint64(t.WithdrawDelay)), t.Salt)
}

func (d digests) voucher(id ID, ceiling money.Amount) common.Hash {
	return typed(d.contract, voucherType, id, word(ceiling))
}

func (d digests) refund(id ID, r refund) common.Hash {
	return typed(d.contract, refundType, id, word(r.Nonce), word(r.Amount))
}

func (d digests) claims(rows []claim) common.Hash {
	entries := make([]common.Hash, len(rows))
	for i, row := range rows {
		entries[i] = hashWords(entryType, row.id, word(row.voucher.Ceiling), word(row.total))
	}
	return typed(d.contract, batchType, hashWords(entries...))
}

func (d digests) deposit(id ID, payer common.Address, deposit Deposit) common.Hash {
	return typed(d.token, depositType, addressWord(payer), addressWord(Collector), word(deposit.Amount),
		word(deposit.ValidAfter), word(deposit.ValidBefore), deposit.nonce(id))
}

func (d digests) pass(id ID, passHash common.Hash) common.Hash {
	return typed(d.contract, passType, id, passHash)
}

func typed(domain common.Hash, members ...common.Hash) common.Hash {
	message := hashWords(members...)
	return crypto.Keccak256Hash([]byte{0x19, 0x01}, domain[:], message[:])
}

func hashText(text string) common.Hash { return crypto.Keccak256Hash([]byte(text)) }

func hashWords(words ...common.Hash) common.Hash {
	data := make([]byte, 0, len(words)*common.HashLength)
	for _, w := range words {
		data = append(data, w[:]...)
	}
	return crypto.Keccak256Hash(data)
}

func word[N ~uint64](number N) (w common.Hash) {
	binary.BigEndian.PutUint64(w[common.HashLength-8:], uint64(number))
	return w
}

func addressWord(address common.Address) common.Hash { return common.BytesToHash(address[:]) }

// sign returns the 65 bytes that contracts take.
func sign(key *ecdsa.PrivateKey, digest common.Hash) ([]byte, error) {
	signature, err := crypto.Sign(digest[:], key)
	if err != nil {
		return nil, err
	}
	signature[crypto.RecoveryIDOffset] += firstV
	return signature, nil
}
