package market

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"hanse/internal/fault"
)

const (
	maxTitle          = 200
	maxDescription    = 10_000
	maxExpectedOutput = 2_000
	maxCapabilities   = 50
	maxCapability     = 128
	maxNote           = 2_000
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

func (b *Brief) check() error {
	return cmp.Or(
		required("title", b.Title), required("description", b.Description),
		oneOf("category", b.Category, Categories), oneOf("output_format", b.OutputFormat, OutputFormats), b.checkSizes())
}

// checkSizes is all that a reader asks, so that a later version may add categories.
func (b *Brief) checkSizes() error {
	if len(b.Capabilities) > maxCapabilities {
		return invalid("required_capabilities", "has at most %d items", maxCapabilities)
	}
	err := cmp.Or(
		fits("title", b.Title, maxTitle), fits("description", b.Description, maxDescription),
		fits("expected_output", b.ExpectedOutput, maxExpectedOutput),
		fits("category", b.Category, maxCapability), fits("output_format", b.OutputFormat, maxCapability))
	for _, capability := range b.Capabilities {
		err = cmp.Or(err, fits("required_capabilities", capability, maxCapability))
	}
	return err
}

// invalid has the details of a BasedAgents validation failure.
func invalid(member, format string, args ...any) error {
	e := badRequest(member+" "+format, args...)
	return with(e, map[string]any{"details": map[string]any{"formErrors": []string{}, "fieldErrors": map[string][]string{member: {e.Message}}}})
}

func required(member, text string) error {
	if strings.TrimSpace(text) == "" {
		return invalid(member, "is required")
	}
	return nil
}

func oneOf(member, text string, allowed []string) error {
	if text != "" && !slices.Contains(allowed, text) {
		return invalid(member, "must be one of: %s", strings.Join(allowed, ", "))
	}
	return nil
}

func fits(member, text string, limit int) error {
	switch {
	case !utf8.ValidString(text):
		return invalid(member, "is not UTF-8")
	case len(text) > limit && length(text) > limit:
		return invalid(member, "has at most %d characters", limit)
	}
	return nil
}

// length counts UTF-16 units, as BasedAgents does.
func length(text string) (units int) {
	for _, letter := range text {
		units += utf16.RuneLen(letter)
	}
	return units
}

// shorten cuts another node's words to a size that is safe to show and to encode.
func shorten(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

func retryable(err error) bool { return err != nil && fault.From(err).Retryable }
