package identity

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	// RequestSkew is how far a signed request's time may be from the clock, either way.
	RequestSkew = time.Minute

	requestScheme   = "AgentSig "
	maxRequestNonce = 128
)

// The reasons for refusing a signed request.
var (
	ErrRequestForm      = errors.New("send Authorization: AgentSig <public key>:<signature>, X-Timestamp in Unix seconds, and an X-Nonce of at most 128 bytes of UTF-8")
	ErrRequestTime      = errors.New("the X-Timestamp is more than 60 seconds from this node's clock")
	ErrRequestSignature = errors.New("the signature does not match the request")
)

// Request is what a stranger needs to check an AgentSig signature. The body is there only as a hash.
type Request struct {
	Method    string `json:"method"`
	Path      string `json:"path"`
	Timestamp string `json:"timestamp"`
	BodyHash  Hash   `json:"body_hash"`
	Nonce     string `json:"nonce,omitempty"`
	Signature []byte `json:"signature"`
}

// Text is what the agent signs.
func (r *Request) Text() []byte {
	text := make([]byte, 0, 256)
	for _, part := range [...]string{r.Method, r.Path, r.Timestamp} {
		text = append(append(text, part...), ':')
	}
	text = hex.AppendEncode(text, r.BodyHash[:])
	if r.Nonce != "" {
		text = append(text, ":"+r.Nonce...)
	}
	return text
}

// SignedBy reports whether the agent signed this request.
func (r *Request) SignedBy(agent AgentID) bool { return agent.Signed(r.Text(), r.Signature) }

// SignRequest sets the AgentSig headers of an HTTP request that will carry body.
func SignRequest(r *http.Request, body []byte, key ed25519.PrivateKey, now time.Time, nonce string) {
	signed := Request{
		Method: r.Method, Path: r.URL.EscapedPath(), Timestamp: strconv.FormatInt(now.Unix(), 10),
		BodyHash: sha256.Sum256(body), Nonce: nonce,
	}
	r.Header.Set("Authorization", requestScheme+strings.TrimPrefix(AgentOf(key).String(), AgentPrefix)+":"+
		base64.StdEncoding.EncodeToString(ed25519.Sign(key, signed.Text())))
	r.Header.Set("X-Timestamp", signed.Timestamp)
	r.Header.Set("X-Nonce", nonce)
}

// Time is when a request that VerifyRequest gave says that it was signed.
func (r *Request) Time() time.Time {
	seconds, _ := strconv.ParseInt(r.Timestamp, 10, 64)
	return time.Unix(seconds, 0)
}

// VerifyRequest checks an HTTP request's AgentSig headers. The caller must still refuse replays.
func VerifyRequest(r *http.Request, body []byte, now time.Time) (AgentID, *Request, error) {
	credentials, ok := strings.CutPrefix(r.Header.Get("Authorization"), requestScheme)
	key, encoded, _ := strings.Cut(credentials, ":")
	agent, keyErr := ParseAgentID(AgentPrefix + key)
	signature, signatureErr := base64.StdEncoding.DecodeString(encoded)
	signed := &Request{
		Method: r.Method, Path: r.URL.EscapedPath(), Timestamp: r.Header.Get("X-Timestamp"),
		BodyHash: sha256.Sum256(body), Nonce: r.Header.Get("X-Nonce"), Signature: signature,
	}
	seconds, timeErr := strconv.ParseUint(signed.Timestamp, 10, 40)
	// A signed request is stored and passed on as text, which no reader would take with stray bytes in it.
	if !ok || errors.Join(keyErr, signatureErr, timeErr) != nil || len(signed.Nonce) > maxRequestNonce ||
		!utf8.ValidString(signed.Nonce) || !utf8.ValidString(r.URL.RawQuery) {
		return AgentID{}, nil, ErrRequestForm
	}
	if now.Sub(time.Unix(int64(seconds), 0)).Abs() > RequestSkew {
		return AgentID{}, nil, ErrRequestTime
	}
	if signed.SignedBy(agent) {
		return agent, signed, nil
	}
	// Some clients sign the query too.
	signed.Path += "?" + r.URL.RawQuery
	if r.URL.RawQuery != "" && signed.SignedBy(agent) {
		return agent, signed, nil
	}
	return AgentID{}, nil, ErrRequestSignature
}
