package manifest

import (
	"mime"
	"slices"
	"strings"
)

const (
	// MaxFileBytes is the largest file that a manifest may allow as a result.
	MaxFileBytes = 64 << 30
	// DefaultFileBytes applies where a manifest sets no limit.
	DefaultFileBytes = 1 << 30
)

// Files says which replies that are not JSON a capability may return.
type Files struct {
	// Type is a media type, which may end in "/*". It is empty where the result must be JSON.
	Type string
	// Declared means that the result is always a file, and never JSON.
	Declared bool
	MaxBytes int64
}

// Takes reports whether a file of that media type is a result.
func (f Files) Takes(mediaType string) bool {
	given, _, err := mime.ParseMediaType(mediaType)
	family, isFamily := strings.CutSuffix(f.Type, "*")
	return err == nil && (given == f.Type || f.Type == "*/*" || isFamily && strings.HasPrefix(given, family))
}

var annotations = []string{"$schema", "$comment", "title", "description", "examples"}

// files reads an output schema. One that says nothing takes any file too, and one with a
// contentMediaType takes only files of that type.
func (r *reader) files(output, limit *node) Files {
	f := Files{MaxBytes: r.integer(limit, 1, MaxFileBytes, DefaultFileBytes)}
	switch {
	case output == nil || output.kind == 't':
		f.Type = "*/*"
	case output.kind != '{':
	case output.child("contentMediaType") != nil:
		declared := output.child("contentMediaType")
		text, ok := r.string(declared)
		if f.Type, _, _ = mime.ParseMediaType(text); ok && !strings.Contains(f.Type, "/") {
			r.fault(declared, `%q is not a media type; write one such as "application/pdf" or "image/*"`, clip(text))
		}
		f.Declared = true
		if r.JSONOnly {
			r.fault(declared, "offers a file, but the manifest's own transport carries only JSON; describe a JSON result, or publish at your own node with --to or --exec")
		}
	case !slices.ContainsFunc(output.children, func(member *node) bool { return !slices.Contains(annotations, member.name) }):
		f.Type = "*/*"
	}
	if f.Type == "" {
		return Files{}
	}
	return f
}
