// Package modeltest stands in for an OpenAI-compatible server, with models that behave badly on demand.
package modeltest

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

// The server's names for its models.
const (
	Chat       = "/models/Parrot-1B-Q4_K_M.gguf"
	Embeddings = "acme/parrot-embed"
)

const (
	// Word is each token of a reply, and Words how many a reply has unless something limits or lengthens it.
	Word  = " word"
	Words = 20
	// PromptTokens is the count of any prompt, of which CachedTokens are cached.
	PromptTokens, CachedTokens = 12, 4
	// Context is each model's context length.
	Context = 4096
)

// Vector is the embedding of any input.
var Vector = []float32{0.5, -0.25}

// Behaviour changes how the server answers.
type Behaviour struct {
	// Words replaces the constant. A negative number gives an empty reply.
	Words int
	// Status, if set, answers each request with an error.
	Status int
	// Unlimited ignores max_tokens.
	Unlimited bool
	// NoUsage leaves the usage out, Padding adds to its output tokens, and Reasoning adds hidden ones.
	NoUsage            bool
	Padding, Reasoning int
	// BeforeWord runs before each token. If it returns false, the connection breaks.
	BeforeWord func(r *http.Request, index int) bool
}

// Server ends with its test.
type Server struct {
	*httptest.Server
	Requests atomic.Int64
	// Last is the body of the latest request.
	Last      atomic.Pointer[string]
	behaviour atomic.Pointer[Behaviour]
}

// Start serves the API under /v1.
func Start(t testing.TB) *Server {
	s := &Server{}
	s.Behave(Behaviour{})
	routes := http.NewServeMux()
	routes.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"data": [{"id": %q, "max_model_len": %d}, {"id": %q, "max_model_len": %[2]d}]}`, Chat, Context, Embeddings)
	})
	routes.HandleFunc("POST /v1/chat/completions", s.serve(Chat, chat))
	routes.HandleFunc("POST /v1/embeddings", s.serve(Embeddings, embed))
	s.Server = httptest.NewServer(routes)
	t.Cleanup(s.Close)
	return s
}

// Behave applies to the requests that follow.
func (s *Server) Behave(b Behaviour) { s.behaviour.Store(&b) }

type request struct {
	Model     string `json:"model"`
	MaxTokens int    `json:"max_tokens"`
	Stream    bool   `json:"stream"`
	Options   struct {
		Usage bool `json:"include_usage"`
	} `json:"stream_options"`
	Tools []struct {
		Function struct {
			Name string `json:"name"`
		} `json:"function"`
	} `json:"tools"`
	Input    jsontext.Value `json:"input"`
	Encoding string         `json:"encoding_format"`

	*Behaviour `json:"-"`
}

func (s *Server) serve(model string, answer func(http.ResponseWriter, *http.Request, request)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.Requests.Add(1)
		s.Last.Store(new(string(body)))
		asked := request{Behaviour: s.behaviour.Load()}
		w.Header().Set("Content-Type", "application/json")
		status := asked.Status
		if json.Unmarshal(body, &asked) != nil || asked.Model != model || asked.MaxTokens > Context {
			status = http.StatusBadRequest
		}
		if status != 0 {
			w.WriteHeader(status)
			fmt.Fprintf(w, `{"error": {"message": "cannot do that", "request": %q}}`, body)
			return
		}
		answer(w, r, asked)
	}
}

func chat(w http.ResponseWriter, r *http.Request, asked request) {
	words, finish := max(cmp.Or(asked.Words, Words), 0), "stop"
	if asked.MaxTokens > 0 && asked.MaxTokens < words && !asked.Unlimited {
		words, finish = asked.MaxTokens, "length"
	}
	usage := fmt.Sprintf(`,"usage":{"prompt_tokens":%d,"completion_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d},"completion_tokens_details":{"reasoning_tokens":%d}}`,
		PromptTokens, words+asked.Padding+asked.Reasoning, CachedTokens, asked.Reasoning)
	if asked.NoUsage {
		usage = ""
	}
	reply := func(object, choices, more string) string {
		return fmt.Sprintf(`{"id":"chatcmpl-1","object":%q,"created":1,"model":%q,"choices":[%s]%s}`, object, Chat, choices, more)
	}
	send := func(choices, more string) {
		if asked.Stream {
			fmt.Fprintf(w, "data: %s\n\n", reply("chat.completion.chunk", choices, more))
			_ = http.NewResponseController(w).Flush()
		}
	}
	if asked.Stream {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, ": warming up\n\n")
	}
	send(`{"index":0,"delta":{"role":"assistant","content":""},"finish_reason":null}`, "")
	for index := range words {
		if asked.BeforeWord != nil && !asked.BeforeWord(r, index) {
			panic(http.ErrAbortHandler)
		}
		send(`{"index":0,"delta":{"content":"`+Word+`"},"finish_reason":null}`, "")
	}
	if !asked.Stream {
		said := `"content":"` + strings.Repeat(Word, words) + `"`
		if len(asked.Tools) > 0 {
			said = `"content":null,"tool_calls":[{"id":"call_1","type":"function","function":{"name":"` + asked.Tools[0].Function.Name + `","arguments":"{}"}}]`
		}
		fmt.Fprint(w, reply("chat.completion", `{"index":0,"message":{"role":"assistant",`+said+`},"finish_reason":"`+finish+`"}`, usage))
		return
	}
	send(`{"index":0,"delta":{},"finish_reason":"`+finish+`"}`, "")
	if asked.Options.Usage && usage != "" {
		send("", usage)
	}
	fmt.Fprint(w, "data: [DONE]\n\n")
}

func embed(w http.ResponseWriter, _ *http.Request, asked request) {
	var inputs []jsontext.Value
	if json.Unmarshal(asked.Input, &inputs) != nil {
		inputs = []jsontext.Value{asked.Input}
	}
	var vector any = Vector
	if asked.Encoding == "base64" {
		packed, _ := binary.Append(nil, binary.LittleEndian, Vector)
		vector = base64.StdEncoding.EncodeToString(packed)
	}
	var data []any
	for index := range inputs {
		data = append(data, map[string]any{"object": "embedding", "index": index, "embedding": vector})
	}
	_ = json.MarshalWrite(w, map[string]any{"object": "list", "model": Embeddings, "data": data, "usage": map[string]int{"prompt_tokens": PromptTokens}})
}
