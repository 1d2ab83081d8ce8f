package openapi

import (
	"context"
	"fmt"
	"strings"

	yaml "github.com/pb33f/go-yaml"
	"github.com/pb33f/libopenapi/datamodel/low"
	"github.com/pb33f/libopenapi/index"
)

// The library reads no path at all if one reference leads nowhere. So each such reference is replaced by
// an object that has only a description, which starts with this.
const brokenMark = "A reference that cannot be followed: "

// markBroken reports whether it changed the document.
func (d *document) markBroken(node *yaml.Node, in *index.SpecIndex) (changed bool) {
	for i := 0; node.Kind == yaml.MappingNode && i+1 < len(node.Content); i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		if key.Value != "$ref" || value.Kind != yaml.ScalarNode {
			continue
		}
		if found, _, _, _ := low.LocateRefNodeWithContext(context.Background(), node, in); found == nil {
			d.dangling[value.Value] = true
			node.Content = []*yaml.Node{text("description"), text(brokenMark + value.Value)}
			return true
		}
	}
	for _, child := range node.Content {
		changed = d.markBroken(child, in) || changed
	}
	return changed
}

func text(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
}

// brokenIn is the reason for leaving out what has this description, or nil. A schema that is broken
// only accepts anything.
func brokenIn(description string) error {
	target, broken := strings.CutPrefix(description, brokenMark)
	if !broken {
		return nil
	}
	return fmt.Errorf("it refers to %.200q, which cannot be read", target)
}
