package registry

import (
	"cmp"

	"hanse/ledger"
	"hanse/ledger/identity"
)

// readWallet returns nil for no address.
func readWallet(address, network string) (*ledger.Wallet, error) {
	if address == "" {
		return nil, nil
	}
	parsed, err := identity.ParseAddress(address)
	return &ledger.Wallet{Address: parsed, Network: cmp.Or(network, "eip155:8453")}, err
}
