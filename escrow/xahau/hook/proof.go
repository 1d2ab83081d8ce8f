package hook

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"

	"hanse/escrow/xahau"
)

// JobHash is the hash of a job description's canonical JSON.
func JobHash(description any) (xahau.Hash, error) {
	text, err := json.Marshal(description)
	if err == nil {
		err = (*jsontext.Value)(&text).Canonicalize()
	}
	return xahau.Half(text), err
}

// ProofMessage is what a provider signs to hand in the payload with this hash.
func ProofMessage(cref, payload xahau.Hash) []byte {
	return fmt.Appendf(nil, "HKD-PROOF1|%s|%s", cref, payload)
}

// ResultMessage is what an agent signs to read a job's answer until a Unix time.
func ResultMessage(cref xahau.Hash, expires int64) []byte {
	return fmt.Appendf(nil, "HKD-RESULT1|%s|%d", cref, expires)
}
