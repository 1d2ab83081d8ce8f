package hook_test

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
)

func vectors[T any](t *testing.T, name string) (value T) {
	text, err := os.ReadFile("testdata/" + name + ".json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &value))
	return value
}

func TestJobHashVectors(t *testing.T) {
	file := vectors[struct {
		Cases []struct {
			Name string         `json:"name"`
			Spec jsontext.Value `json:"jobSpec"`
			Hash xahau.Hash     `json:"jobHash"`
		} `json:"cases"`
	}](t, "jobhash")
	require.Len(t, file.Cases, 13)
	for _, v := range file.Cases {
		hash, err := hook.JobHash(v.Spec)
		require.NoError(t, err, v.Name)
		require.Equal(t, v.Hash, hash, v.Name)
	}
	_, err := hook.JobHash(map[string]string{"prompt": "\xff"})
	require.Error(t, err)
}

func TestProofVectors(t *testing.T) {
	type proof struct {
		Address   xahau.Account `json:"address"`
		Cref      xahau.Hash    `json:"cref"`
		Payload   string        `json:"payload"`
		Message   string        `json:"message"`
		PublicKey xahau.Blob    `json:"publicKey"`
		Signature xahau.Blob    `json:"signature"`
		Why       string        `json:"why"`
	}
	file := vectors[struct {
		Valid   []proof `json:"valid"`
		Invalid []proof `json:"invalid"`
	}](t, "proofs")
	require.Len(t, file.Valid, 6)
	require.Len(t, file.Invalid, 9)
	for _, v := range file.Valid {
		message := hook.ProofMessage(v.Cref, xahau.Half([]byte(v.Payload)))
		require.Equal(t, v.Message, string(message))
		require.True(t, xahau.Verify(v.PublicKey, message, v.Signature))
		require.Equal(t, v.Address, xahau.AccountOf(v.PublicKey))
	}
	for _, v := range file.Invalid {
		require.False(t, xahau.Verify(v.PublicKey, hook.ProofMessage(v.Cref, xahau.Half([]byte(v.Payload))), v.Signature), v.Why)
	}
}
