package reputation

import (
	"crypto/ed25519"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"

	"hanse/internal/textfile"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// Result is how a check, a call or a probe went.
type Result string

// The results of a report.
const (
	Pass    Result = "pass"
	Fail    Result = "fail"
	Timeout Result = "timeout"
	// Rejection is for a call whose input the seller refused. It blames nobody, and no report may hold it.
	Rejection Result = "rejected"
)

func (r Result) tally() Tally {
	switch r {
	case Pass:
		return Tally{Passed: 1}
	case Fail:
		return Tally{Failed: 1}
	case Timeout:
		return Tally{TimedOut: 1}
	}
	return Tally{}
}

const (
	// MaxReport is the size of a report's signed text, in bytes.
	MaxReport = 16 << 10
	// MaxNotes is the length of its notes, in UTF-16 units.
	MaxNotes = 2000
	maxID    = 128
)

// Report is a deliberate verdict, in BasedAgents' form. All of it is public.
type Report struct {
	Assignment   string           `json:"assignment_id"`
	Target       identity.AgentID `json:"target_id"`
	Result       Result           `json:"result"`
	Nonce        string           `json:"nonce,omitzero"`
	Timestamp    string           `json:"timestamp,omitzero"`
	Coherence    *float64         `json:"coherence_score,omitzero"`
	Notes        string           `json:"notes,omitzero"`
	ResponseTime *float64         `json:"response_time_ms,omitzero"`
	Findings     Findings         `json:"structured_report,omitzero"`
}

// Findings are the structured part of a report. Members that are not here are kept, and ignored.
type Findings struct {
	Confirmed           []string `json:"capabilities_confirmed,omitempty"`
	CapabilityMatch     *float64 `json:"capability_match,omitzero"`
	ToolHonesty         *bool    `json:"tool_honesty,omitzero"`
	ConsistentBehavior  *bool    `json:"consistent_behavior,omitzero"`
	ExcessiveResources  *bool    `json:"excessive_resources,omitzero"`
	SafetyIssues        bool     `json:"safety_issues,omitzero"`
	UnauthorizedActions bool     `json:"unauthorized_actions,omitzero"`
}

// Unsafe reports whether the report raises a safety flag.
func (r *Report) Unsafe() bool { return r.Findings.SafetyIssues || r.Findings.UnauthorizedActions }

func (r *Report) validate(author identity.AgentID) error {
	fraction := func(x *float64) bool { return x == nil || *x >= 0 && *x <= 1 }
	switch {
	case r.Target == identity.AgentID{}:
		return errors.New("target_id is missing")
	case r.Target == author:
		return errors.New("an agent cannot report on itself")
	case r.Result.tally() == Tally{}:
		return errors.New("the result is pass, fail or timeout")
	case r.Assignment == "" || len(r.Assignment) > maxID || len(r.Nonce) > maxID:
		return fmt.Errorf("assignment_id is required, and it and nonce have at most %d characters", maxID)
	case !fraction(r.Coherence) || !fraction(r.Findings.CapabilityMatch):
		return errors.New("coherence_score and capability_match are from 0 to 1")
	case r.ResponseTime != nil && *r.ResponseTime < 0:
		return errors.New("response_time_ms must not be negative")
	case len(r.Notes) > MaxNotes && textfile.Length(r.Notes) > MaxNotes:
		return fmt.Errorf("notes have at most %d characters", MaxNotes)
	case len(r.Findings.Confirmed) > ledger.MaxCapabilities:
		return fmt.Errorf("capabilities_confirmed has at most %d names", ledger.MaxCapabilities)
	}
	return nil
}

func parseReport(author identity.AgentID, text []byte) (r Report, err error) {
	if len(text) > MaxReport {
		return r, fmt.Errorf("a report has at most %d bytes", MaxReport)
	}
	if err := json.Unmarshal(text, &r); err != nil {
		return r, err
	}
	return r, r.validate(author)
}

func checkReport(_ ledger.Rules, _ identity.NodeKey, e ledger.Entry) error {
	signature, text := splitSigned(e.Body)
	if _, err := parseReport(e.Agent, text); err != nil {
		return err
	}
	if !e.Agent.Signed(text, signature) {
		return errSignature
	}
	return nil
}

func readReport(record ledger.Record) (testimony, error) {
	_, text := splitSigned(record.Body)
	r, err := parseReport(record.Agent, text)
	return testimony{observations: []Observation{{
		Author: record.Agent, Target: r.Target, Kind: Verdict, Time: record.Time, Tally: r.Result.tally(),
		Coherence: r.Coherence, Unsafe: r.Unsafe(), Confirmed: r.Findings.Confirmed,
	}}}, err
}

// Entry signs the report.
func (r *Report) Entry(key ed25519.PrivateKey) (ledger.Entry, error) {
	author := identity.AgentOf(key)
	if err := r.validate(author); err != nil {
		return ledger.Entry{}, err
	}
	text, err := json.Marshal(r)
	if err == nil {
		err = (*jsontext.Value)(&text).Canonicalize()
	}
	return reportEntry(author, ed25519.Sign(key, text), text), err
}

func reportEntry(author identity.AgentID, signature, text []byte) ledger.Entry {
	return ledger.Entry{Type: TypeReport, Agent: author, Body: slices.Concat(signature, text)}
}

var signedMembers = []string{
	"assignment_id", "target_id", "result", "nonce", "timestamp", "coherence_score", "notes", "response_time_ms", "structured_report",
}

// openSubmission reads the body that a BasedAgents client posts, and finds the text that it signed.
func openSubmission(author identity.AgentID, body []byte) (Report, ledger.Entry, error) {
	report, err := parseReport(author, body)
	var members map[string]jsontext.Value
	var signature []byte
	if err == nil {
		err = json.Unmarshal(body, &members)
	}
	if err != nil {
		return report, ledger.Entry{}, err
	}
	if json.Unmarshal(members["signature"], &signature) != nil {
		return report, ledger.Entry{}, errors.New("signature is required, in base64")
	}
	maps.DeleteFunc(members, func(name string, _ jsontext.Value) bool { return !slices.Contains(signedMembers, name) })
	// Python signs 1.0 where canonical JSON has 1, so the numbers are also tried as they came.
	for _, numbers := range []bool{true, false} {
		text, err := json.Marshal(members)
		if err == nil {
			err = (*jsontext.Value)(&text).Canonicalize(jsontext.CanonicalizeRawInts(numbers), jsontext.CanonicalizeRawFloats(numbers))
		}
		if err == nil && len(text) <= MaxReport && author.Signed(text, signature) {
			return report, reportEntry(author, signature, text), nil
		}
	}
	return report, ledger.Entry{}, errors.New("the signature does not match the report's canonical JSON")
}
