package desk

import (
	"encoding/json/jsontext"
	"slices"

	"hanse/escrow/toploc"
	"hanse/escrow/toploc/hub"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/fault"
)

// The types in this file are the bodies of the desk's API.

// MaxBodyBytes bounds a request and a reply.
const MaxBodyBytes = 1 << 20

// The headers that carry an agent's signature over hook.ResultMessage.
const (
	KeyHeader       = "X-Desk-Public-Key"
	ExpiresHeader   = "X-Desk-Expires"
	SignatureHeader = "X-Desk-Signature"
)

// RejectedPolicy is the decision on a job that requires a proof which the desk does not take.
const RejectedPolicy toploc.Decision = "rejected_policy"

// Health answers GET /health.
type Health struct {
	OK         bool          `json:"ok"`
	Problem    string        `json:"problem,omitempty"`
	Network    uint32        `json:"network"`
	Desk       xahau.Account `json:"desk"`
	Queue      int           `json:"queue"`
	Uptime     int           `json:"uptimeSec"`
	FeeBalance xahau.Drops   `json:"feeBalanceDrops"`
}

// Info answers GET /info.
type Info struct {
	Network       uint32        `json:"network"`
	Desk          xahau.Account `json:"desk"`
	Worker        xahau.Account `json:"worker"`
	HookHash      xahau.Hash    `json:"hookHash"`
	AllowedProofs []string      `json:"allowedProofs"`
	Policy        string        `json:"policy"`
	AllowedModels []hub.Ref     `json:"allowedModels"`
	Limits        Limits        `json:"limits"`
}

// Limits are a worker's.
type Limits struct {
	PromptBytes int `json:"maxPromptBytes"`
	NewTokens   int `json:"maxNewTokens"`
	BodyBytes   int `json:"maxBodyBytes"`
	Queue       int `json:"maxQueue"`
	// SecondsLeft is how long before its deadline a job's proof must arrive.
	SecondsLeft       int         `json:"minSecondsLeft"`
	RequestsPerSecond int         `json:"requestsPerSecond"`
	MinJob            xahau.Drops `json:"minJobDrops"`
}

func ruledOut(format string, args ...any) error {
	return fault.New("not_allowed", format, args...)
}

// Allows says why the desk would refuse a job description, if it would.
func (i Info) Allows(spec toploc.Job) error {
	switch {
	case !slices.Contains(i.AllowedModels, spec.Ref()):
		return ruledOut("the desk does not allow %s; it allows %s", spec.Ref(), i.AllowedModels)
	case len(spec.Prompt) > i.Limits.PromptBytes:
		return ruledOut("the prompt is over the desk's limit of %d bytes", i.Limits.PromptBytes)
	case spec.MaxNewTokens < 1 || spec.MaxNewTokens > i.Limits.NewTokens:
		return ruledOut("the desk allows 1 to %d new tokens", i.Limits.NewTokens)
	}
	return nil
}

// HandOff is the body of POST /job.
type HandOff struct {
	Cref xahau.Hash     `json:"cref"`
	Spec jsontext.Value `json:"jobSpec"`
	// Card is from the provider's listing. With it, a provider cannot keep a verdict off its record.
	Card *Card `json:"providerCard,omitzero"`
}

// JobView answers POST /job and GET /job.
type JobView struct {
	Job struct {
		Cref           xahau.Hash    `json:"cref"`
		Desk           xahau.Account `json:"desk"`
		Agent          xahau.Account `json:"agent"`
		Provider       xahau.Account `json:"provider"`
		Amount         xahau.Drops   `json:"amountDrops"`
		Deadline       xahau.Time    `json:"deadlineRippleTime"`
		DeadlineISO    string        `json:"deadlineISO"`
		RequiredProofs []string      `json:"requiredProofs"`
		JobHash        xahau.Hash    `json:"jobHash"`
		State          string        `json:"state"`
		// Payable is the most that the caps would let a release pay now.
		Payable xahau.Drops `json:"payableDrops"`
	} `json:"job"`
	Spec      *toploc.Job `json:"jobSpec"`
	HandedOff bool        `json:"handedOff"`
}

// Proof is the body of POST /proof.
type Proof struct {
	Cref      xahau.Hash `json:"cref"`
	Payload   string     `json:"payload"`
	PublicKey xahau.Blob `json:"publicKey"`
	Signature xahau.Blob `json:"signature"`
	Card      *Card      `json:"providerCard,omitzero"`
}

// SignProof signs a payload as its job's provider.
func SignProof(key *xahau.Key, cref xahau.Hash, payload string) Proof {
	p := Proof{Cref: cref, Payload: payload, PublicKey: key.Public}
	p.Signature = key.Sign(hook.ProofMessage(cref, p.PayloadHash()))
	return p
}

// PayloadHash is what the signature covers of the payload.
func (p Proof) PayloadHash() xahau.Hash { return xahau.Half([]byte(p.Payload)) }

// SignedBy reports whether the account's master key signed the proof.
func (p Proof) SignedBy(provider xahau.Account) bool {
	return xahau.AccountOf(p.PublicKey) == provider && xahau.Verify(p.PublicKey, hook.ProofMessage(p.Cref, p.PayloadHash()), p.Signature)
}

// Ruling answers POST /proof.
type Ruling struct {
	Decision toploc.Decision `json:"decision"`
	Why      string          `json:"why"`
	Checks   struct {
		Job    bool `json:"job"`
		Toploc bool `json:"toploc"`
	} `json:"checks"`
	// Tx is the worker's transaction. The payout's members are absent if no payout reached a ledger.
	Tx           xahau.Hash    `json:"tx,omitzero"`
	PayoutTx     xahau.Hash    `json:"payoutTx,omitzero"`
	PayoutResult string        `json:"payoutResult,omitempty"`
	Receipt      *hook.Receipt `json:"receipt,omitzero"`
}

// Evidence is all that a verifier needs to check a job again.
type Evidence struct {
	Proof
	Spec toploc.Job `json:"jobSpec"`
}

// Result answers GET /result. It has an output and evidence only if the job was released.
type Result struct {
	Ruling
	Output   *string   `json:"output,omitzero"`
	Evidence *Evidence `json:"evidence,omitzero"`
}
