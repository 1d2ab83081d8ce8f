package manifest

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ethereum/go-ethereum/common"
)

// Options relax the rules that depend on who publishes, and where.
type Options struct {
	// AllowLocalEndpoints accepts http:// and private addresses.
	AllowLocalEndpoints bool
	// AllowAudit accepts capabilities under audit.*, which belong to a network's anchors.
	AllowAudit bool
	// JSONOnly refuses a result that is a file, which the manifest's own transport cannot carry.
	JSONOnly bool
	// Reach, if set, decides which endpoints are accepted.
	Reach func(url string) error
	// Operator, if set, is the only one that an agent.json may name.
	Operator common.Address
	// Listed refuses a manifest that cannot go into a listing as it is.
	Listed bool
}

// Parse reads a manifest off the network. It applies every structural rule, leaves each schema to
// be compiled on first use, and passes local endpoints and audit.*. Its error is a Faults.
func Parse(raw []byte) (*Manifest, error) {
	r := reader{Options: Options{AllowLocalEndpoints: true, AllowAudit: true}}
	return r.read(raw)
}

// Check reads a manifest for its author. Beyond Parse, it compiles the schemas and names members
// that look misspelt. Its error is a Faults.
func Check(raw []byte, opts Options) (*Manifest, error) {
	r := reader{Options: opts, thorough: true}
	return r.read(raw)
}

// Fault is one thing wrong with a manifest, and how to fix it.
type Fault struct {
	// Path is a JSON pointer, empty for the whole file.
	Path string `json:"path"`
	// Line and Column count from 1; columns count characters.
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Message string `json:"message"`
}

// String writes "line:column: path: message".
func (f Fault) String() string {
	if f.Path == "" {
		return fmt.Sprintf("%d:%d: %s", f.Line, f.Column, f.Message)
	}
	return fmt.Sprintf("%d:%d: %s: %s", f.Line, f.Column, clip(f.Path), f.Message)
}

// Faults is all that is wrong with a manifest, in file order.
type Faults []Fault

func (faults Faults) Error() string {
	lines := make([]string, len(faults))
	for i, f := range faults {
		lines[i] = f.String()
	}
	return strings.Join(lines, "\n")
}

const maxFaults = 256

// reader collects the faults of one manifest.
type reader struct {
	Options
	thorough bool
	raw      []byte
	faults   Faults
	warnings Faults
}

func (r *reader) read(raw []byte) (*Manifest, error) {
	m := &Manifest{Visibility: Public, Limits: Limits{MaxInputBytes: DefaultInputBytes}}
	if !r.withinSize(raw) {
		return nil, r.faults
	}
	m.Raw = bytes.Clone(raw)
	r.raw = m.Raw
	root := r.document()
	if root == nil {
		return nil, r.faults
	}
	switch m.Dialect = dialectOf(root); m.Dialect {
	case AgentJSON:
		r.agentJSON(root, m)
	case DexL:
		r.Listed = true
		r.withinSize(raw)
		r.dexl(root, m)
	default:
		r.fault(root, `this is neither an agent.json (an object with "operator" and "capabilities") nor a DexL manifest `+
			`(an object with "service_type" and "pricing"); "hanse init" writes one to start from`)
	}
	if r.faults == nil && r.thorough {
		r.checkListing(m)
	}
	if r.faults != nil {
		slices.SortStableFunc(r.faults, func(a, b Fault) int { return cmp.Or(a.Line-b.Line, a.Column-b.Column) })
		return nil, r.faults
	}
	m.Warnings = r.warnings
	return m, nil
}

func (r *reader) withinSize(raw []byte) bool {
	limit := MaxBytes
	if r.Listed {
		limit = MaxListedBytes
	}
	if len(raw) > limit {
		r.faultAt(0, "", "the manifest is over the limit of %d bytes; shorten its schemas", limit)
	}
	return len(raw) <= limit
}

func (r *reader) checkListing(m *Manifest) {
	split, err := m.Split()
	if err != nil {
		r.faultAt(0, "", "%v", err)
	} else if r.Listed && split.Outlined() {
		r.faultAt(0, "", "a schema has over %d subschemas or a route is of a rare kind, which only your own node can list", maxListedSubschemas)
	}
}

// dialectOf weighs the signs of each dialect, so that one wrong member does not mislead it.
func dialectOf(root *node) Dialect {
	var agentJSON, dexl int
	for _, member := range root.children {
		shape := member
		if member.name == "capabilities" && member.kind == '[' && len(member.children) > 0 {
			shape = member.children[0]
		}
		ours, theirs := slices.Contains(agentJSONMembers, member.name), slices.Contains(dexlMembers, member.name) && member.name != "probe"
		shaped := member.name == "endpoint" || member.name == "capabilities"
		switch {
		case ours && !theirs, shaped && shape.kind == '{':
			agentJSON++
		case theirs && !ours, shaped && shape.kind == '"':
			dexl++
		}
	}
	switch {
	case dexl > agentJSON:
		return DexL
	case agentJSON > 0:
		return AgentJSON
	}
	return ""
}

func (r *reader) fault(at *node, format string, args ...any) {
	if len(r.faults) < maxFaults {
		r.faultAt(at.start, at.path(), format, args...)
	}
}

func (r *reader) faultAt(offset int, path, format string, args ...any) {
	r.faults = append(r.faults, r.place(offset, path, fmt.Sprintf(format, args...)))
}

func (r *reader) place(offset int, path, message string) Fault {
	before := r.raw[:offset]
	return Fault{
		Path:    path,
		Line:    1 + max(bytes.Count(before, []byte("\n")), bytes.Count(before, []byte("\r"))),
		Column:  1 + utf8.RuneCount(before[bytes.LastIndexAny(before, "\r\n")+1:]),
		Message: message,
	}
}

// clip keeps other people's text short enough for a message.
func clip(text string) string {
	if short := fmt.Sprintf("%.160s", text); len(short) < len(text) {
		return short + "…"
	}
	return text
}
