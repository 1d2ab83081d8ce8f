package native

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"io"
	"net/http"
	"slices"

	"hanse/internal/fault"
	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// routeLedger adds the routes of `hanse ledger`.
func (s *Server) routeLedger(route router) {
	view := LedgerView{s.Ledger}
	route("GET /v1/node/ledger", func(*http.Request) (any, error) { return view.Overview(), nil })
	route("POST /v1/node/ledger/entries", withBody(func(r *http.Request, query EntryQuery) (any, error) {
		if query.Node != (identity.NodeKey{}) && !s.Ledger.Trusted(query.Node) {
			s.Gossip.Fetch(r.Context(), query.Node)
		}
		return view.Entries(query)
	}))
	route("POST /v1/node/ledger/export", withBody(func(r *http.Request, nodes []identity.NodeKey) (any, error) {
		return s.download("application/octet-stream", func(w io.Writer) error { return view.Export(r.Context(), w, nodes) }), nil
	}))
}

// mostEntries is how many entries one request shows.
const mostEntries = 1000

// mostSearched is how many entries one request looks through for those of an agent.
const mostSearched = 20 * mostEntries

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
	// Pruned says that old blocks have made way for a checkpoint, or for new ones.
	Pruned bool `json:"pruned,omitzero"`
	// Fork is the lowest place at which the node signed two blocks.
	Fork *Spot `json:"fork,omitzero"`
	// FalseCheckpoint is the first of its checkpoints that differs from its blocks.
	FalseCheckpoint *Spot `json:"false_checkpoint,omitzero"`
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
		s.Pruned = !chain.Whole()
		s.Fork = ptr.If(chain.Fork != 0, Spot{chain.Fork.Epoch(), chain.Fork.Height()})
		s.FalseCheckpoint = ptr.If(chain.False != 0, Spot{chain.False.Epoch(), chain.False.Height()})
		for _, head := range chain.Heads {
			s.Epochs = append(s.Epochs, head.Position.Epoch())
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
	// To is the last entry to show, where From is not given.
	To    uint64 `json:"to,omitzero"`
	Limit uint64 `json:"limit"`
	// Agent keeps only what one agent did, and makes its home the default chain.
	Agent identity.AgentID `json:"agent_id,omitzero"`
}

// Entries is a stretch of one chain.
type Entries struct {
	Node    identity.NodeKey `json:"node"`
	Entries []ShownEntry     `json:"entries"`
	// Older is the To of the stretch before this one, or zero at the chain's start.
	Older uint64 `json:"older,omitzero"`
}

// ShownEntry is an entry with its place. Its body is given as JSON where it is or ends in some.
type ShownEntry struct {
	Spot
	Sequence uint64           `json:"sequence"`
	Hash     identity.Hash    `json:"entry_hash"`
	Type     string           `json:"type"`
	Agent    identity.AgentID `json:"agent_id,omitzero"`
	Time     string           `json:"timestamp"`
	Words    []string         `json:"words"`
	Body     []byte           `json:"body"`
	Content  any              `json:"content,omitzero"`
}

// Entries reads a stretch of a chain, oldest first.
func (v LedgerView) Entries(q EntryQuery) (Entries, error) {
	if q.Node == (identity.NodeKey{}) && q.Agent != (identity.AgentID{}) {
		standing, err := v.Standing(q.Agent)
		if err != nil {
			return Entries{}, err
		}
		if !standing.Known() {
			return Entries{}, fault.New("not_found", "no chain that this node holds has %s on it", q.Agent)
		}
		q.Node = standing.Home()
	}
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
	last := min(cmp.Or(q.To, head.End.Sequence), head.End.Sequence)
	first := last - min(last, q.Limit) + 1
	var links []ledger.Link
	switch epoch := head.Position.Epoch(); {
	case q.Agent != identity.AgentID{}:
		links, first, err = v.linksBy(q, chain.Node, epoch, last)
	case q.From != 0:
		first = min(q.From, head.End.Sequence+1)
		links, err = v.Links(chain.Node, epoch, first, first+q.Limit-1)
	default:
		links, err = v.Links(chain.Node, epoch, first, last)
	}
	shown := Entries{Node: chain.Node, Older: first - 1}
	for _, link := range links {
		shown.Entries = append(shown.Entries, ShownEntry{
			Spot{link.At.Epoch(), link.At.Height()}, link.Tip.Sequence, link.Tip.Hash, link.Type.String(), link.Agent,
			ledger.Timestamp(link.Time), v.Rules().Describe(link), link.Body, contentOf(link.Entry),
		})
	}
	return shown, err
}

// linksBy looks back from last for an agent's entries, and says where it stopped. No index holds them, so it
// looks through at most mostSearched.
func (v LedgerView) linksBy(q EntryQuery, node identity.NodeKey, epoch uint32, last uint64) (found []ledger.Link, first uint64, err error) {
	oldest := last - min(last, mostSearched) + 1
	for first = last + 1; first > oldest; {
		end := first - 1
		first = end - min(end, mostEntries) + 1
		links, err := v.Links(node, epoch, first, end)
		if err != nil {
			return nil, first, err
		}
		found = append(slices.DeleteFunc(links, func(l ledger.Link) bool { return l.Agent != q.Agent }), found...)
		if surplus := len(found) - int(q.Limit); surplus >= 0 {
			return found[surplus:], found[surplus].Tip.Sequence, nil
		}
	}
	return found, first, nil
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

// Export writes the chains of some nodes, or with none named, all that are whole.
func (v LedgerView) Export(ctx context.Context, to io.Writer, nodes []identity.NodeKey) error {
	if len(nodes) == 0 {
		return v.Ledger.Export(ctx, to, slices.DeleteFunc(v.Chains(), func(c ledger.Chain) bool { return !c.Whole() }))
	}
	var chains []ledger.Chain
	for i, node := range nodes {
		chain, err := v.held(node)
		if err != nil {
			return err
		}
		if chain.Pruned != 0 {
			return fault.New("conflict", "this node has dropped the old blocks of %s; export that chain at its own node", node)
		}
		if !slices.Contains(nodes[:i], node) {
			chains = append(chains, chain)
		}
	}
	return v.Ledger.Export(ctx, to, chains)
}
