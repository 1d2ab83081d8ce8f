package registry

import (
	"crypto/sha256"
	"errors"
	"net/http"
	"sync"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const seenPrefix = "registry/seen/"

// Caller is an agent of this node that signed a request, which had not been seen before.
type Caller struct {
	*ledger.Agent
	// Proof lets anyone check the signature. Body is what Proof.BodyHash is the hash of.
	Proof *identity.Request
	Body  []byte

	// Recorded waits until the signature's use is on disk. No reply may leave before it has returned nil.
	Recorded func() error
	use      use
}

// Authenticate checks a request's AgentSig. The signature's use is queued for the disk ahead of all that
// the request will write, so that one sync serves both.
// An agent of another home gets 421: a signature names no node, so only one node may honour it.
func (r *Registry) Authenticate(request *http.Request, body []byte) (*Caller, error) {
	now := r.Now()
	id, proof, err := identity.VerifyRequest(request, body, now)
	if err != nil {
		return nil, unauthorized(err.Error())
	}
	agent, err := r.Ledger.Agent(id)
	switch {
	case errors.Is(err, ledger.ErrUnknownAgent):
		return nil, unauthorized("this key is not registered; see POST /v1/register/init")
	case err != nil:
		return nil, err
	case !r.Hosts(agent):
		return nil, Misdirected(agent.Home())
	case signedForPastHome(agent, proof):
		return nil, unauthorized("this request was signed before the agent moved here; sign it again, and check your clock if that fails")
	}
	digest := sha256.Sum256(append(proof.Text(), id[:]...))
	used, err := r.used.take(fingerprint(digest[:]), proof.Time(), now)
	if err != nil {
		return nil, err
	}
	wait := r.Store.Queue(func(tx *store.Tx) error {
		return errors.Join(used.save(tx), tx.Save(seenPrefix+string(id[:]), now.UnixMilli()))
	})
	recorded := sync.OnceValue(func() error {
		err := wait()
		if err != nil {
			r.used.forget(used)
		}
		return err
	})
	return &Caller{Agent: agent, Proof: proof, Body: body, Recorded: recorded, use: used}, nil
}

// signedForPastHome keeps a request that the last home has honoured from counting again at this one.
func signedForPastHome(agent *ledger.Agent, proof *identity.Request) bool {
	return len(agent.Line) > 1 && proof.Time().Unix() < agent.Arrived.Unix()
}

var errReplayed = unauthorized("this signature was used before; sign each request afresh, with a new X-Nonce")

// Release lets a request that changed nothing be sent again as it is, which clients do after a 402 or a 429.
func (r *Registry) Release(caller *Caller) error {
	err := r.Store.Update(caller.use.unsave)
	if err == nil {
		r.used.forget(caller.use)
	}
	return err
}

// LastSeen is an agent's last signed request here, or else its last change on the ledger.
func (r *Registry) LastSeen(agent *ledger.Agent) time.Time {
	milliseconds, _ := store.Load[int64](r.Store, seenPrefix+string(agent.ID[:])) // Absent, it is 1970.
	if seen := time.UnixMilli(milliseconds); seen.After(agent.Updated) {
		return seen
	}
	return agent.Updated
}

func unauthorized(why string) error {
	return fault.New("unauthorized", "%s", why)
}
