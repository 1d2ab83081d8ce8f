package x402

import (
	"bytes"
	"encoding"
	"fmt"
	"math/big"
	"strconv"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/x402-foundation/x402/go/v2/mechanisms/evm"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
	"hanse/internal/money"
	"hanse/ledger/network"
)

const (
	// transferGasLimit leaves room for a smart wallet's signature check, and bounds what one can burn.
	transferGasLimit = 300_000
	// transferGas is what a plain transfer of USDC uses, to a payee who holds some already.
	transferGas = 86_000
)

var (
	plainTransfer  = ethrpc.MustABI(evm.TransferWithAuthorizationVRSABI)
	walletTransfer = ethrpc.MustABI(evm.TransferWithAuthorizationBytesABI)

	balanceOf          = selector("balanceOf(address)")
	authorizationState = selector("authorizationState(address,bytes32)")
	domainSeparator    = selector("DOMAIN_SEPARATOR()")
	decimals           = selector("decimals()")
	paused             = selector("paused()")
	isBlacklisted      = selector("isBlacklisted(address)")
)

func selector(function string) []byte { return crypto.Keccak256([]byte(function))[:4] }

func addressWord(address common.Address) common.Hash { return common.BytesToHash(address[:]) }

// token builds calls to the chain's EIP-3009 contract.
type token struct {
	network.Chain
	chainID *big.Int
}

// word is the result of a view function that returns one value.
type word common.Hash

func (w *word) UnmarshalBinary(output []byte) error {
	if len(output) != len(w) {
		return fmt.Errorf("the token answered with %d bytes: check the network's token address", len(output))
	}
	*w = word(output)
	return nil
}

func (w word) isTrue() bool { return w != word{} }

// amount stops at money.Max, which no payment exceeds.
func (w word) amount() money.Amount { return money.FromBig(common.Hash(w).Big()) }

// flag is the answer of a function that a token may lack. Anything but a plain yes is no.
type flag bool

func (f *flag) UnmarshalBinary(output []byte) error {
	*f = flag(bytes.Equal(output, common.BigToHash(common.Big1).Bytes()))
	return nil
}

func (k token) view(result encoding.BinaryUnmarshaler, at ethrpc.At, function []byte, args ...common.Hash) *ethrpc.Call {
	data := bytes.Clone(function)
	for _, arg := range args {
		data = append(data, arg[:]...)
	}
	return ethrpc.View(result, at, k.Token, data)
}

func (k token) balanceCall(result *word, at ethrpc.At, owner common.Address) *ethrpc.Call {
	return k.view(result, at, balanceOf, addressWord(owner))
}

func (k token) usedCall(result *word, at ethrpc.At, t escrow.Transfer) *ethrpc.Call {
	return k.view(result, at, authorizationState, addressWord(t.From), t.Nonce)
}

// simulation runs data just as the facilitator would send it, gas limit included.
func (k token) simulation(sender common.Address, data []byte) *ethrpc.Call {
	return ethrpc.Simulation(sender, k.Token, data, transferGasLimit)
}

func (k token) events(topics ...[]common.Hash) ethrpc.Filter {
	return ethrpc.Filter{Address: k.Token, Topics: topics}
}

// bareSignature drops an ERC-6492 wrapper, which only says how to deploy the wallet.
func bareSignature(t escrow.Transfer) (signature []byte, wrapped bool, err error) {
	parsed, err := evm.ParseERC6492Signature(t.Signature)
	if err != nil {
		return nil, false, err
	}
	return parsed.InnerSignature, len(parsed.InnerSignature) != len(t.Signature), nil
}

// transferData encodes transferWithAuthorization, in the form that other facilitators choose too.
func transferData(t escrow.Transfer) ([]byte, error) {
	signature, _, err := bareSignature(t)
	if err != nil {
		return nil, err
	}
	args := []any{t.From, t.To, t.Amount.Big(), big.NewInt(t.ValidAfter), big.NewInt(t.ValidBefore), t.Nonce}
	if len(signature) != crypto.SignatureLength {
		return walletTransfer.Pack(evm.FunctionTransferWithAuthorization, append(args, signature)...)
	}
	r, s, v := [32]byte(signature), [32]byte(signature[32:]), signature[crypto.RecoveryIDOffset]
	if v <= 1 {
		v += 27
	}
	return plainTransfer.Pack(evm.FunctionTransferWithAuthorization, append(args, v, r, s)...)
}

func authorization(t escrow.Transfer) evm.ExactEIP3009Authorization {
	return evm.ExactEIP3009Authorization{
		From: t.From.Hex(), To: t.To.Hex(), Value: t.Amount.Atomic(), Nonce: t.Nonce.Hex(),
		ValidAfter: strconv.FormatInt(t.ValidAfter, 10), ValidBefore: strconv.FormatInt(t.ValidBefore, 10),
	}
}

// digest is what the payer signs.
func (k token) digest(t escrow.Transfer) ([]byte, error) {
	return evm.HashEIP3009Authorization(authorization(t), k.chainID, k.Token.Hex(), k.TokenName, k.TokenVersion)
}

// domain is what DOMAIN_SEPARATOR returns if the network's file describes the token rightly.
func (k token) domain() word {
	return word(crypto.Keccak256Hash(
		crypto.Keccak256([]byte("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)")),
		crypto.Keccak256([]byte(k.TokenName)), crypto.Keccak256([]byte(k.TokenVersion)),
		common.BigToHash(k.chainID).Bytes(), addressWord(k.Token).Bytes(),
	))
}

// moves reports whether the transfer is in this token on this chain.
func (k token) moves(t escrow.Transfer) bool { return t.Chain == k.Network && t.Token == k.Token }
