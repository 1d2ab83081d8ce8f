// Package sheet writes CSV whose text a spreadsheet does not run as a formula.
package sheet

import (
	"encoding/csv"
	"io"
	"regexp"
	"strings"
)

// negative is a number that a spreadsheet can only read as one.
var negative = regexp.MustCompile(`^-[0-9]+(\.[0-9]+)?$`)

// Writer is a csv.Writer that marks risky cells as text.
type Writer struct{ *csv.Writer }

// NewWriter starts with a row of headings.
func NewWriter(w io.Writer, headings ...string) Writer {
	sheet := Writer{csv.NewWriter(w)}
	_ = sheet.Row(headings...) // Finish reports it.
	return sheet
}

// Row writes one row.
func (w Writer) Row(cells ...string) error {
	for i, cell := range cells {
		if start := strings.TrimSpace(cell); start != "" && strings.ContainsAny(start[:1], "=+-@") && !negative.MatchString(cell) {
			cells[i] = "'" + cell
		}
	}
	return w.Write(cells)
}

// Finish flushes the rows, and reports the first failure.
func (w Writer) Finish() error {
	w.Flush()
	return w.Error()
}
