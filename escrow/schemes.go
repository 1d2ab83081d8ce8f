package escrow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"hanse/ledger/identity"
)

// Schemes are those that a node pays and is paid by. A buyer tries them in order, so the one that
// suits any call comes last.
type Schemes []Scheme

// Named finds a scheme.
func (all Schemes) Named(name string) (Scheme, error) {
	for _, scheme := range all {
		if scheme.Name() == name {
			return scheme, nil
		}
	}
	return nil, fmt.Errorf("this node has no payment scheme named %.40q", name)
}

// Refresh returns a charge as it stands now. One with no scheme is a free call's, and stays as it is.
func (all Schemes) Refresh(c Charge) (Charge, error) {
	if c.Scheme == "" {
		return c, nil
	}
	scheme, err := all.Named(c.Scheme)
	if err != nil {
		return c, err
	}
	return scheme.Refresh(c)
}

// IsOpen reports whether some scheme can pay that seller with no wait for the chain.
func (all Schemes) IsOpen(home identity.NodeKey, payTo common.Address) bool {
	return slices.ContainsFunc(all, func(scheme Scheme) bool {
		standing, ok := scheme.(interface {
			IsOpen(identity.NodeKey, common.Address) bool
		})
		return ok && standing.IsOpen(home, payTo)
	})
}

// Read parses a payment header by the scheme that it is for.
func (all Schemes) Read(header string) (Scheme, Proof, error) {
	for _, scheme := range all {
		proof, err := scheme.Read(header)
		if !errors.Is(err, ErrOtherScheme) {
			return scheme, proof, err
		}
	}
	return nil, Proof{}, ErrOtherScheme
}

// Require returns the rows of a 402, and fails only if there is none. The last scheme's row comes
// first, because a stock client takes the first that it knows.
func (all Schemes) Require(ctx context.Context, offer Offer) (rows []Requirements, err error) {
	var problems []error
	for _, scheme := range slices.Backward(all) {
		row, err := scheme.Require(ctx, offer)
		if err != nil {
			problems = append(problems, err)
			continue
		}
		rows = append(rows, row)
	}
	if len(rows) == 0 {
		return nil, errors.Join(ErrUnavailable, errors.Join(problems...))
	}
	return rows, nil
}

// Correct adds the refusal's own members to its scheme's row.
func (r *Refusal) Correct(rows []Requirements, scheme string) {
	for _, row := range rows {
		if row.Scheme == scheme {
			maps.Copy(row.Extra, r.Extra)
		}
	}
}
