package market

import (
	"cmp"
	"context"
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/house"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/ledger/network"
)

// This file is how buyers and workers choose and check a house.

// limits bound a bounty.
type limits struct {
	Min      money.Amount `cbor:"1,keyasint"`
	MinHuman money.Amount `cbor:"2,keyasint"`
	MinJob   money.Amount `cbor:"3,keyasint"`
	Max      money.Amount `cbor:"4,keyasint"`
}

func (m *Market) limits() limits {
	return limits{m.cfg.MinBounty, m.cfg.MinHumanBounty, m.cfg.MinJob, m.cfg.MaxBounty}
}

func (l limits) check(bounty money.Amount, human, job bool) error {
	least := l.Min
	if human {
		least = l.MinHuman
	} else if job {
		least = l.MinJob
	}
	switch least = max(least, 1); {
	case bounty < least:
		return with(fault.New("bounty_below_minimum", "%s is under the minimum of %s", bounty, least),
			map[string]any{"minimum_amount": least.Atomic(), "minimum_usdc": least.Dollars()})
	case bounty > l.Max:
		return invalid("bounty", "is at most %s", l.Max)
	}
	return nil
}

// houseOffer is what a house says of itself.
type houseOffer struct {
	Wallet common.Address `cbor:"1,keyasint"`
	Chain  string         `cbor:"2,keyasint"`
	Token  common.Address `cbor:"3,keyasint"`
	Limits limits         `cbor:"4,keyasint"`
	// Closed is why it takes no deposits, if it takes none.
	Closed string `cbor:"5,keyasint,omitzero"`
	// Head is the signed header of a block that holds all that it has decided.
	Head []byte `cbor:"6,keyasint,omitzero"`
}

// House is a node that holds bounties.
type House struct {
	Node identity.NodeKey
	houseOffer
}

const codeNoEscrow = "escrow_unavailable"

func noEscrow(format string, args ...any) error {
	return fault.New(codeNoEscrow, format, args...)
}

// errNoHouse means that no house wants deposits, which lets a bounty fall back to signing at acceptance.
var errNoHouse = noEscrow("no house that this node trusts takes deposits; post with escrow set to false, or name a house")

// housing is the houses that this node trusts, best first, and whether it is one.
type housing struct {
	trusted []identity.NodeKey
	self    bool
}

// SetHouses replaces the settings' Houses and House. Deposits that were taken are paid out all the same.
func (m *Market) SetHouses(trusted []identity.NodeKey, self bool) {
	m.housing.Store(&housing{trusted, self})
}

func (m *Market) isHouse() bool { return m.housing.Load().self }

// trusted leaves out the houses that are blocked.
func (m *Market) trusted() []identity.NodeKey {
	return slices.DeleteFunc(slices.Clone(m.housing.Load().trusted), func(house identity.NodeKey) bool {
		return m.cfg.Blocks.Check(network.Node(house)) != nil
	})
}

func (m *Market) trusts(node identity.NodeKey) bool {
	return slices.Contains(m.trusted(), node) || node == m.self && m.isHouse()
}

func (m *Market) houses(named *identity.NodeKey) []identity.NodeKey {
	switch {
	case named != nil:
		return []identity.NodeKey{*named}
	case m.isHouse() && !slices.Contains(m.trusted(), m.self):
		return append(slices.Clone(m.trusted()), m.self)
	}
	return m.trusted()
}

func (m *Market) askHouse(ctx context.Context, node identity.NodeKey) (*House, error) {
	a, err := m.ask(ctx, node, askTimeout, message{House: true})
	if err != nil {
		return nil, err
	}
	if a.House == nil {
		return nil, errBadAnswer(node)
	}
	h := &House{node, *a.House}
	if h.Closed = shorten(h.Closed, 200); h.Closed == "" && m.checkChain(&Task{Terms: Terms{Chain: h.Chain, Token: h.Token}}) != nil {
		h.Closed = "it uses another chain or token"
	}
	return h, nil
}

// chooseHouse returns the first house that is open, suits, and passes its audit.
func (m *Market) chooseHouse(ctx context.Context, named *identity.NodeKey, suits func(limits) error) (*House, error) {
	var refusal error
	for _, node := range m.houses(named) {
		h, err := m.askHouse(ctx, node)
		switch {
		case err != nil:
		case h.Closed == closedByPause && named == nil:
			continue
		case h.Closed != "":
			err = noEscrow("the house %s takes no deposits: %s", node, h.Closed)
		default:
			if err = suits(h.Limits); err == nil {
				err = m.requireSound(ctx, node)
			}
		}
		if err == nil {
			return h, nil
		}
		refusal = cmp.Or(refusal, err)
	}
	return nil, cmp.Or(refusal, errNoHouse)
}

// houseFor finds the house that a signed deposit pays. One that has it already needs no audit to say so.
func (m *Market) houseFor(ctx context.Context, named *identity.NodeKey, t *Task, deposit escrow.Transfer) (*House, error) {
	var first *House
	var refusal error
	for _, node := range m.houses(named) {
		h, err := m.askHouse(ctx, node)
		if err == nil && h.Wallet == deposit.To {
			if err = m.requireSound(ctx, node); err != nil {
				if _, absent := m.read(ctx, inquiry{ID: depositID(node, deposit)}); absent != nil {
					return nil, err
				}
			}
			return h, nil
		}
		if refusal = cmp.Or(refusal, err); err == nil && h.Closed == "" {
			first = cmp.Or(first, h)
		}
	}
	if refusal != nil || first == nil {
		return nil, cmp.Or(refusal, errNoHouse)
	}
	t.Vault = first.Wallet
	return nil, m.rechallenge(errInvalidPayment("recipient_mismatch", first.Wallet.Hex(), deposit.To.Hex()), t, first.Node, Post)
}

// checkBounty is what a worker's node makes sure of before any work: the money is real, and where it should be.
func (m *Market) checkBounty(ctx context.Context, t *Task) error {
	if !t.Escrowed() {
		if m.cfg.Chain == nil {
			return nil
		}
		return m.checkChain(t)
	}
	if err := m.checkChain(t); err != nil {
		return err
	}
	host := t.ID.Host()
	if !m.trusts(host) {
		return fault.New("house_untrusted", "the bounty is held by %s, which this node does not trust; its operator can add it to tasks.houses", host)
	}
	if err := m.requireSound(ctx, host); fault.Is(err, codeNoEscrow) {
		return fault.New("house_untrusted", "%s", err)
	} else if err != nil {
		return err
	}
	// The audit has found one task at most for each deposit on the house's chain, so this one must be there.
	switch listed, err := m.listed(ctx, t); {
	case err != nil:
		return err
	case !listed:
		return errNotFunded(t)
	}
	held, err := house.Holds(ctx, m.cfg.Rail, t.transfer(t.Deposit), t.Deposit.Transaction)
	if err != nil {
		return m.errChainUnread(err)
	}
	if !held {
		return errNotFunded(t)
	}
	return nil
}

func (m *Market) errChainUnread(cause error) error {
	if isFault(cause) {
		return cause
	}
	m.cfg.Log.Warn("cannot check a house against the payment chain", "error", cause)
	return fault.New("chain_unreachable", "this node cannot read the payment chain just now; its log says why")
}

// Methods is how bounties can be paid through this node.
type Methods struct {
	Chain                          *network.Chain
	SignAtAccept                   bool
	MinBounty, MinHuman, MaxBounty money.Amount
	// House is the one that a posting would get now, or nil.
	House *House
}

// Methods asks the houses, but audits none.
func (m *Market) Methods(ctx context.Context) Methods {
	methods := Methods{
		Chain: m.cfg.Chain, SignAtAccept: m.canSettle(ctx) == nil,
		MinBounty: m.cfg.MinBounty, MinHuman: m.cfg.MinHumanBounty, MaxBounty: m.cfg.MaxBounty,
	}
	if m.cfg.Chain == nil {
		return methods
	}
	for _, node := range m.houses(nil) {
		if h, err := m.askHouse(ctx, node); err == nil && h.Closed == "" {
			methods.House = h
			methods.MinBounty, methods.MinHuman = max(methods.MinBounty, h.Limits.Min), max(methods.MinHuman, h.Limits.MinHuman)
			methods.MaxBounty = min(methods.MaxBounty, h.Limits.Max)
			break
		}
	}
	return methods
}

// PaymentsEnabled reports whether a bounty can be posted here. It asks no other node.
func (m *Market) PaymentsEnabled(ctx context.Context) bool {
	return m.cfg.Chain != nil && (len(m.trusted()) > 0 || m.canSettle(ctx) == nil)
}
