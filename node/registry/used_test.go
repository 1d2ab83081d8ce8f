package registry

import (
	"crypto/rand"
	"crypto/sha256"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
)

func signedAt(at time.Time) *http.Request {
	request := httptest.NewRequest(http.MethodPut, "/v1/agents/x", nil)
	identity.SignRequest(request, nil, ledgertest.Key("ada"), at, rand.Text())
	return request
}

func honour(r *Registry, request *http.Request) (*Caller, error) {
	caller, err := r.Authenticate(request, nil)
	if err != nil {
		return nil, err
	}
	return caller, caller.Recorded()
}

func TestASignatureCountsOnceOverRestartsAndAClockThatIsSetBack(t *testing.T) {
	g := newGateway(t, "home")
	g.register("ada", "")
	now := time.Now()
	g.Now = func() time.Time { return now }
	began, requests := now, make([]*http.Request, 3*usedPerList)
	var released *Caller
	for i := range requests {
		requests[i] = signedAt(now.Add(time.Duration(i%2) * identity.RequestSkew / 2))
		caller, err := honour(g.Registry, requests[i])
		require.NoError(t, err)
		if i == 0 {
			released = caller
		}
	}
	require.NoError(t, g.Release(released))
	requireUsed := func(r *Registry, requests ...*http.Request) {
		for _, request := range requests {
			_, err := honour(r, request)
			require.ErrorIs(t, err, errReplayed)
		}
	}
	requireUsed(g.Registry, requests[1:]...)

	restarted := New(g.Config)
	requireUsed(restarted, requests[1:]...)
	_, err := honour(restarted, requests[0])
	require.NoError(t, err)

	now = now.Add(3 * identity.RequestSkew)
	_, err = honour(restarted, signedAt(now))
	require.NoError(t, err)
	require.Len(t, restarted.used.periods, 1)
	now = began
	requireUsed(restarted, requests...)
}

func TestASignatureThatWasUsedBeforeAnUpgradeStaysUsed(t *testing.T) {
	g := newGateway(t, "home")
	g.register("ada", "")
	request := signedAt(time.Now().Add(identity.RequestSkew / 2))
	id, proof, err := identity.VerifyRequest(request, nil, time.Now())
	require.NoError(t, err)
	digest := sha256.Sum256(append(proof.Text(), id[:]...))
	require.NoError(t, g.Store.SetFor("registry/used/"+string(digest[:20]), nil, usedFor))

	require.NoError(t, ListUsedSignatures(g.Store))
	_, err = honour(New(g.Config), request)
	require.ErrorIs(t, err, errReplayed)
}
