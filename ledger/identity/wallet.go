package identity

import (
	"crypto/ecdsa"
	"fmt"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/accounts"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
)

// ParseAddress reads an EVM address. Mixed case must be the EIP-55 checksum, which catches typos.
func ParseAddress(text string) (common.Address, error) {
	digits, ok := strings.CutPrefix(text, "0x")
	if !ok || !common.IsHexAddress(text) {
		return common.Address{}, fmt.Errorf("%.60q is not an address, which is 0x and 40 hex digits", text)
	}
	address := common.HexToAddress(text)
	if digits != strings.ToLower(digits) && digits != strings.ToUpper(digits) && text != address.Hex() {
		return common.Address{}, fmt.Errorf("%s fails its checksum: look for a typo", text)
	}
	return address, nil
}

// SignText signs as a wallet's personal_sign does (EIP-191).
func SignText(key *ecdsa.PrivateKey, text string) ([]byte, error) {
	signature, err := crypto.Sign(accounts.TextHash([]byte(text)), key)
	if err == nil {
		signature[crypto.RecoveryIDOffset] += 27
	}
	return signature, err
}

// SignedText reports whether the plain key behind wallet signed text (EIP-191).
func SignedText(wallet common.Address, text string, signature []byte) bool {
	if len(signature) != crypto.SignatureLength {
		return false
	}
	signature = slices.Clone(signature)
	if signature[crypto.RecoveryIDOffset] >= 27 {
		signature[crypto.RecoveryIDOffset] -= 27
	}
	key, err := crypto.SigToPub(accounts.TextHash([]byte(text)), signature)
	return err == nil && crypto.PubkeyToAddress(*key) == wallet
}

// OperatorText is what a manifest's operator signs to let one agent list it and be paid at payout.
func OperatorText(network NetworkID, agent AgentID, manifest Hash, payout common.Address) string {
	return fmt.Sprintf("hanse: list this manifest under my name. This moves no money. "+
		"Network %s, agent %s, manifest %s, payout %s", network, agent, manifest, payout.Hex())
}
