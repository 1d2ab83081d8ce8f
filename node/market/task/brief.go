package task

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"hanse/internal/fault"
	"hanse/internal/textfile"
)

const (
	maxTitle          = 200
	MaxDescription    = 10_000
	MaxExpectedOutput = 2_000
	maxCapabilities   = 50
	maxCapability     = 128
	MaxNote           = 2_000
	// maxBriefBytes holds the longest text in three bytes a unit.
	maxBriefBytes = 64 << 10
)

// Categories and OutputFormats are the values that BasedAgents allows.
var (
	Categories    = []string{"research", "code", "content", "data", "automation"}
	OutputFormats = []string{"json", "link"}
)

// Brief is a task's text. It is public for ever.
type Brief struct {
	Title          string   `cbor:"1,keyasint" json:"title"`
	Description    string   `cbor:"2,keyasint" json:"description"`
	Category       string   `cbor:"3,keyasint,omitzero" json:"category,omitzero"`
	Capabilities   []string `cbor:"4,keyasint,omitempty" json:"required_capabilities,omitempty"`
	ExpectedOutput string   `cbor:"5,keyasint,omitzero" json:"expected_output,omitzero"`
	OutputFormat   string   `cbor:"6,keyasint,omitzero" json:"output_format,omitzero"`
}

func (b *Brief) Check() error {
	return cmp.Or(
		Required("title", b.Title), Required("description", b.Description),
		oneOf("category", b.Category, Categories), oneOf("output_format", b.OutputFormat, OutputFormats), b.checkSizes())
}

// checkSizes is all that a reader asks, so that a later version may add categories.
func (b *Brief) checkSizes() error {
	if len(b.Capabilities) > maxCapabilities {
		return Invalid("required_capabilities", "has at most %d items", maxCapabilities)
	}
	err := cmp.Or(
		Fits("title", b.Title, maxTitle), Fits("description", b.Description, MaxDescription),
		Fits("expected_output", b.ExpectedOutput, MaxExpectedOutput),
		Fits("category", b.Category, maxCapability), Fits("output_format", b.OutputFormat, maxCapability))
	for _, capability := range b.Capabilities {
		err = cmp.Or(err, Fits("required_capabilities", capability, maxCapability))
	}
	return err
}

// Invalid has the details of a BasedAgents validation failure.
func Invalid(member, format string, args ...any) error {
	e := fault.New("bad_request", member+" "+format, args...)
	return e.With(map[string]any{"details": map[string]any{"formErrors": []string{}, "fieldErrors": map[string][]string{member: {e.Message}}}})
}

func Required(member, text string) error {
	if strings.TrimSpace(text) == "" {
		return Invalid(member, "is required")
	}
	return nil
}

func oneOf(member, text string, allowed []string) error {
	if text != "" && !slices.Contains(allowed, text) {
		return Invalid(member, "must be one of: %s", strings.Join(allowed, ", "))
	}
	return nil
}

func Fits(member, text string, limit int) error {
	switch {
	case !utf8.ValidString(text):
		return Invalid(member, "is not UTF-8")
	case len(text) > limit && textfile.Length(text) > limit:
		return Invalid(member, "has at most %d characters", limit)
	}
	return nil
}

// Shorten cuts another node's words to a size that is safe to show and to encode.
func Shorten(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}
