// Package hook is the desk on the ledger: its code, its transactions, its state and its receipts.
package hook

import (
	_ "embed"
	"encoding/binary"
	"math"
	"strings"

	"hanse/escrow/xahau"
	"hanse/internal/fault"
)

// Wasm is what build.sh makes of the sources in c/.
//
//go:embed desk.wasm
var Wasm []byte

var (
	// Hash is the hook hash of every desk.
	Hash = xahau.Half(Wasm)
	// Namespace holds a desk's state.
	Namespace = xahau.Half([]byte("hanse desk 1"))
	// FiresOn is the hook's HookOn.
	FiresOn = xahau.HookOn(xahau.Core.TransactionTypes["Payment"], xahau.Core.TransactionTypes["Invoke"], xahau.Core.TransactionTypes["Import"])
)

// NoCap is a cap that never blocks.
const NoCap xahau.Drops = math.MaxUint64

// Desk is a desk's account. The methods that return an Object make a transaction for a Sender.
type Desk xahau.Account

// Account is the desk as the ledger knows it.
func (d Desk) Account() xahau.Account { return xahau.Account(d) }

func (d Desk) String() string { return d.Account().String() }

// Terms is what an agent allows with its money.
type Terms struct {
	Providers []xahau.Account `json:"providers"`
	JobCap    xahau.Drops     `json:"job_cap_atomic"`
	DayCap    xahau.Drops     `json:"day_cap_atomic"`
	// Issuer may open jobs for the agent.
	Issuer xahau.Account `json:"issuer,omitzero"`
}

func (t Terms) params() []xahau.Object {
	var providers []byte
	for _, provider := range t.Providers {
		providers = append(providers, provider[:]...)
	}
	return []xahau.Object{
		xahau.Param(ParamProvider, providers), xahau.Param(ParamIssuer, t.Issuer[:]),
		xahau.Param(ParamJobCap, t.JobCap.Bytes()), xahau.Param(ParamDayCap, t.DayCap.Bytes()),
	}
}

// Order is a job to open.
type Order struct {
	Provider xahau.Account `json:"provider"`
	Amount   xahau.Drops   `json:"amount_atomic"`
	Deadline xahau.Time    `json:"deadline"`
	JobHash  xahau.Hash    `json:"job_hash"`
	Proofs   uint8         `json:"proofs"`
	// Agent is zero unless an issuer signs.
	Agent xahau.Account `json:"agent,omitzero"`
}

func action(act byte) xahau.Object { return xahau.Param(ParamAction, []byte{act}) }

func (d Desk) invoke(act byte, params ...xahau.Object) xahau.Object {
	return xahau.Object{"TransactionType": "Invoke", "Destination": d.Account(), "HookParameters": append([]xahau.Object{action(act)}, params...)}
}

func (d Desk) payment(amount xahau.Drops, params ...xahau.Object) xahau.Object {
	return xahau.Object{"TransactionType": "Payment", "Destination": d.Account(), "Amount": amount, "HookParameters": params}
}

// Fund deposits money and sets all of the terms.
func (d Desk) Fund(amount xahau.Drops, terms Terms) xahau.Object {
	return d.payment(amount, terms.params()...)
}

// SetTerms changes the terms for jobs that are opened later.
func (d Desk) SetTerms(terms Terms) xahau.Object { return d.invoke(ActTerms, terms.params()...) }

// TopUp gives money to the fee balance, for good.
func (d Desk) TopUp(amount xahau.Drops) xahau.Object { return d.payment(amount, action(ActTopUp)) }

// Open holds money for a job, whose cref is the transaction's hash.
func (d Desk) Open(o Order) xahau.Object {
	params := []xahau.Object{
		xahau.Param(ParamProvider, o.Provider[:]), xahau.Param(ParamAmount, o.Amount.Bytes()),
		xahau.Param(ParamDeadline, binary.BigEndian.AppendUint32(nil, uint32(o.Deadline))),
		xahau.Param(ParamJobHash, o.JobHash[:]), xahau.Param(ParamProofs, []byte{o.Proofs}),
	}
	if o.Agent != (xahau.Account{}) {
		params = append(params, xahau.Param(ParamAgent, o.Agent[:]))
	}
	return d.invoke(ActOpen, params...)
}

// End is ActRelease, ActReturn, ActTimeout or ActResend.
func (d Desk) End(act byte, cref xahau.Hash) xahau.Object {
	return d.invoke(act, xahau.Param(ParamCref, cref[:]))
}

// Withdraw takes back all that no job holds.
func (d Desk) Withdraw() xahau.Object { return d.invoke(ActWithdraw) }

// Refused is the code of the error for a transaction that was validated and failed.
const Refused = "desk_refused"

// Accepted explains why a validated transaction did not take effect, if it did not.
func (d Desk) Accepted(tx *xahau.Transaction) error {
	run, ran := tx.Meta.Execution(d.Account())
	switch result := tx.Meta.TransactionResult; {
	case ran && run.HookResult != xahau.HookAccepted:
		return fault.New(Refused, "the desk refused: %s", strings.TrimPrefix(run.Text(), "desk: "))
	case result == "tecUNFUNDED_PAYMENT":
		return fault.New(Refused, "%s does not hold that much beyond its reserve", tx.Account)
	case result != xahau.Success:
		return fault.New(Refused, "the ledger refused transaction %s: %s", tx.Hash, result)
	}
	return nil
}

// Opened returns the cref of a job that the transaction opened for this provider.
func (d Desk) Opened(tx *xahau.Transaction, provider xahau.Account) (cref xahau.Hash, ok bool) {
	run, ran := tx.Meta.Execution(d.Account())
	if !ran || d.Accepted(tx) != nil || string(tx.Param(ParamAction)) != string(rune(ActOpen)) ||
		string(tx.Param(ParamProvider)) != string(provider[:]) || len(run.HookReturnString) != len(cref) {
		return cref, false
	}
	return xahau.Hash(run.HookReturnString), true
}
