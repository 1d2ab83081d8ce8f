package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"io"
	"path/filepath"
	"strings"
)

type uploadInput struct {
	Path   string  `json:"path,omitempty" jsonschema:"A file in the uploads folder of this machine"`
	Text   *string `json:"text,omitempty" jsonschema:"Or the file's text"`
	Base64 string  `json:"base64,omitempty" jsonschema:"Or its bytes"`
	Name   string  `json:"name,omitempty"`
	Type   string  `json:"type,omitempty" jsonschema:"Its media type, if the name does not show it"`
}

func uploadFile(ctx context.Context, u *use, in uploadInput) (reply, error) {
	content, err := u.contentOf(in)
	if err != nil {
		return reply{}, err
	}
	defer content.Close()
	file, err := u.node.Upload(ctx, content, filepath.Base(cmp.Or(in.Name, in.Path, "file")), in.Type)
	if err != nil {
		return reply{}, err
	}
	return reply{facts: object{"file": file, "next": `Put "file" unchanged in a call's input where the schema has a contentMediaType. It is kept for a day.`}}, nil
}

func (u *use) contentOf(in uploadInput) (io.ReadCloser, error) {
	switch {
	case in.Text != nil && in.Path+in.Base64 == "":
		return io.NopCloser(strings.NewReader(*in.Text)), nil
	case in.Text != nil || (in.Path == "") == (in.Base64 == ""):
		return nil, ownError("bad_request", "give one of path, text and base64")
	case in.Base64 != "":
		decoded, err := base64.StdEncoding.DecodeString(in.Base64)
		if err != nil {
			return nil, ownError("bad_request", "base64: %v", err)
		}
		return io.NopCloser(bytes.NewReader(decoded)), nil
	case u.Open == nil:
		return nil, ownError("bad_request", "this server cannot read your files; give text or base64")
	}
	file, err := u.Open(in.Path)
	if err != nil {
		return nil, ownError("bad_request", "%v", err)
	}
	return file, nil
}
