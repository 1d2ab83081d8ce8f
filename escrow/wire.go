package escrow

import (
	"encoding/base64"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"maps"
	"strings"
	"unicode"

	"github.com/x402-foundation/x402/go/v2/types"
)

// The headers of x402 version 2, in every scheme.
const (
	ChallengeHeader = "PAYMENT-REQUIRED"
	PaymentHeader   = "PAYMENT-SIGNATURE"
	ResponseHeader  = "PAYMENT-RESPONSE"
)

// SecretMember is the member of an offer's Extra that only the payer and the seller know.
const SecretMember = "callSecret"

// textLimit keeps a challenge, and the payment that echoes it, well under clients' limits on headers.
const textLimit = 512

// Requirements is one scheme's row of a 402.
type Requirements = types.PaymentRequirements

// Declaration is what a remote facilitator needs to list a seller in its catalogue.
type Declaration struct {
	Resource   types.ResourceInfo
	Extensions map[string]any
}

// Challenge returns the PAYMENT-REQUIRED value and the body of a 402. reason may be empty. Long texts are cut.
func Challenge(rows []Requirements, resource types.ResourceInfo, extensions map[string]any, reason string) (header string, body []byte) {
	resource.URL, resource.Description = cut(resource.URL), cut(resource.Description)
	body = Marshal(types.PaymentRequired{X402Version: 2, Error: cut(reason), Accepts: rows, Resource: &resource, Extensions: withIdentifier(extensions, rows)})
	return base64.StdEncoding.EncodeToString(body), body
}

// paymentIdentifier declares the extension by which a client names its payment, so that a retry pays once.
var paymentIdentifier = map[string]any{"payment-identifier": jsontext.Value(`{"info":{"required":false},` +
	`"schema":{"type":"object","properties":{"required":{"type":"boolean"},"id":{"type":"string","minLength":16,"maxLength":128}},"required":["required"]}}`)}

// withIdentifier adds nothing for exact alone, whose payments are named by their nonces.
func withIdentifier(extensions map[string]any, rows []Requirements) map[string]any {
	if len(rows) == 1 && rows[0].Scheme == Exact {
		return extensions
	}
	all := maps.Clone(paymentIdentifier)
	maps.Copy(all, extensions)
	return all
}

// cut also drops control characters, which take six bytes each in JSON.
func cut(text string) string {
	return strings.Map(func(letter rune) rune {
		if unicode.IsControl(letter) || letter == unicode.ReplacementChar {
			return -1
		}
		return letter
	}, text[:min(len(text), textLimit)])
}

// EncodeHeader writes one of the protocol's messages as a header's value.
func EncodeHeader(message any) string { return base64.StdEncoding.EncodeToString(Marshal(message)) }

// DecodeHeader reads what EncodeHeader writes. Its errors are worded to follow the header's name.
func DecodeHeader(header string, message any) error {
	text, err := base64.StdEncoding.DecodeString(header)
	if err != nil {
		return errors.New("is not base64")
	}
	if json.Unmarshal(text, message) != nil {
		return errors.New("is not an x402 message in JSON")
	}
	return nil
}

// Marshal cannot fail on the protocol's types, since it replaces bad UTF-8.
func Marshal(message any) []byte {
	text, _ := json.Marshal(message, json.Deterministic(true), jsontext.AllowInvalidUTF8(true), jsonv1.OmitEmptyWithLegacySemantics(true))
	return text
}
