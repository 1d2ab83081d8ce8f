package dexl

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/accounts"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"

	"hanse/dht/manifest"
	"hanse/ledger/identity"
)

func TestTheGuidesVectors(t *testing.T) {
	var vectors struct {
		Key       hexutil.Bytes  `json:"private_key"`
		Address   common.Address `json:"address"`
		Canonical struct {
			Cases []struct {
				Input     string `json:"input_json"`
				Canonical string `json:"canonical"`
				Digest    string `json:"sha256"`
			} `json:"cases"`
		} `json:"canonical_json"`
		Manifests struct {
			Cases []struct {
				Manifest   jsontext.Value `json:"manifest"`
				Canonical  string         `json:"canonical"`
				Digest     string         `json:"digest"`
				Nonce      string         `json:"nonce"`
				Issued     time.Time      `json:"issued_at"`
				Signatures []struct {
					Case      string        `json:"signer_case"`
					Message   string        `json:"message"`
					Digest    hexutil.Bytes `json:"eip191_digest"`
					Signature hexutil.Bytes `json:"signature"`
				} `json:"signatures"`
			} `json:"cases"`
		} `json:"manifests"`
	}
	text, err := os.ReadFile("testdata/vectors.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &vectors))
	require.Len(t, vectors.Manifests.Cases, 2)
	key, err := crypto.ToECDSA(vectors.Key)
	require.NoError(t, err)

	refused := 0
	for _, v := range vectors.Canonical.Cases {
		// Readers disagree about a repeated member and half a surrogate pair, so no manifest may hold either.
		if !jsontext.Value(v.Input).IsValid() {
			_, err := manifest.Parse([]byte(`{"extra": ` + v.Input + "," + string(vectors.Manifests.Cases[0].Manifest[1:])))
			require.Error(t, err)
			refused++
			continue
		}
		m := &manifest.Manifest{Raw: []byte(v.Input)}
		require.Equal(t, []string{v.Canonical, v.Digest}, []string{string(m.Canonical()), m.Digest().String()})
	}
	require.Equal(t, []int{9, 2}, []int{len(vectors.Canonical.Cases), refused})

	signers := map[string]string{"checksummed": vectors.Address.Hex(), "lower": strings.ToLower(vectors.Address.Hex())}
	for _, v := range vectors.Manifests.Cases {
		m, err := manifest.Check(v.Manifest, manifest.Options{})
		require.NoError(t, err)
		require.Equal(t, []string{v.Canonical, v.Digest}, []string{string(m.Canonical()), m.Digest().String()})
		require.Len(t, v.Signatures, 2)
		for _, s := range v.Signatures {
			message := identity.ManifestText(signers[s.Case], v.Digest, v.Nonce, v.Issued)
			require.Equal(t, s.Message, message)
			require.EqualValues(t, s.Digest, accounts.TextHash([]byte(message)))
			require.True(t, identity.SignedText(vectors.Address, message, s.Signature))

			// A gateway's own nonce, with the signer in the same case.
			consent := identity.Consent{Owner: vectors.Address, Issued: v.Issued}
			consent.Signature, err = identity.SignText(key, strings.Replace(s.Message, v.Nonce, consent.Nonce(identity.NetworkID{}), 1))
			require.NoError(t, err)
			require.True(t, consent.Covers(identity.NetworkID{}, m.Digest()))
			require.False(t, consent.Covers(identity.NetworkID{1}, m.Digest()))
		}
	}
}
