package reputation

import (
	"cmp"
	"crypto/ed25519"
	"encoding/json/v2"
	"errors"
	"maps"
	"slices"
	"time"

	"hanse/ledger"
	"hanse/ledger/identity"
)

// The body of each of these entries is its agent's signature, and then the JSON that it covers.
const (
	// TypeReport holds a BasedAgents verification report.
	TypeReport ledger.Type = 16
	// TypePin, TypeCalls and TypeProbes hold a list of statements.
	TypePin    ledger.Type = 17
	TypeCalls  ledger.Type = 18
	TypeProbes ledger.Type = 19
)

// testimony is what an entry says. vouched is set where another node than the chain's vouches for it.
type testimony struct {
	observations []Observation
	vouched      ledger.Place
}

var readers = map[ledger.Type]func(ledger.Record) (testimony, error){TypeReport: readReport}

func followedTypes() []ledger.Type {
	return append(slices.Sorted(maps.Keys(readers)), typeTotals, ledger.TypeJoin, ledger.TypeWitness)
}

// readClaims visits what an entry of a followed type says. One that cannot be read says nothing.
func readClaims(r ledger.Record, visit func(*claim)) {
	read, ok := readers[r.Type]
	switch {
	case r.Type == typeTotals:
		readTotals(r, visit)
	case !ok:
		visit(new(joined(r.Agent, r.At)))
	default:
		t, err := read(r)
		for i := 0; err == nil && i < len(t.observations); i++ {
			visit(new(claimOf(t.observations[i], cmp.Or(t.vouched, r.At))))
		}
	}
}

var _ = ledger.Define(TypeReport, "verification_report", checkReport)

var (
	pinList   = defineList(TypePin, "pin", Pin)
	callList  = defineList(TypeCalls, "call_totals", Calls)
	probeList = defineList(TypeProbes, "probe_totals", Probes)
)

const (
	maxStatements = 64
	// maxConfirmed and maxName keep a full list within an entry.
	maxConfirmed = 8
	maxName      = 200
)

var (
	errSignature = errors.New("the signature is not the author's")
	errStatement = errors.New("the entry holds an impossible statement")
)

// statement is a pin, or a total of calls or probes.
type statement struct {
	Target identity.AgentID `json:"target"`
	// Time is that of the last outcome, in Unix milliseconds.
	Time int64 `json:"time"`
	Tally
	Usage
	Streak    uint8    `json:"streak,omitzero"`
	Confirmed []string `json:"confirmed,omitempty"`
}

func (s *statement) possible() bool {
	return s.Target != identity.AgentID{} && s.Time >= 0 && s.Paid <= s.Passed && int(s.Streak) <= s.missed() && len(s.Confirmed) <= maxConfirmed
}

func (s statement) observation(author identity.AgentID, kind Kind) Observation {
	return Observation{
		Author: author, Target: s.Target, Kind: kind, Time: time.UnixMilli(s.Time), Tally: s.Tally, Usage: s.Usage, Streak: s.Streak, Confirmed: s.Confirmed,
	}
}

// list is an entry type that holds statements.
type list struct {
	entry   ledger.Type
	purpose identity.Purpose
	kind    Kind
}

func defineList(number ledger.Type, name string, kind Kind) list {
	l := list{number, identity.Purpose(name), kind}
	ledger.Define(number, name, l.check)
	readers[number] = l.read
	return l
}

func splitSigned(body []byte) (signature, text []byte) {
	at := min(len(body), ed25519.SignatureSize)
	return body[:at], body[at:]
}

func (l list) sign(key ed25519.PrivateKey, network identity.NetworkID, statements []statement) (ledger.Entry, error) {
	text, err := json.Marshal(statements)
	return ledger.Entry{Type: l.entry, Agent: identity.AgentOf(key), Body: slices.Concat(l.purpose.Sign(key, network, text), text)}, err
}

func (l list) check(rules ledger.Rules, _ identity.NodeKey, e ledger.Entry) error {
	if signature, text := splitSigned(e.Body); !l.purpose.Verify(e.Agent, rules.Network, text, signature) {
		return errSignature
	}
	_, err := l.read(ledger.Record{Entry: e})
	return err
}

func (l list) read(r ledger.Record) (t testimony, err error) {
	var statements []statement
	_, text := splitSigned(r.Body)
	if err := json.Unmarshal(text, &statements); err != nil {
		return t, err
	}
	if len(statements) > maxStatements {
		return t, errStatement
	}
	for _, s := range statements {
		if !s.possible() || l.kind == Pin && (s.Passed > 1 || s.missed() > 0) {
			return testimony{}, errStatement
		}
		t.observations = append(t.observations, s.observation(r.Agent, l.kind))
	}
	return t, nil
}
