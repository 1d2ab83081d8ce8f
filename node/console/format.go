package console

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"html/template"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"hanse/internal/money"
)

const (
	// A page shows this much of a result or a delivery, and indents JSON that is no deeper than this.
	mostShown    = 200 << 10
	deepestShown = 24
)

var helpers = template.FuncMap{
	"usd":           func(a money.Amount) string { return "$" + a.Dollars() },
	"percent":       func(part float64) string { return fmt.Sprintf("%.0f%%", 100*part) },
	"size":          size,
	"short":         short,
	"cut":           cut,
	"moment":        momentOf,
	"isPast":        isPast,
	"chain":         func(id string) string { return cmp.Or(chainNames[id], id) },
	"capital":       capital,
	"sentence":      sentence,
	"pieces":        func(text string) []string { return strings.Split(text, "`") },
	"odd":           func(i int) bool { return i%2 == 1 },
	"words":         func(code any) string { return strings.ReplaceAll(fmt.Sprint(code), "_", " ") },
	"pretty":        pretty,
	"plural":        plural,
	"paymentListed": paymentListed,
	"paymentIn":     paymentIn,
	"signed":        signedDollars,
	"kind":          kindName,
	"jobState":      stateOfJob,
	"opening":       opening,
	"span":          span,
	"escape":        url.PathEscape,
	"isWeb": func(link string) bool {
		return strings.HasPrefix(link, "https://") || strings.HasPrefix(link, "http://")
	},
}

func plural(n int, thing string) string {
	if n != 1 {
		thing += "s"
	}
	return strconv.Itoa(n) + " " + thing
}

func size(n int64) string {
	switch {
	case n >= 1<<30:
		return fmt.Sprintf("%.1f GiB", float64(n)/(1<<30))
	case n >= 1<<20:
		return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20))
	case n >= 1<<10:
		return fmt.Sprintf("%.1f KiB", float64(n)/(1<<10))
	}
	return fmt.Sprintf("%d B", n)
}

// short keeps both ends of an id, since all ids of one kind start alike.
func short(id any) string {
	if optional, ok := id.(*string); ok {
		id = *optional
	}
	letters := []rune(fmt.Sprint(id))
	if len(letters) <= 18 {
		return string(letters)
	}
	return string(letters[:9]) + "…" + string(letters[len(letters)-6:])
}

func cut(most int, text string) string {
	if utf8.RuneCountInString(text) <= most {
		return text
	}
	return string([]rune(text)[:most-1]) + "…"
}

// opening is the start of a text that is too long or too tall for a list. It is empty for any other.
func opening(text string) string {
	const mostLetters, mostLines = 400, 6
	start := cut(mostLetters, text)
	if lines := strings.SplitN(start, "\n", mostLines+1); len(lines) > mostLines {
		start = strings.TrimSpace(strings.Join(lines[:mostLines], "\n")) + "…"
	}
	if start == text {
		return ""
	}
	return start
}

// span is a length of time in its largest fitting unit.
func span(d time.Duration) string {
	switch {
	case d < time.Minute:
		return "under a minute"
	case d < time.Hour:
		return plural(int(d.Round(time.Minute).Minutes()), "minute")
	case d < 48*time.Hour:
		return plural(int(d.Round(time.Hour).Hours()), "hour")
	}
	return plural(int(d.Round(day)/day), "day")
}

func isPast(t time.Time) bool { return t.Before(time.Now()) }

// chainNames are what a wallet calls each chain, so that money is not sent on another.
var chainNames = map[string]string{"eip155:8453": "Base", "eip155:84532": "Base Sepolia, a test chain"}

func capital(text string) string {
	first, width := utf8.DecodeRuneInString(text)
	if width == 0 {
		return ""
	}
	return string(unicode.ToUpper(first)) + text[width:]
}

// sentence makes one of an error's message.
func sentence(text string) string {
	if text == "" {
		return ""
	}
	return capital(strings.TrimSuffix(text, ".")) + "."
}

// moment is a time in words that hold in any time zone.
type moment struct{ Exact, Relative string }

// momentOf takes a time, or one as the API writes it.
func momentOf(value any) moment {
	var t time.Time
	switch v := value.(type) {
	case time.Time:
		t = v
	case string:
		t, _ = time.Parse(time.RFC3339, v) // The node wrote it.
	case *string:
		return momentOf(*v)
	}
	away := time.Since(t).Abs()
	m := moment{Exact: t.UTC().Format(time.RFC3339), Relative: span(away)}
	switch {
	case t.After(time.Now()):
		m.Relative = "in " + m.Relative
	case away < time.Minute:
		m.Relative = "just now"
	default:
		m.Relative += " ago"
	}
	return m
}

// pretty indents text that is JSON, and leaves any other as it is.
func pretty(text string) string {
	if len(text) > mostShown {
		return strings.ToValidUTF8(text[:mostShown], "") + "\n… (cut short)"
	}
	for tokens := jsontext.NewDecoder(strings.NewReader(text)); ; {
		if _, err := tokens.ReadToken(); err != nil {
			break
		}
		if tokens.StackDepth() > deepestShown {
			return text
		}
	}
	value := jsontext.Value(text)
	if value.Indent(jsontext.WithIndent("  ")) != nil {
		return text
	}
	return string(bytes.TrimSpace(value))
}
