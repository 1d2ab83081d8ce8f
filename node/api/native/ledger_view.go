package native

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"io"
	"slices"

	"hanse/internal/fault"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// mostEntries is how many entries one request shows.
const mostEntries = 1000

// LedgerView is a ledger as its operator sees it, whether or not the node runs.
type LedgerView struct{ *ledger.Ledger }

// Overview lists the chains that a node holds, its own first.
type Overview struct {
	Self   identity.NodeKey `json:"peer_id"`
	Chains []ChainSummary   `json:"chains"`
	// Untrusted is how much of Budget the chains take that trust does not reach.
	Untrusted int64 `json:"untrusted_bytes"`
	Budget    int64 `json:"budget_bytes"`
}

// ChainSummary is one chain, at the head of its latest epoch.
type ChainSummary struct {
	Node     identity.NodeKey `json:"node"`
	Trusted  bool             `json:"trusted"`
	Epochs   []uint32         `json:"epochs"`
	Blocks   uint64           `json:"blocks"`
	Sequence uint64           `json:"sequence"`
	Head     identity.Hash    `json:"head"`
	Bytes    int64            `json:"bytes"`
	// Fork is the lowest place at which the node signed two blocks.
	Fork *Spot `json:"fork,omitzero"`
}

// Spot is a block's place in its chain.
type Spot struct {
	Epoch  uint32 `json:"epoch"`
	Height uint32 `json:"height"`
}

// Overview sums up every chain held.
func (v LedgerView) Overview() Overview {
	o := Overview{Self: v.Self()}
	o.Untrusted, o.Budget = v.Usage()
	for _, chain := range v.Chains() {
		last := chain.Last()
		s := ChainSummary{Node: chain.Node, Trusted: v.Trusted(chain.Node), Blocks: chain.Blocks(), Sequence: last.End.Sequence, Head: last.Hash, Bytes: chain.Bytes}
		for _, head := range chain.Heads {
			s.Epochs = append(s.Epochs, head.Position.Epoch())
		}
		if chain.Fork != 0 {
			s.Fork = &Spot{chain.Fork.Epoch(), chain.Fork.Height()}
		}
		if chain.Node == o.Self {
			o.Chains = slices.Insert(o.Chains, 0, s)
		} else {
			o.Chains = append(o.Chains, s)
		}
	}
	return o
}

// EntryQuery selects entries of one chain. Zero members mean this node, its latest epoch, and the newest entries.
type EntryQuery struct {
	Node  identity.NodeKey `json:"node,omitzero"`
	Epoch uint32           `json:"epoch,omitzero"`
	From  uint64           `json:"from,omitzero"`
	Limit uint64           `json:"limit"`
}

// Entries is a stretch of one chain.
type Entries struct {
	Node    identity.NodeKey `json:"node"`
	Entries []ShownEntry     `json:"entries"`
}

// ShownEntry is an entry with its place. Its body is given as JSON where it is or ends in some.
type ShownEntry struct {
	Spot
	Sequence uint64           `json:"sequence"`
	Hash     identity.Hash    `json:"entry_hash"`
	Type     string           `json:"type"`
	Agent    identity.AgentID `json:"agent_id,omitzero"`
	Time     string           `json:"timestamp"`
	Body     []byte           `json:"body"`
	Content  any              `json:"content,omitzero"`
}

// Entries reads a stretch of a chain, oldest first.
func (v LedgerView) Entries(q EntryQuery) (Entries, error) {
	chain, err := v.held(cmp.Or(q.Node, v.Self()))
	if err != nil {
		return Entries{}, err
	}
	head := chain.Head(cmp.Or(q.Epoch, chain.Last().Position.Epoch()))
	switch {
	case q.Limit < 1 || q.Limit > mostEntries:
		return Entries{}, fault.New("bad_request", "the limit is 1 to %d entries; `hanse ledger export` writes them all", mostEntries)
	case q.Epoch != 0 && head.Position.Height() == 0:
		return Entries{}, fault.New("not_found", "no epoch %d of %s is held; `hanse ledger show --json` lists them", q.Epoch, chain.Node)
	}
	first := min(cmp.Or(q.From, head.End.Sequence-min(head.End.Sequence, q.Limit)+1), head.End.Sequence+1)
	links, err := v.Links(chain.Node, head.Position.Epoch(), first, first+q.Limit-1)
	shown := Entries{Node: chain.Node}
	for _, link := range links {
		shown.Entries = append(shown.Entries, ShownEntry{
			Spot{link.At.Epoch(), link.At.Height()}, link.Tip.Sequence, link.Tip.Hash, link.Type.String(), link.Agent,
			ledger.Timestamp(link.Time), link.Body, contentOf(link.Entry),
		})
	}
	return shown, err
}

func contentOf(e ledger.Entry) any {
	if body := jsontext.Value(e.Body); body.IsValid() {
		return body
	}
	if _, change, err := ledger.ReadChange(e); err == nil && e.Type == ledger.TypeJoin {
		return change
	}
	return nil
}

func (v LedgerView) held(node identity.NodeKey) (ledger.Chain, error) {
	chain := v.Chain(node)
	if chain.Bytes == 0 && node != v.Self() {
		return chain, fault.New("not_found", "this node holds no chain of %s; `hanse ledger show` lists those that it does", node)
	}
	return chain, nil
}

// Export writes the chains of some nodes, or with none named, all.
func (v LedgerView) Export(ctx context.Context, to io.Writer, nodes []identity.NodeKey) error {
	if len(nodes) == 0 {
		return v.Ledger.Export(ctx, to, v.Chains())
	}
	var chains []ledger.Chain
	for i, node := range nodes {
		chain, err := v.held(node)
		if err != nil {
			return err
		}
		if !slices.Contains(nodes[:i], node) {
			chains = append(chains, chain)
		}
	}
	return v.Ledger.Export(ctx, to, chains)
}
