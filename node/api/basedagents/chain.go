package basedagents

import (
	"cmp"
	"context"
	"encoding/hex"
	"math"
	"net/http"
	"slices"

	"hanse/internal/fault"
	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	newestLinks = 20
	usualRange  = 100
	widestRange = 1000
)

// ChainEntry is an entry with all that its entry_hash covers. An empty chain's latest has sequence 0.
type ChainEntry struct {
	Sequence     uint64           `json:"sequence"`
	EntryHash    identity.Hash    `json:"entry_hash"`
	PreviousHash *identity.Hash   `json:"previous_hash"`
	Agent        *string          `json:"agent_id"`
	AgentName    *string          `json:"agent_name"`
	AgentComment *string          `json:"agent_comment"`
	PublicKey    string           `json:"public_key"`
	Nonce        string           `json:"nonce"`
	ProfileHash  string           `json:"profile_hash"`
	Timestamp    *string          `json:"timestamp" format:"date-time"`
	Type         *string          `json:"entry_type"`
	Node         identity.NodeKey `json:"chain_node"`
	Epoch        uint32           `json:"epoch"`
}

// ChainPage is some entries of one chain.
type ChainPage struct {
	Entries []ChainEntry     `json:"entries"`
	From    uint64           `json:"from"`
	To      uint64           `json:"to"`
	Total   uint64           `json:"total"`
	Node    identity.NodeKey `json:"chain_node"`
}

// ChainChoice says which chain a request reads.
type ChainChoice struct {
	Node  string `query:"node" doc:"A peer id, such as a receipt's chain_node. Without it, this node's chain."`
	Epoch uint32 `query:"epoch" doc:"Without it, the latest. A node that was restored from a backup numbers on from there, in a new epoch."`
}

func (s *Server) routeChain() {
	missing := []int{http.StatusNotFound}
	Route(s, Op{Pattern: "GET /v1/chain", Summary: "A range of a chain, oldest first, or else its newest 20 entries, newest first", Errors: missing}, s.chainPage)
	Route(s, Op{Pattern: "GET /v1/chain/latest", Summary: "A chain's latest entry", Errors: missing}, s.latestEntry)
	Route(s, Op{Pattern: "GET /v1/chain/{sequence}", Summary: "One entry of a chain"}, s.oneEntry)
}

// open finds the chosen head. wanted is the highest sequence number asked for, or zero for whatever is newest.
func (s *Server) openChain(ctx context.Context, choice ChainChoice, wanted uint64) (node identity.NodeKey, head ledger.Head, err error) {
	if node = s.Registry.Ledger.Self(); choice.Node != "" && node.UnmarshalText([]byte(choice.Node)) != nil {
		return node, head, fault.New("bad_request", "node is a peer id, such as a receipt's chain_node")
	}
	headOf := func() ledger.Head {
		chain := s.Registry.Ledger.Chain(node)
		return chain.Head(cmp.Or(choice.Epoch, chain.Last().Position.Epoch()))
	}
	switch head = headOf(); {
	case wanted != 0 && wanted <= head.End.Sequence:
	case node == s.Registry.Ledger.Self():
		_ = s.Registry.Ledger.Flush(ctx) // A node that cannot write still shows what it has.
	case wanted != 0 || head.Position.Height() == 0 || !s.Registry.Ledger.Trusted(node):
		s.Gossip.Fetch(ctx, node)
	}
	if head = headOf(); head.Position.Height() == 0 && (node != s.Registry.Ledger.Self() || choice.Epoch != 0) {
		err = fault.New("not_found", "neither this node nor the peers that it asked hold that chain or epoch")
	}
	return node, head, err
}

type entryInput struct {
	ChainChoice
	Sequence uint64 `path:"sequence" minimum:"1"`
}

// oneEntry gives the latest for a sequence of zero.
func (s *Server) oneEntry(ctx context.Context, in *entryInput) (ChainEntry, error) {
	node, head, err := s.openChain(ctx, in.ChainChoice, in.Sequence)
	sequence := cmp.Or(in.Sequence, head.End.Sequence)
	if err != nil || sequence == 0 {
		return ChainEntry{Node: node}, err
	}
	entries, err := s.chainEntries(node, head, sequence, sequence)
	if err != nil || len(entries) == 0 {
		return ChainEntry{}, cmp.Or[error](err, fault.New("not_found", "the chain of %s has no entry %d", node, sequence))
	}
	return entries[0], nil
}

func (s *Server) latestEntry(ctx context.Context, choice *ChainChoice) (ChainEntry, error) {
	return s.oneEntry(ctx, &entryInput{ChainChoice: *choice})
}

func (s *Server) chainPage(ctx context.Context, in *struct {
	ChainChoice
	From uint64 `query:"from" minimum:"1"`
	To   uint64 `query:"to" minimum:"1" doc:"Without it, 100 entries. A range is cut to 1,000."`
}) (page ChainPage, err error) {
	first := min(max(in.From, 1), math.MaxInt64)
	last := min(cmp.Or(in.To, first+usualRange-1), first+widestRange-1)
	if last < first {
		return page, fault.New("bad_request", "to is less than from")
	}
	newest := in.From == 0 && in.To == 0
	if newest {
		last = 0
	}
	node, head, err := s.openChain(ctx, in.ChainChoice, last)
	if err != nil {
		return page, err
	}
	total := head.End.Sequence
	if newest {
		first, last = total-min(total, newestLinks)+1, total
	}
	page = ChainPage{From: first, To: last, Total: total, Node: node}
	page.Entries, err = s.chainEntries(node, head, first, last)
	if newest {
		slices.Reverse(page.Entries)
	}
	return page, err
}

func (s *Server) chainEntries(node identity.NodeKey, head ledger.Head, first, last uint64) ([]ChainEntry, error) {
	if first > head.End.Sequence {
		return nil, nil
	}
	links, err := s.Registry.Ledger.BareLinks(node, head.Position.Epoch(), first, last)
	entries := make([]ChainEntry, len(links))
	for i, link := range links {
		entries[i] = ChainEntry{
			Sequence: link.Tip.Sequence, EntryHash: link.Tip.Hash, PreviousHash: &link.Previous, Agent: new(link.Agent.String()),
			PublicKey: hex.EncodeToString(link.Agent[:]), Nonce: hex.EncodeToString(link.Nonce), ProfileHash: link.Subject.String(),
			Timestamp: Stamp(link.Time), Type: new(link.Type.String()), Node: node, Epoch: link.At.Epoch(),
		}
		// Another node can write any key into its chain, and must not borrow that agent's name.
		if agent, err := s.Registry.Ledger.Agent(link.Agent); err == nil && (node == s.Registry.Ledger.Self() || agent.Counts(link.At)) {
			entries[i].AgentName, entries[i].AgentComment = ptr.NonEmpty(agent.Profile.Name), ptr.NonEmpty(agent.Profile.Comment)
		}
	}
	return entries, err
}
