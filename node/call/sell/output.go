package sell

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"

	"hanse/dht/manifest"
	"hanse/internal/memory"
	"hanse/node/call"
	"hanse/node/call/files"
	"hanse/node/call/link"
)

// output is what a service made.
type output struct {
	result jsontext.Value
	// file is set where result describes it.
	file *call.File
	// units is what a metered service says that it used.
	units *uint64
}

// destination is where a reply goes if it is not JSON. Without a shelf, it has to be.
type destination struct {
	shelf *files.Shelf
	name  string
	feed  *call.Feed
}

func (s *Seller) destination(receipt *call.Receipt, salt string, feed *call.Feed) destination {
	return destination{s.cfg.Files.At(receipt.Amount), soldName(receipt.RequestID, call.FileKey(salt)), feed}
}

func badOutput(format string, args ...any) *link.Failure {
	return &link.Failure{Code: "bad_output", Message: fmt.Sprintf(format, args...)}
}

// take reads a reply as JSON, as an event stream or as a file, whichever its type and the capability say.
func (to destination) take(ctx context.Context, reply link.Reply, capability *manifest.Capability) (output, error) {
	allowed, body := capability.Files, io.Reader(reply.Body)
	kind, _, _ := mime.ParseMediaType(reply.Type)
	isJSON := manifest.IsJSON(kind)
	switch {
	case allowed.Type == "" || to.shelf == nil || isJSON && !allowed.Declared:
		result, err := link.ReadResult(memory.Results.Reader(ctx, body))
		if err != nil {
			return output{}, err
		}
		return checkedOrTidied(result, capability)
	case kind == "" && allowed.Declared && !strings.HasSuffix(allowed.Type, "*"):
		reply.Type = allowed.Type
	case kind == "" || !allowed.Declared && (kind == "text/plain" || slices.Contains(vagueTypes, kind) && opensLikeJSON(&body)):
		// Commands name no type, and many small servers give JSON the wrong one.
		start, err := memory.Results.ReadAll(ctx, io.LimitReader(body, link.MaxResultBytes+1))
		if err != nil {
			return output{}, err
		}
		if len(start) == 0 {
			return checked(start, capability)
		}
		if !allowed.Declared && len(start) <= link.MaxResultBytes {
			if result, valid := link.Tidy(start); valid {
				return checked(result, capability)
			}
		}
		reply.Type, body = cmp.Or(reply.Type, http.DetectContentType(start)), io.MultiReader(bytes.NewReader(start), body)
	}
	if !allowed.Takes(reply.Type) || len(reply.Type) > longestMediaType {
		return output{}, badOutput("the service answered with %.80q, and its manifest says %s", reply.Type, allowed.Type)
	}
	return to.store(body, reply.Type, allowed.MaxBytes)
}

const longestMediaType = 255

// vagueTypes are what servers say when nobody has told them the type. Any other is taken at its word.
var vagueTypes = []string{"text/html", "application/octet-stream", "text/javascript", "application/javascript", "application/x-javascript", manifest.URLEncoded}

// opensLikeJSON looks at the start of a body, and leaves it whole.
func opensLikeJSON(body *io.Reader) bool {
	buffered := bufio.NewReader(*body)
	*body = buffered
	start, _ := buffered.Peek(64) // Reading meets the same error.
	start = bytes.TrimLeft(start, "\uFEFF \t\r\n")
	return bytes.HasPrefix(start, []byte("{")) || bytes.HasPrefix(start, []byte("["))
}

// checkedOrTidied reads a reply once if it is strict JSON and fits, as nearly all do.
func checkedOrTidied(reply []byte, capability *manifest.Capability) (output, error) {
	out, err := checked(reply, capability)
	if err == nil {
		return out, nil
	}
	if tidied, _ := link.Tidy(reply); !bytes.Equal(tidied, reply) {
		return checked(tidied, capability)
	}
	return out, err
}

func checked(result jsontext.Value, capability *manifest.Capability) (output, error) {
	if err := capability.Output.Validate(result); err != nil {
		failure := badOutput("the service's reply does not fit its output schema")
		failure.Detail = err.Error()
		return output{}, failure
	}
	return output{result: result}, nil
}

func (to destination) store(body io.Reader, mediaType string, limit int64) (out output, err error) {
	draft, err := to.shelf.Draft(to.name, limit)
	if err != nil {
		return out, err
	}
	if call.IsEventStream(mediaType) {
		to.feed.Stream(draft)
		err = call.CopyServiceEvents(draft, body)
	} else {
		_, err = io.Copy(draft, body)
	}
	if err == nil {
		err = draft.Finish()
	}
	if err == nil {
		// A header can hold a file's name in Latin-1, which JSON cannot.
		out.file = &call.File{Type: strings.ToValidUTF8(mediaType, "_"), Size: draft.Size(), SHA256: draft.SHA256()}
		out.result, err = json.Marshal(out.file)
		return out, err
	}
	// Callers may still be reading the events, so the sweep deletes those.
	draft.Close()
	if !call.IsEventStream(mediaType) {
		draft.Discard()
	}
	switch {
	case errors.Is(err, files.ErrTooLarge):
		err = badOutput("the service's reply is over its limit of %d bytes", limit)
	case errors.Is(err, files.ErrFull):
		err = &link.Failure{Code: "no_room", Message: "the seller's node has no room for the service's reply", Detail: err.Error()}
	}
	return out, err
}
