package basedagents

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"encoding/json/v2"
	"net/http"
	"strings"
	"time"

	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/api/native"
	"hanse/node/registry"
)

// Client talks to a node as one agent. Without a Key it signs nothing.
type Client struct {
	URL string
	Key ed25519.PrivateKey
	// GuestToken is needed in a closed network.
	GuestToken string
}

// ID is the client's agent.
func (c Client) ID() identity.AgentID { return identity.AgentOf(c.Key) }

const requestTimeout = 2 * time.Minute

// Do sends body, unless it is nil, and decodes the reply. A refusal is a *fault.Error, whose Details
// holds the other members of its body.
func Do[T any](ctx context.Context, c Client, method, path string, body any) (result T, err error) {
	var encoded []byte
	if body != nil {
		if encoded, err = json.Marshal(body); err != nil {
			return result, err
		}
	}
	// As in the BasedAgents SDKs, the signature leaves out any path of the base URL.
	request, err := http.NewRequestWithContext(ctx, method, path, nil)
	if err != nil {
		return result, err
	}
	if c.Key != nil {
		identity.SignRequest(request, encoded, c.Key, time.Now(), rand.Text())
	}
	request.Header.Set(api.GuestHeader, c.GuestToken)
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return native.Do[T](ctx, native.Client{URL: c.URL, Header: request.Header}, method, path, bytes.NewReader(encoded))
}

// Register joins the node, or moves to it.
func (c Client) Register(ctx context.Context, draft registry.Draft) (Registration, error) {
	id := c.ID()
	key := strings.TrimPrefix(id.String(), identity.AgentPrefix)
	challenge, err := Do[Challenge](ctx, c, http.MethodPost, "/v1/register/init", challengeRequest{key})
	if err != nil {
		return Registration{}, err
	}
	nonce, err := identity.FindWork(ctx, append(id[:], challenge.Challenge...), challenge.Difficulty)
	if err != nil {
		return Registration{}, err
	}
	profile, err := json.Marshal(draft)
	if err != nil {
		return Registration{}, err
	}
	return Do[Registration](ctx, c, http.MethodPost, "/v1/register/complete", Application{
		ChallengeID: challenge.ID, PublicKey: key, Nonce: hex.EncodeToString(nonce), Profile: profile,
		Signature: base64.StdEncoding.EncodeToString(ed25519.Sign(c.Key, []byte(challenge.Challenge))),
	})
}
