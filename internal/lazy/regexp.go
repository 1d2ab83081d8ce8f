// Package lazy puts off work that every command would otherwise do at its start.
package lazy

import (
	"regexp"
	"sync"
)

// Pattern is a regular expression that is compiled at its first use.
type Pattern func() *regexp.Regexp

// Regexp is regexp.MustCompile for a package's variable. It pays where a pattern has a long counted repeat,
// a Unicode class or many branches.
func Regexp(pattern string) Pattern {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// MatchString reports whether the text holds a match.
func (p Pattern) MatchString(text string) bool { return p().MatchString(text) }
