package identity

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/stretchr/testify/require"
)

// signatureVectors were made by running BasedAgents' own code.
type signatureVectors struct {
	Now      time.Time `json:"now"`
	AgentSig struct {
		Cases []struct {
			Method  string            `json:"method"`
			Path    string            `json:"path"`
			Body    string            `json:"body"`
			Message string            `json:"message"`
			Headers map[string]string `json:"headers"`
		} `json:"cases"`
	} `json:"agentsig"`
	Bind struct {
		Address common.Address `json:"address"`
		Cases   []struct {
			Message   string        `json:"message"`
			Signature hexutil.Bytes `json:"signature"`
		} `json:"cases"`
	} `json:"wallet_bind"`
}

func loadSignatureVectors(t testing.TB) (v signatureVectors) {
	raw, err := os.ReadFile("testdata/signatures.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(raw, &v))
	return v
}

var vectorKey = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{0x11}, ed25519.SeedSize))

func TestAgentSigVectors(t *testing.T) {
	v := loadSignatureVectors(t)
	require.NotEmpty(t, v.AgentSig.Cases)
	for _, c := range v.AgentSig.Cases {
		r := httptest.NewRequest(c.Method, c.Path, nil)
		for name, value := range c.Headers {
			r.Header.Set(name, value)
		}
		agent, signed, err := VerifyRequest(r, []byte(c.Body), v.Now.Add(RequestSkew))
		require.NoError(t, err)
		require.Equal(t, AgentOf(vectorKey), agent)
		require.Equal(t, c.Message, string(signed.Text()))

		_, _, err = VerifyRequest(r, []byte(c.Body+" "), v.Now)
		require.ErrorIs(t, err, ErrRequestSignature)
		for _, skew := range []time.Duration{RequestSkew + time.Second, -RequestSkew - time.Second} {
			_, _, err = VerifyRequest(r, []byte(c.Body), v.Now.Add(skew))
			require.ErrorIs(t, err, ErrRequestTime)
		}
		if r.URL.RawQuery == "" {
			SignRequest(r, []byte(c.Body), vectorKey, v.Now, c.Headers["X-Nonce"])
			require.Equal(t, c.Headers["Authorization"], r.Header.Get("Authorization"))
		}
	}
}

func TestSignedRequestIsText(t *testing.T) {
	for nonce, query := range map[string]string{"\xff": "", "fine": "\xff"} {
		r := httptest.NewRequest(http.MethodPost, "/v1/tasks", nil)
		r.URL.RawQuery = query
		SignRequest(r, nil, vectorKey, time.Now(), nonce)
		_, _, err := VerifyRequest(r, nil, time.Now())
		require.ErrorIs(t, err, ErrRequestForm)
	}
}

func TestBindVectors(t *testing.T) {
	v := loadSignatureVectors(t)
	c, agent, wallet := v.Bind.Cases[1], AgentOf(vectorKey), v.Bind.Address
	bind, err := ReadBind(c.Message, agent, wallet, "eip155:8453")
	require.NoError(t, err)
	require.Equal(t, c.Message, bind.Text())
	require.True(t, SignedText(wallet, c.Message, c.Signature))
	require.NoError(t, bind.Fresh(bind.Issued.Add(BindLifetime)))
	require.ErrorIs(t, bind.Fresh(bind.Issued.Add(BindLifetime+time.Second)), ErrBindExpired)
	require.ErrorIs(t, bind.Fresh(bind.Issued.Add(-BindSkew-time.Second)), ErrBindFuture)

	for _, wrong := range []struct {
		old, new string
		want     BindError
	}{
		{"funds.", "funds.\n", ErrBindForm},
		{"2026-09-29", "2026-02-30", ErrBindForm},
		{"3f9c1a7e0b5d4c2a", "short", ErrBindForm},
		{"ag_F", "ag_G", ErrBindAgent},
		{"0xf3", "0xf4", ErrBindAddress},
		{"8453", "84532", ErrBindNetwork},
	} {
		_, err := ReadBind(strings.Replace(c.Message, wrong.old, wrong.new, 1), agent, wallet, "eip155:8453")
		require.ErrorIs(t, err, wrong.want)
	}
}

func FuzzRequest(f *testing.F) {
	v := loadSignatureVectors(f)
	headers := v.AgentSig.Cases[0].Headers
	f.Add(headers["Authorization"], headers["X-Timestamp"], headers["X-Nonce"])
	f.Add("AgentSig :", "-1", "")
	f.Fuzz(func(t *testing.T, authorization, timestamp, nonce string) {
		r := httptest.NewRequest(http.MethodGet, v.AgentSig.Cases[0].Path, nil)
		r.Header = http.Header{"Authorization": {authorization}, "X-Timestamp": {timestamp}, "X-Nonce": {nonce}}
		if agent, signed, err := VerifyRequest(r, nil, v.Now); err == nil {
			require.True(t, signed.SignedBy(agent))
		}
	})
}

func FuzzBind(f *testing.F) {
	v := loadSignatureVectors(f)
	f.Add(v.Bind.Cases[1].Message)
	f.Fuzz(func(t *testing.T, text string) {
		if bind, err := ReadBind(text, AgentOf(vectorKey), v.Bind.Address, "eip155:8453"); err == nil {
			require.Contains(t, text, "\nNonce: "+bind.Nonce+"\n")
		}
	})
}
