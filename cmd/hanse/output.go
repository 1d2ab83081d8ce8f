package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"regexp"
	"strings"
	"text/tabwriter"
	"unicode"

	"hanse/internal/textfile"
)

// print writes a result: as JSON with --json, else as text writes it. Tabs in text align columns.
func (c *cli) print(result any, text func(w io.Writer)) error {
	if c.json {
		return writeJSON(c.stdout, result)
	}
	columns := tabwriter.NewWriter(c.stdout, 0, 0, 2, ' ', 0)
	text(columns)
	return columns.Flush()
}

// report is print for a result that may have an error in its place.
func report[T any](c *cli, result T, err error, write func(io.Writer, T)) error {
	if err != nil {
		return err
	}
	return c.print(result, func(w io.Writer) { write(w, result) })
}

// printf is print for a result whose text is one format.
func (c *cli) printf(result any, format string, args ...any) error {
	return c.print(result, func(w io.Writer) { fmt.Fprintf(w, format, args...) })
}

// note writes a line of progress.
func (c *cli) note(format string, args ...any) {
	fmt.Fprintln(c.stderr, inertLines(fmt.Sprintf(format, args...)))
}

// noteEach writes a line for each item.
func noteEach[T any](c *cli, format string, items []T) {
	for _, item := range items {
		c.note(format, item)
	}
}

// writeHeading starts a table, unless it has no rows.
func writeHeading(w io.Writer, rows int, heading string) {
	if rows > 0 {
		fmt.Fprintln(w, heading)
	}
}

// writeRow writes a label and other people's text, unless there is none.
func writeRow(w io.Writer, label string, values ...string) {
	if text := strings.TrimSpace(strings.Join(values, " ")); text != "" {
		fmt.Fprintf(w, "%s\t%s\n", label, inert(text))
	}
}

// isBareControl is true of the characters that JSON may leave bare although a terminal acts on them.
func isBareControl(r rune) bool {
	return 0x7F <= r && r <= 0x9F || 0x202A <= r && r <= 0x202E || 0x2066 <= r && r <= 0x2069
}

func writeJSON(w io.Writer, value any) error {
	text, err := json.Marshal(value, jsontext.WithIndent("  "), json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(w, textfile.EscapeJSON(string(text), isBareControl))
	return err
}

// inert makes other people's text safe to show on one line of a terminal.
func inert(text string) string { return inertLines(strings.ReplaceAll(text, "\n", " ")) }

// inertLines is inert for text that keeps its line breaks.
func inertLines(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n':
			return r
		case unicode.IsSpace(r):
			return ' '
		case unicode.IsControl(r), unicode.Is(unicode.Bidi_Control, r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

var plainWord = regexp.MustCompile(`^[\w./:@=-]+$`)

// quoted writes one word for a POSIX shell.
func quoted(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// counted is a number with its noun, for those whose plural ends in s.
func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
