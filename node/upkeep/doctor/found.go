package doctor

import (
	"context"
	"encoding/json/v2"
	"math/rand/v2"
	"net/url"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/work"
	"hanse/ledger/identity"
)

const (
	// PeerPath is where a peer says what time it has, and which of some agents it can find.
	PeerPath = "/v1/network/witness"

	mostSought = 32
	peersAsked = 3
	// worryingSkew is less than what ends a payment that is signed for a minute.
	worryingSkew = 20 * time.Second
)

// PeerReport is a peer's answer.
type PeerReport struct {
	Time  time.Time          `json:"time"`
	Found []identity.AgentID `json:"found"`
	// Blocks counts those of its own chain.
	Blocks uint64 `json:"blocks"`
	skew   time.Duration
	node   identity.NodeKey
}

// AnswerPeer looks for the agents that a peer's doctor names.
func (d Doctor) AnswerPeer(ctx context.Context, agents []string) PeerReport {
	listings, _ := work.Map(agents[:min(len(agents), mostSought)], func(id string) (*dht.Listing, error) {
		agent, err := identity.ParseAgentID(id)
		if err != nil {
			return nil, err
		}
		return d.Directory.Get(ctx, agent)
	})
	report := PeerReport{Time: time.Now(), Blocks: d.Ledger.Chain(d.Ledger.Self()).Blocks()}
	for _, listing := range listings {
		if listing != nil {
			report.Found = append(report.Found, listing.Agent)
		}
	}
	return report
}

func (d Doctor) found(ctx context.Context, f *findings) {
	services := d.Publisher.Services()
	services = services[:min(len(services), mostSought)]
	query := url.Values{}
	for _, s := range services {
		query.Add("agent", s.Agent.String())
	}
	heard := d.askPeers(ctx, query)
	if len(heard) > 0 {
		d.synced(heard, f)
		slices.SortFunc(heard, func(a, b PeerReport) int { return int(a.skew.Abs() - b.skew.Abs()) })
		if skew := heard[0].skew.Round(time.Second); skew.Abs() > worryingSkew {
			f.add(Fail, "Set the clock, and keep it set with NTP. Listings, blocks and payments all carry times.", "This machine's clock is %s off its peers'.", skew.Abs())
		}
	}
	if len(services) == 0 {
		f.ok("This node publishes no service.")
	}
	for _, s := range services {
		finders := 0
		for _, t := range heard {
			if slices.Contains(t.Found, s.Agent) {
				finders++
			}
		}
		service := d.Seller.Service(s.Agent)
		switch {
		case !s.Listed:
			f.add(Fail, "Start it, or publish it again with the right --to or --health. It is listed as soon as it answers.", "%s is not listed: %s.", s.Name, s.Problem)
		case service != nil && service.Manifest.Visibility == manifest.Private:
			f.ok("%s is private, so nobody is meant to find it.", s.Name)
		case len(heard) == 0:
			f.add(Warn, "See the findings on being reached.", "%s is listed here, but no peer could be asked to look for it.", s.Name)
		case finders == 0:
			f.add(Fail, "Ask again in a minute. If it stays so, look for a move of this agent, or a block of it, with `hanse show`.",
				"%s is listed here, but none of %d peers finds it.", s.Name, len(heard))
		default:
			f.ok("%s is found by %d of the %d peers asked.", s.Name, finders, len(heard))
		}
	}
}

func (d Doctor) askPeers(ctx context.Context, query url.Values) []PeerReport {
	peers := d.Host.Network().Peers()
	rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
	// A silent peer says nothing of this node.
	heard, _ := work.Map(peers[:min(len(peers), peersAsked)], func(id peer.ID) (PeerReport, error) { return d.ask(ctx, id, query) })
	return slices.DeleteFunc(heard, func(t PeerReport) bool { return t.Time.IsZero() })
}

func (d Doctor) ask(ctx context.Context, id peer.ID, query url.Values) (t PeerReport, err error) {
	answer, err := d.Web.Get(ctx, id, PeerPath+"?"+query.Encode(), 16<<10)
	if err != nil {
		return t, err
	}
	err = json.Unmarshal(answer, &t)
	t.skew = time.Since(t.Time)
	t.node, _ = identity.NodeOfPeer(id) // No chain is held of a peer with another kind of key.
	return t, err
}

// A peer's newest blocks may still be on their way.
const blocksInFlight = 10

// synced compares what this node holds of some peers' chains with what they say they have written.
func (d Doctor) synced(heard []PeerReport, f *findings) {
	var lacking uint64
	for _, t := range heard {
		lacking += t.Blocks - min(t.Blocks, d.Ledger.Chain(t.node).Blocks())
	}
	if lacking > blocksInFlight {
		f.add(Warn, "A new node catches up by itself. If this lasts, their chains may be beyond its trust and over ledger.untrusted_mb.",
			"The ledger lacks %d blocks of the %d peers asked.", lacking, len(heard))
	} else {
		f.ok("The ledger is in step with the %d peers asked.", len(heard))
	}
}
