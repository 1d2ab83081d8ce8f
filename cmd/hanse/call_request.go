package main

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/node/call"
)

// requestFlags say what a call sends.
type requestFlags struct {
	input, method, body string
	headers, files      []string
}

func (f *requestFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.input, "input", "", "the input as `JSON`, or @FILE, or - for standard input")
	flags.StringArrayVar(&f.files, "file", nil, fileUsage)
	flags.StringVar(&f.method, "method", "", "for a URL: the `METHOD`, which is otherwise POST with a body and GET without")
	flags.StringArrayVar(&f.headers, "header", nil, "for a URL: a `HEADER` such as 'Accept: text/csv'; may be repeated")
	flags.StringVar(&f.body, "body", "", "for a URL: a body that is not JSON, as `TEXT` or @FILE")
}

func (f *requestFlags) fill(ctx context.Context, c *cli, o *call.Order) (err error) {
	o.Method, o.Headers = f.method, map[string]string{}
	for _, header := range f.headers {
		name, value, found := strings.Cut(header, ":")
		if !found {
			return badUsage(errors.New("--header takes NAME: VALUE"))
		}
		o.Headers[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	switch {
	case len(f.files) > 0 && call.IsURL(o.Target):
		err = badUsage(errors.New("a URL takes a file as --body @FILE"))
	case f.body != "":
		o.Body, err = readBody(f.body)
	case f.input != "" || len(f.files) > 0:
		o.Input, err = c.inputWithFiles(ctx, f.input, f.files)
	case !call.IsURL(o.Target):
		err = badUsage(errors.New(`give the input, such as --input '{"text": "hello"}'`))
	}
	return err
}

// readBody takes a file byte for byte.
func readBody(given string) ([]byte, error) {
	// The body travels to the node in base 64.
	const limit = manifest.MaxInputBytes * 3 / 4
	path, isFile := strings.CutPrefix(given, "@")
	if !isFile {
		return []byte(given), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	body, err := io.ReadAll(io.LimitReader(file, limit+1))
	if len(body) > limit {
		return nil, fault.New("input_too_large", "%s is over the limit of %d bytes", path, limit)
	}
	return body, err
}
