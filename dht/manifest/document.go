package manifest

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strconv"
)

// maxDepth bounds the nesting of manifests, and of the values that schemas check.
const maxDepth = 64

var errTooDeep = fmt.Errorf("nesting is over the limit of %d levels", maxDepth)

// node is a JSON value that knows its place in the file.
type node struct {
	parent *node
	// name is the member's name or the item's index.
	name string
	kind jsontext.Kind
	// start is the offset of a member's name, or else of the value.
	start int
	raw   jsontext.Value
	// children of a schema are read only for Check, which has to place faults in it.
	children []*node
}

func (n *node) pointer() jsontext.Pointer {
	if n.parent == nil {
		return ""
	}
	return n.parent.pointer().AppendToken(n.name)
}

func (n *node) path() string { return string(n.pointer()) }

func (n *node) child(name string) *node {
	for _, child := range n.children {
		if child.name == name {
			return child
		}
	}
	return nil
}

// nearest follows the pointer as far as it leads.
func (n *node) nearest(pointer jsontext.Pointer) *node {
	for name := range pointer.Tokens() {
		child := n.child(name)
		if child == nil {
			break
		}
		n = child
	}
	return n
}

// document reads the file into nodes. It returns nil after a fault of syntax.
func (r *reader) document() *node {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(r.raw))
	root := &node{start: r.nextToken(decoder)}
	if err := r.fill(root, decoder); err != nil {
		offset, path := r.nextToken(decoder), decoder.StackPointer()
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			offset, path, err = int(syntax.ByteOffset), syntax.JSONPointer, syntax.Err
		}
		offset, cause := syntaxCause(r.raw, offset, err)
		r.faultAt(offset, string(path), "%s", cause)
		return nil
	}
	if rest := bytes.TrimLeft(r.raw[decoder.InputOffset():], jsonSpace); len(rest) > 0 {
		offset, cause := syntaxCause(r.raw, len(r.raw)-len(rest), errTrailingText)
		r.faultAt(offset, "", "%s", cause)
		return nil
	}
	return root
}

const jsonSpace = " \t\r\n"

func (r *reader) nextToken(decoder *jsontext.Decoder) int {
	return len(r.raw) - len(bytes.TrimLeft(r.raw[decoder.InputOffset():], jsonSpace+",:"))
}

func (r *reader) fill(n *node, decoder *jsontext.Decoder) (err error) {
	from := r.nextToken(decoder)
	n.kind = decoder.PeekKind()
	switch {
	case n.kind != '{' && n.kind != '[', !r.thorough && insideSchema(n):
		err = decoder.SkipValue()
	case decoder.StackDepth() >= maxDepth:
		err = errTooDeep
	default:
		err = r.fillChildren(n, decoder)
	}
	if err == nil {
		n.raw = r.raw[from:decoder.InputOffset():decoder.InputOffset()]
	}
	return err
}

// insideSchema leaves out an output schema's own keywords, which say whether it takes files.
func insideSchema(n *node) bool {
	return n.name == "probe" || n.name == "input" || n.name == "input_schema" || n.parent != nil && (n.parent.name == "output" || n.parent.name == "output_schema")
}

func (r *reader) fillChildren(n *node, decoder *jsontext.Decoder) error {
	if _, err := decoder.ReadToken(); err != nil {
		return err
	}
	for next := decoder.PeekKind(); next != '}' && next != ']'; next = decoder.PeekKind() {
		child := &node{parent: n, name: strconv.Itoa(len(n.children)), start: r.nextToken(decoder)}
		if n.kind == '{' {
			name, err := decoder.ReadToken()
			if err != nil {
				return err
			}
			child.name = name.String()
		}
		if err := r.fill(child, decoder); err != nil {
			return err
		}
		n.children = append(n.children, child)
	}
	_, err := decoder.ReadToken()
	return err
}
