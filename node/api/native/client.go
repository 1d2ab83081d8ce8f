package native

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"

	"hanse/internal/fault"
	"hanse/node/config"
)

// Client steers a running node.
type Client struct{ URL, Token string }

// Connect finds the node that runs in a folder.
func Connect(ctx context.Context, folder config.Folder) (c Client, err error) {
	c.URL, c.Token, err = folder.API(ctx)
	return c, err
}

// direct uses no proxy, which would see the token.
var direct = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

// LostNode is the code of an error after which nobody knows what the node did.
const LostNode = "lost_node"

// Do sends body, unless it is nil, and decodes the reply.
func Do[T any](ctx context.Context, c Client, method, path string, body any) (result T, err error) {
	var encoded []byte
	if body != nil {
		if encoded, err = json.Marshal(body); err != nil {
			return result, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, bytes.NewReader(encoded))
	if err != nil {
		return result, err
	}
	request.Header.Set("Authorization", "Bearer "+c.Token)
	var reply []byte
	response, err := direct.Do(request)
	if err == nil {
		defer response.Body.Close()
		reply, err = io.ReadAll(response.Body)
	}
	if err != nil {
		return result, fault.New(http.StatusServiceUnavailable, LostNode, "no answer from the node: %v", err)
	}
	if response.StatusCode == http.StatusOK {
		err = json.Unmarshal(reply, &result)
		return result, err
	}
	var refusal struct {
		Error *fault.Error `json:"error"`
	}
	if json.Unmarshal(reply, &refusal) != nil || refusal.Error == nil {
		return result, fmt.Errorf("the node answered %s: %.200s", response.Status, reply)
	}
	refusal.Error.Status = response.StatusCode
	return result, refusal.Error
}
