package main

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/node/api/native"
	"hanse/node/call"
)

const fileUsage = "send this `FILE` as the input, or as one member with MEMBER=FILE; may be repeated, and end in ;type=MEDIA/TYPE"

// inputWithFiles uploads each file, and puts what stands for it in the input.
func (c *cli) inputWithFiles(ctx context.Context, given string, files []string) (input jsontext.Value, err error) {
	if given != "" {
		text, err := c.readText(given, manifest.MaxInputBytes)
		if err == nil {
			err = json.Unmarshal([]byte(text), &input)
		}
		if err != nil {
			return nil, fault.New("invalid_input", `--input takes JSON, such as '{"text": "hello"}': %v`, err)
		}
	}
	for _, flag := range files {
		var members []string
		path, mediaType, _ := strings.Cut(flag, ";type=")
		if _, missing := os.Stat(path); missing != nil && strings.Contains(path, "=") {
			member, rest, _ := strings.Cut(path, "=")
			members, path = strings.Split(member, "."), rest
		}
		file, err := c.upload(ctx, path, mediaType)
		if err != nil {
			return nil, err
		}
		if input, err = withFile(input, members, file); err != nil {
			return nil, fault.New("invalid_input", "--file %s: %v", flag, err)
		}
	}
	return input, nil
}

func (c *cli) upload(ctx context.Context, path, mediaType string) (jsontext.Value, error) {
	content, err := os.Open(path)
	if err != nil {
		return nil, fault.New("invalid_input", "--file: %v", err)
	}
	defer content.Close()
	switch info, err := content.Stat(); {
	case err != nil || info.IsDir():
		return nil, fault.New("invalid_input", "--file: %s is not a file", path)
	case info.Size() > manifest.MaxUploadBytes:
		return nil, call.ErrUploadTooLarge
	}
	client, err := native.Connect(ctx, c.folder())
	if err != nil {
		return nil, err
	}
	file, err := client.Upload(ctx, content, filepath.Base(path), mediaType)
	if err != nil {
		return nil, err
	}
	return json.Marshal(file)
}

// withFile sets a member of value, and makes a list of one that is named again.
func withFile(value jsontext.Value, members []string, file jsontext.Value) (_ jsontext.Value, err error) {
	var list []jsontext.Value
	switch {
	case len(members) > 0:
	case value == nil:
		return file, nil
	case manifest.FileOf(value) != nil:
		return json.Marshal([]jsontext.Value{value, file})
	case json.Unmarshal(value, &list) == nil:
		return json.Marshal(append(list, file))
	default:
		return nil, errors.New("the input has something there already; name a member, as in --file image=photo.png")
	}
	object := map[string]jsontext.Value{}
	if value != nil && (value.Kind() != '{' || json.Unmarshal(value, &object) != nil) {
		return nil, fmt.Errorf("the input has no object to hold %q", members[0])
	}
	if object[members[0]], err = withFile(object[members[0]], members[1:], file); err != nil {
		return nil, err
	}
	return json.Marshal(object, json.Deterministic(true))
}

// uploadsFolder is the only folder from which an assistant can send files. No link leads out of it.
type uploadsFolder string

func (folder *uploadsFolder) open(path string) (io.ReadCloser, error) {
	dir, err := filepath.Abs(string(*folder))
	if err == nil && filepath.IsAbs(path) {
		path, err = filepath.Rel(dir, path)
	}
	var file *os.File
	if err == nil {
		file, err = os.OpenInRoot(dir, path)
	}
	if err != nil {
		return nil, fmt.Errorf("only files in %s can be sent, and `hanse mcp --uploads` names another folder: %w", dir, err)
	}
	return file, nil
}
