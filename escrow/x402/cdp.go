package x402

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	sdkhttp "github.com/x402-foundation/x402/go/v2/http"

	"hanse/internal/endpoint"
)

const cdpTokenLifetime = 2 * time.Minute

// cdpKey signs the bearer tokens of the Coinbase Developer Platform. Each names one method, host
// and path, so a facilitator that is not Coinbase's gains nothing that Coinbase would accept.
type cdpKey struct {
	id     string
	method jwt.SigningMethod
	key    any
	// base is the facilitator's host and path.
	base string
}

func newCDPKey(id, secret string, facilitator *endpoint.Endpoint) (*cdpKey, error) {
	// A PEM key copied out of the downloaded JSON file has its line breaks escaped.
	id, secret = strings.TrimSpace(id), strings.TrimSpace(strings.ReplaceAll(secret, `\n`, "\n"))
	if id == "" || secret == "" {
		return nil, errors.New("a CDP API key needs both its id and its secret")
	}
	if facilitator.URL.Scheme != "https" && !facilitator.Loopback {
		return nil, errors.New("CDP credentials travel only over https: correct the facilitator's URL")
	}
	k := &cdpKey{id: id, base: facilitator.URL.Host + strings.TrimRight(facilitator.URL.Path, "/")}
	if key, err := jwt.ParseECPrivateKeyFromPEM([]byte(secret)); err == nil {
		k.method, k.key = jwt.SigningMethodES256, key
	} else if raw, err := base64.StdEncoding.DecodeString(secret); err == nil && len(raw) == ed25519.PrivateKeySize {
		k.method, k.key = jwt.SigningMethodEdDSA, ed25519.NewKeyFromSeed(raw[:ed25519.SeedSize])
	} else {
		return nil, errors.New("the CDP key secret is neither an Ed25519 key in base64 nor an ECDSA key in PEM")
	}
	return k, nil
}

// GetAuthHeaders implements the SDK's AuthProvider.
func (k *cdpKey) GetAuthHeaders(context.Context) (sdkhttp.AuthHeaders, error) {
	verify, verifyErr := k.header("POST", "/verify")
	settle, settleErr := k.header("POST", "/settle")
	supported, supportedErr := k.header("GET", "/supported")
	return sdkhttp.AuthHeaders{Verify: verify, Settle: settle, Supported: supported}, errors.Join(verifyErr, settleErr, supportedErr)
}

func (k *cdpKey) header(method, path string) (map[string]string, error) {
	now := time.Now()
	token := jwt.NewWithClaims(k.method, jwt.MapClaims{
		"iss": "cdp", "sub": k.id, "uris": []string{method + " " + k.base + path},
		"iat": now.Unix(), "nbf": now.Unix(), "exp": now.Add(cdpTokenLifetime).Unix(),
	})
	var nonce [16]byte
	rand.Read(nonce[:])
	token.Header["kid"], token.Header["nonce"] = k.id, hex.EncodeToString(nonce[:])
	signed, err := token.SignedString(k.key)
	return map[string]string{"Authorization": "Bearer " + signed}, err
}
