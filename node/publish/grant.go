package publish

import (
	"context"
	"encoding/json/v2"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/ledger/identity"
)

const (
	// GrantPath is where a home hands out its latest grant, and ReplicaPath where it checks on a replica.
	GrantPath, ReplicaPath = "/v1/network/grant", "/v1/network/replica"
	// MaxGrantBytes allows for a manifest that is twice as long as a string.
	MaxGrantBytes = 2*manifest.MaxBytes + 64<<10

	peerTimeout = 3 * time.Second
)

// Grant is all that a replica needs to sell for an agent. It holds no secret.
type Grant struct {
	// Agent and Expires repeat what is signed, for people to read.
	Agent             identity.AgentID `json:"agent_id"`
	Expires           time.Time        `json:"expires_at"`
	Signed            *dht.Grant       `json:"grant"`
	Payout            common.Address   `json:"pay_to"`
	OperatorSignature hexutil.Bytes    `json:"operator_signature"`
	Manifest          string           `json:"manifest"`
}

// GrantMessage goes between a home and its replica. Issued is that of the sender's latest grant.
type GrantMessage struct {
	Agent  identity.AgentID `json:"agent_id"`
	Issued time.Time        `json:"issued_at,omitzero"`
	// The rest is a replica's answer.
	Listed     bool   `json:"listed,omitzero"`
	Problem    string `json:"problem,omitempty"`
	Unrefunded int    `json:"unrefunded,omitzero"`
}

// draft is what the grant lets a replica list. It leaves out the line while there is no signature.
func (g Grant) draft() (dht.Draft, error) {
	m, err := manifest.Parse([]byte(g.Manifest))
	if err != nil {
		return dht.Draft{}, err
	}
	split, err := m.Split()
	if err != nil {
		return dht.Draft{}, err
	}
	draft := dht.Draft{Manifest: split.Listed, Payout: g.Payout, OperatorSignature: g.OperatorSignature, Grant: g.Signed}
	if g.Signed != nil {
		draft.Line = g.Signed.Line
	}
	return draft, nil
}

func (p *Publisher) askPeer(ctx context.Context, node identity.NodeKey, path string, message GrantMessage, limit int64, answer any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	body, err = p.cfg.Web.Post(ctx, node.Peer(), path, body, limit)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, answer)
}
