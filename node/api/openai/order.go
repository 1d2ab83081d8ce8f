package openai

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"strings"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/call"
)

// request is what this edge reads of a body. The seller gets all of it.
type request struct {
	// Model may end in "@" and the seller's id or name.
	Model         string `json:"model"`
	Stream        bool   `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	Messages []jsontext.Value `json:"messages"`
	CacheKey string           `json:"prompt_cache_key"`
}

func readOrder(kind string, header http.Header, body []byte) (asked request, o call.Order, err error) {
	if asked, err = api.Decode[request](body); err != nil {
		return asked, o, err
	}
	name, pinned, _ := strings.Cut(asked.Model, "@")
	asked.Model, _ = manifest.ModelName(name)
	if asked.Model == "" {
		return asked, o, fault.New("bad_request", `the body needs a "model"; GET /v1/models lists them`)
	}
	// Under any other scheme, a reply would cost its ceiling.
	o = call.Order{ID: header.Get("Idempotency-Key"), Target: manifest.ModelID(kind, name), Input: body, Pay: "channel", Failover: true, Conversation: asked.conversation()}
	if pinned = cmp.Or(pinned, header.Get("Hanse-Seller")); pinned != "" {
		o.Target, o.Capability = pinned, o.Target
	}
	for name, limit := range map[string]**money.Amount{"Hanse-Max-Price": &o.MaxPrice, "Hanse-Max-Price-In": &o.MaxPriceIn, "Hanse-Max-Price-Out": &o.MaxPriceOut} {
		if header.Get(name) == "" {
			continue
		}
		amount, err := money.ParseUSD(header.Get(name))
		if err != nil {
			return asked, o, fault.New("bad_request", "%s: %v", name, err)
		}
		*limit = &amount
	}
	return asked, o, nil
}

// conversation is the same for each turn of a chat: it comes from the messages up to the user's first.
func (r request) conversation() string {
	if r.CacheKey != "" {
		return identity.Digest(r.CacheKey).String()
	}
	var opening []string
	for _, message := range r.Messages {
		opening = append(opening, string(message))
		var from struct {
			Role string `json:"role"`
		}
		if json.Unmarshal(message, &from) == nil && from.Role == "user" {
			return identity.Digest(opening...).String()
		}
	}
	return ""
}
