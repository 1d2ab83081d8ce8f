package main

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hanse/dht/manifest"
	"hanse/internal/coldstart"
	"hanse/internal/fault"
	"hanse/internal/textfile"
	"hanse/node/call/link"
	"hanse/node/publish/openapi"
)

// apiFlags choose what init sells of an OpenAPI document.
type apiFlags struct {
	openapi.Options
	source       string
	headers, ids []string
}

func (f *apiFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.source, "openapi", "", "make a capability of each route in the OpenAPI or Swagger document at this `URL` or file")
	flags.StringArrayVar(&f.Paths, "path", nil, "with --openapi, keep only the routes that start with this `PATH`; may be repeated")
	flags.StringArrayVar(&f.Include, "include", nil, "with --openapi, also sell this `ROUTE`, such as 'PUT /notes/{id}'; may be repeated")
	flags.BoolVar(&f.Writes, "allow-writes", false, "with --openapi, also sell all routes that delete or overwrite")
	flags.StringArrayVar(&f.ids, "id", nil, "with --openapi, sell a route under a shared capability, as `ROUTE=ID`")
	flags.StringArrayVar(&f.headers, "header", nil, "with --openapi, a `HEADER` that fetching the document needs")
}

// draft is the starter where no document is named.
func (f *apiFlags) draft(ctx context.Context, path string) (draft openapi.Draft, err error) {
	if f.source == "" {
		if f.Name == "" {
			whole, _ := filepath.Abs(path) // Without it, the starter gets a stock name.
			f.Name = filepath.Base(filepath.Dir(whole))
		}
		return openapi.Draft{Manifest: manifest.Starter(f.Name, f.Operator, f.Price)}, nil
	}
	if f.IDs, err = parseIDs(f.ids); err != nil {
		return draft, err
	}
	coldstart.End()
	// Nearly all that is built from a document is needed to the end, so collecting garbage often only costs time.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	text, err := f.read(ctx)
	if err == nil {
		draft, err = openapi.Convert(text, f.Options)
	}
	if err != nil {
		return draft, fault.New("bad_openapi", "--openapi: %v", err)
	}
	return draft, nil
}

func parseIDs(texts []string) (map[string]string, error) {
	ids := map[string]string{}
	for _, text := range texts {
		name, id, ok := strings.CutLast(text, "=")
		if !ok {
			return nil, fmt.Errorf("--id %.80q lacks the id; end it as in =data.price-feed@1", text)
		}
		ids[name] = id
	}
	return ids, nil
}

func (f *apiFlags) read(ctx context.Context) (text []byte, err error) {
	origin, notURL := url.Parse(f.source)
	if notURL != nil || origin.Host == "" {
		if f.File, err = filepath.Abs(f.source); err != nil {
			return nil, err
		}
		return textfile.Read(f.source, openapi.MaxBytes)
	}
	headers, err := parseEach("--header", f.headers, link.ParseHeader)
	if err != nil {
		return nil, err
	}
	if strings.Trim(origin.Path, "/") == "" {
		origin.Path = "/openapi.json"
	}
	f.URL, f.Fetch = origin, func(address string) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		return link.Get(ctx, address, headers, openapi.MaxBytes)
	}
	return f.Fetch(origin.String())
}

// publishFlags asks for an optional key only if its variable is set, so that the command works as printed.
func (f *apiFlags) publishFlags(draft openapi.Draft) (flags string, notes []string) {
	whole := func(server string) string {
		if server == "" || server[0] == '/' {
			return quoted("URL" + server)
		}
		return quoted(server)
	}
	flags, notes = "--to "+whole(draft.Server), draft.Notes
	if f.source != "" && strings.HasPrefix(draft.Server+"/", "/") {
		notes = append(notes, "the document names no host, so write your service's in place of URL")
	}
	for _, route := range draft.Routes {
		if route.Server != "" {
			flags += " --to " + route.ID + "=" + whole(route.Server)
		}
	}
	for _, key := range draft.Keys {
		name, value := key.Flag()
		switch {
		case key.Optional && os.Getenv(key.Variable()) == "":
			notes = append(notes, fmt.Sprintf("if the service wants its key, add %s %s", name, quoted(value)))
			continue
		case key.Prefix == "Basic ":
			notes = append(notes, fmt.Sprintf("set %s to USER:PASSWORD in base64", key.Variable()))
		case os.Getenv(key.Variable()) == "":
			notes = append(notes, fmt.Sprintf("set %s to the service's key", key.Variable()))
		}
		flags += " " + name + " " + quoted(value)
	}
	if draft.Health != "" {
		flags += " --health " + whole(draft.Health)
	}
	return flags, notes
}
