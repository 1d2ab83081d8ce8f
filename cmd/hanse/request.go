package main

import (
	"context"
	"io"
	"strings"

	"hanse/internal/textfile"
	"hanse/node/api/native"
	"hanse/node/config"
)

func (c *cli) folder() config.Folder { return config.Folder(c.dir) }

// ask sends one request to the node that runs in the folder.
func ask[T any](ctx context.Context, c *cli, method, path string, body any) (result T, err error) {
	client, err := native.Connect(ctx, c.folder())
	if err != nil {
		return result, err
	}
	return native.Do[T](ctx, client, method, path, body)
}

// download copies a long answer of the running node.
func (c *cli) download(ctx context.Context, to io.Writer, method, path string, body any) error {
	client, err := native.Connect(ctx, c.folder())
	if err != nil {
		return err
	}
	return client.Copy(ctx, to, method, path, body)
}

// readText takes a flag's value as it is, or from @FILE, or from standard input for "-".
func (c *cli) readText(given string, limit int64) (string, error) {
	text, err := []byte(given), error(nil)
	if path, isFile := strings.CutPrefix(given, "@"); isFile {
		text, err = textfile.Read(path, limit)
	} else if given == "-" {
		text, err = textfile.ReadFrom(c.stdin, "standard input", limit)
	}
	return string(text), err
}
