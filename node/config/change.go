package config

import (
	"errors"
	"fmt"
	"net/url"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow/ethrpc"
	"hanse/escrow/xahau"
	"hanse/internal/fault"
	"hanse/ledger/network"
)

// CheckChange refuses a chain or a desk with which members could not start.
func CheckChange(change network.Change) error {
	var faults []error
	if c := change.Payment; c != nil && *c != (network.Chain{}) {
		_, badID := c.ID()
		faults = append(faults, badID, optionalURL(c.RPC), optionalURL(c.Facilitator))
		if len(ethrpc.SplitURLs(c.RPC)) > 1 {
			faults = append(faults, errors.New("a network names one RPC; each node can list more in payments.rpc"))
		}
		if c.RPC == "" || c.Token == (common.Address{}) || c.TokenName == "" || c.TokenVersion == "" {
			faults = append(faults, errors.New("a chain needs its RPC, and the token's address, name and version"))
		}
	}
	if d := change.Desk; d != nil && *d != (network.Desk{}) {
		_, badAccount := xahau.ParseAddress(d.Account)
		faults = append(faults, badAccount, optionalURL(d.API))
		if node, err := url.Parse(d.URL); err != nil || node.Scheme != "ws" && node.Scheme != "wss" || node.Host == "" {
			faults = append(faults, fmt.Errorf("%.100q is not a Xahau node's ws:// or wss:// URL", d.URL))
		}
		if d.API == "" || d.NetworkID == 0 {
			faults = append(faults, errors.New("a desk needs its API's URL and its Xahau network id"))
		}
	}
	if err := errors.Join(faults...); err != nil {
		return fault.New("bad_request", "%v", err)
	}
	return nil
}
