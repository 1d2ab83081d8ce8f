package link

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"time"
)

// SignatureHeader lets a service tell its node's requests from anyone else's.
const SignatureHeader = "Hanse-Signature"

// ShortestSecret is the least that Spec.Secret may be, in bytes.
const ShortestSecret = 24

// NewSecret makes a value for Spec.Secret.
func NewSecret() string { return "hsk_" + rand.Text() }

// Sign returns "t=TIME,v1=MAC", where MAC is the HMAC-SHA256 of TIME, a dot and the body.
func Sign(secret string, at time.Time, body []byte) string {
	mac := hmac.New(sha256.New, []byte(secret))
	fmt.Fprintf(mac, "%d.", at.Unix())
	mac.Write(body)
	return fmt.Sprintf("t=%d,v1=%x", at.Unix(), mac.Sum(nil))
}
