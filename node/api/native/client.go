package native

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/node/call"
	"hanse/node/config"
)

// Client steers a running node.
type Client struct {
	URL, Token string
	// Header is added to each request.
	Header http.Header
}

// Connect finds the node that runs in a folder.
func Connect(ctx context.Context, folder config.Folder) (c Client, err error) {
	c.URL, c.Token, err = folder.API(ctx)
	return c, err
}

// direct uses no proxy, which would see the token.
var direct = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}}

// LostNode is the code of an error after which nobody knows what the node did.
const LostNode = "lost_node"

// Do sends body, unless it is nil, and decodes the reply.
func Do[T any](ctx context.Context, c Client, method, path string, body any) (result T, err error) {
	var reply bytes.Buffer
	if err = c.Copy(ctx, &reply, method, path, body); err == nil {
		err = json.Unmarshal(reply.Bytes(), &result)
	}
	return result, err
}

// Ask is Do at the node that runs in a folder. It finds the node each time, since one that restarts may have another address.
func Ask[T any](ctx context.Context, folder config.Folder, method, path string, body any) (result T, err error) {
	client, err := Connect(ctx, folder)
	if err != nil {
		return result, err
	}
	return Do[T](ctx, client, method, path, body)
}

// Copy is Do for a reply of any length, which it writes out as it comes.
func (c Client) Copy(ctx context.Context, to io.Writer, method, path string, body any) error {
	response, err := c.send(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(to, nodeReply{response.Body})
	return err
}

// Result is Do for a request that ends in a call's result. Unless events is nil, it gets the call's
// server-sent events as they come.
func (c Client) Result(ctx context.Context, events io.Writer, method, path string, body any) (result call.Result, streamed bool, err error) {
	if events != nil {
		c.Header = http.Header{"Accept": {"application/json, " + call.EventStream}}
	}
	response, err := c.send(ctx, method, path, body)
	if err != nil {
		return result, false, err
	}
	defer response.Body.Close()
	var reply []byte
	streamed = response.Header.Get("Content-Type") == call.EventStream
	if streamed {
		reply, err = call.ReadEvents(events, nodeReply{response.Body})
	} else {
		reply, err = io.ReadAll(nodeReply{response.Body})
	}
	if err == nil {
		err = json.Unmarshal(reply, &result)
	}
	return result, streamed, err
}

// send returns only a success. A body that is a reader goes as it is, and any other as JSON.
func (c Client) send(ctx context.Context, method, path string, body any) (*http.Response, error) {
	content, isReader := body.(io.Reader)
	if body != nil && !isReader {
		encoded, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		content = bytes.NewReader(encoded)
	}
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, content)
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, c.Header)
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	response, err := direct.Do(request)
	if err != nil {
		return nil, lost(err)
	}
	if response.StatusCode/100 == 2 {
		return response, nil
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(nodeReply{response.Body})
	if err != nil {
		return nil, err
	}
	return nil, refusalIn(response, reply)
}

// refusalIn reads an error in hanse's own form, or in that of BasedAgents, whose other members become its Details.
func refusalIn(response *http.Response, reply []byte) error {
	var own Failure
	if json.Unmarshal(reply, &own) == nil && own.Error.Code != "" {
		own.Error.Status = response.StatusCode
		return &own.Error
	}
	var flat struct {
		Code    string         `json:"error"`
		Message string         `json:"message"`
		Rest    map[string]any `json:",embed"`
	}
	if json.Unmarshal(reply, &flat) != nil || flat.Code == "" {
		return fmt.Errorf("the node answered %s: %.200s", response.Status, reply)
	}
	refusal := fault.WithStatus(response.StatusCode, flat.Code, "%s", flat.Message)
	if flat.Rest != nil {
		refusal.Details = flat.Rest
	}
	return refusal
}

func lost(err error) error {
	return fault.New(LostNode, "no answer from the node: %v", err)
}

// nodeReply tells a failure of the node from one of whatever its reply is copied to.
type nodeReply struct{ io.Reader }

func (r nodeReply) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = lost(err)
	}
	return n, err
}

// Upload gives the node a file to send with a call. An empty mediaType is guessed.
func (c Client) Upload(ctx context.Context, content io.Reader, name, mediaType string) (manifest.File, error) {
	c.Header = http.Header{"Content-Type": {mediaType}}
	return Do[manifest.File](ctx, c, http.MethodPost, uploadsPath+"?name="+url.QueryEscape(name), content)
}
