package manifest

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"hanse/internal/lazy"
)

const (
	// MaxUploadBytes bounds the files of one input together.
	MaxUploadBytes = 1 << 30
	maxUploads     = 64
)

// File stands in an input for a file that the buyer's node holds. The receipt's hash of the input so covers the file's.
type File struct {
	// Source is the node that holds it, a slash, and the key that opens it there.
	Source string `json:"$file"`
	Name   string `json:"name,omitempty"`
	Type   string `json:"type"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

var sha256Form = lazy.Regexp(`^[0-9a-f]{64}$`)

// FileOf returns the file that a value stands for, or nil.
func FileOf(value jsontext.Value) *File {
	var file File
	if value.Kind() != '{' || !mayHoldFiles(value) || json.Unmarshal(value, &file) != nil || file.Source == "" || !sha256Form.MatchString(file.SHA256) {
		return nil
	}
	return &file
}

func mayHoldFiles(input jsontext.Value) bool { return bytes.Contains(input, []byte(`"$file"`)) }

// Uploads returns the files in an input that fits the schema, or says why the capability does not take them.
// A file is the input, or a member or listed item of the input or of its body.
func (c *Capability) Uploads(input jsontext.Value) (files []File, err error) {
	if !mayHoldFiles(input) {
		return nil, nil
	}
	root := c.Input.tree()
	room := c.MaxUploadBytes
	err = eachFile(input, nil, func(path []string, file File) error {
		types := (&schemaWalk{root, maxExpansion}).fileTypes(root, path)
		files, room = append(files, file), room-file.Size
		switch {
		case len(types) == 0:
			return fmt.Errorf("it takes no file at %.80q", "/"+strings.Join(path, "/"))
		case !slices.ContainsFunc(types, func(allowed string) bool { return Files{Type: BaseType(allowed)}.Takes(file.Type) }):
			return fmt.Errorf("it takes a file of the type %.80s, not %.80q", strings.Join(types, " or "), file.Type)
		case len(file.Name) > 255 || len(file.Type) > 255 || strings.ContainsAny(file.Name, `/\`) || !httpguts.ValidHeaderFieldValue(file.Name+file.Type):
			return errors.New("a file's name and type are each at most 255 bytes with no control character, and the name has no slash")
		case file.Size < 0 || file.Size > c.MaxUploadBytes || room < 0 || len(files) > maxUploads:
			return fmt.Errorf("it takes at most %d files, of %d bytes together", maxUploads, c.MaxUploadBytes)
		}
		return nil
	})
	return files, err
}

// anyItem stands in a path for an item of a list.
const anyItem = "-"

func eachFile(value jsontext.Value, path []string, visit func([]string, File) error) error {
	const deepest = 3
	if file := FileOf(value); file != nil {
		return visit(path, *file)
	}
	if len(path) == deepest || value.Kind() != '{' && value.Kind() != '[' || !mayHoldFiles(value) {
		return nil
	}
	for _, entry := range entriesOf(value) {
		if value.Kind() == '[' {
			entry.name = anyItem
		}
		if err := eachFile(entry.value, append(slices.Clip(path), entry.name), visit); err != nil {
			return err
		}
	}
	return nil
}

// schemaWalk follows a stranger's schema for a bounded number of steps.
type schemaWalk struct {
	root  any
	steps int
}

// fileTypes lists the media types of the files that a schema takes at a path.
func (w *schemaWalk) fileTypes(schema any, path []string) (types []string) {
	keywords, _ := schema.(map[string]any)
	if keywords == nil || w.steps == 0 {
		return nil
	}
	w.steps--
	properties, _ := keywords["properties"].(map[string]any)
	switch {
	case len(path) == 0:
		if mediaType, takes := fileType(keywords); takes {
			types = []string{mediaType}
		}
	case path[0] == anyItem:
		types = w.fileTypes(keywords["items"], path[1:])
	case properties[path[0]] != nil:
		types = w.fileTypes(properties[path[0]], path[1:])
	default:
		types = w.fileTypes(keywords["additionalProperties"], path[1:])
	}
	for _, branch := range slices.Concat(list(keywords["allOf"]), list(keywords["anyOf"]), list(keywords["oneOf"]), []any{definition(w.root, keywords["$ref"])}) {
		types = append(types, w.fileTypes(branch, path)...)
	}
	return types
}

// fileType leaves a string with a contentMediaType a string, as JSON Schema has it.
func fileType(keywords map[string]any) (mediaType string, takesFile bool) {
	mediaType, _ = keywords["contentMediaType"].(string)
	return mediaType, mediaType != "" && (keywords["type"] == nil || slices.Contains(list(keywords["type"]), "object"))
}

// definition follows a reference into the root's "$defs".
func definition(root, reference any) any {
	target, _ := reference.(string)
	keywords, _ := root.(map[string]any)
	definitions, _ := keywords["$defs"].(map[string]any)
	return definitions[strings.TrimPrefix(target, "#/$defs/")]
}

// TakesFiles reports whether some part of the input schema is for a file.
func (c *Capability) TakesFiles() bool {
	return bytes.Contains(c.Input.Raw(), []byte(`"contentMediaType"`)) && namesFile(c.Input.tree())
}

func namesFile(value any) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, namesFile)
	case map[string]any:
		_, takes := fileType(value)
		for _, member := range value {
			takes = takes || namesFile(member)
		}
		return takes
	}
	return false
}
