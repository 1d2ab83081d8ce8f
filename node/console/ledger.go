package console

import (
	"encoding/hex"
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/fxamacker/cbor/v2"

	"hanse/ledger/identity"
	"hanse/node/api/native"
)

const (
	chainsPerPage = 100
	mostOfAnEntry = 4 << 10
)

// overview is the reply of /v1/node/ledger.
type overview struct {
	Self      identity.NodeKey `json:"peer_id"`
	Chains    []chain          `json:"chains"`
	Untrusted int64            `json:"untrusted_bytes"`
	Budget    int64            `json:"budget_bytes"`
	// Count is of all chains, and Next is the offset of the following page, if there is one.
	Count, Next int `json:"-"`
}

type chain struct {
	Node     identity.NodeKey `json:"node"`
	Trusted  bool             `json:"trusted"`
	Epochs   []uint32         `json:"epochs"`
	Blocks   uint64           `json:"blocks"`
	Sequence uint64           `json:"sequence"`
	Bytes    int64            `json:"bytes"`
	Fork     *struct{}        `json:"fork"`
}

// whole reads a number from the query, and gives zero for anything else.
func whole(r *http.Request, name string) int {
	n, err := strconv.ParseUint(r.URL.Query().Get(name), 10, 31)
	if err != nil {
		return 0
	}
	return int(n)
}

func (c *Console) chains(r *http.Request) (page, error) {
	o, err := get[overview](r.Context(), c, "/v1/node/ledger")
	o.Count = len(o.Chains)
	offset := min(whole(r, "offset"), o.Count)
	if o.Chains = o.Chains[offset:]; len(o.Chains) > chainsPerPage {
		o.Chains, o.Next = o.Chains[:chainsPerPage], offset+chainsPerPage
	}
	return page{Template: "chains", Title: "Ledger", Section: "ledger", Data: o}, err
}

// stretch is the reply of /v1/node/ledger/entries.
type stretch struct {
	Node    identity.NodeKey `json:"node"`
	Entries []entry          `json:"entries"`
	// Older is the entry at which the following page starts, or zero.
	Epoch, Older int      `json:"-"`
	Epochs       []uint32 `json:"-"`
}

type entry struct {
	Epoch    uint32           `json:"epoch"`
	Height   uint32           `json:"height"`
	Sequence int              `json:"sequence"`
	Hash     identity.Hash    `json:"entry_hash"`
	Type     string           `json:"type"`
	Agent    identity.AgentID `json:"agent_id"`
	Time     string           `json:"timestamp"`
	Body     []byte           `json:"body"`
	Content  jsontext.Value   `json:"content"`
}

// HasAgent is false for an entry of the node itself.
func (e entry) HasAgent() bool { return e.Agent != identity.AgentID{} }

// Text is the body as JSON, as CBOR's diagnostic notation, or in hex.
func (e entry) Text() string {
	if len(e.Content) > 0 {
		return cut(mostOfAnEntry, pretty(string(e.Content)))
	}
	text, err := cbor.Diagnose(e.Body)
	if err != nil {
		text = hex.EncodeToString(e.Body)
	}
	return cut(mostOfAnEntry, text)
}

func (c *Console) entries(r *http.Request) (page, error) {
	p := page{Template: "entries", Title: fmt.Sprint("Chain ", short(r.PathValue("node"))), Section: "ledger"}
	var node identity.NodeKey
	if node.UnmarshalText([]byte(r.PathValue("node"))) != nil {
		return p, errNoPage
	}
	query := map[string]any{"node": node, "epoch": whole(r, "epoch"), "limit": pageSize}
	if last := whole(r, "to"); last > 0 {
		query["from"], query["limit"] = max(1, last-pageSize+1), min(last, pageSize)
	}
	s, err := native.Do[stretch](r.Context(), c.API(), http.MethodPost, "/v1/node/ledger/entries", query)
	if err != nil {
		return p, err
	}
	if s.Epoch = whole(r, "epoch"); len(s.Entries) > 0 {
		s.Older = s.Entries[0].Sequence - 1
	}
	slices.Reverse(s.Entries)
	o, err := get[overview](r.Context(), c, "/v1/node/ledger")
	if i := slices.IndexFunc(o.Chains, func(held chain) bool { return held.Node == node }); i >= 0 {
		s.Epochs = o.Chains[i].Epochs
	}
	p.Data = s
	return p, err
}
