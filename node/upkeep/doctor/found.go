package doctor

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"hanse/dht/manifest"
	"hanse/ledger/identity"
)

const (
	// WitnessPath is where a peer says what time it has, and which of some agents it can find.
	WitnessPath = "/v1/network/witness"

	mostWitnessed = 32
	witnesses     = 3
	// worryingSkew is less than what ends a payment that is signed for a minute.
	worryingSkew = 20 * time.Second
)

// Testimony is a peer's answer.
type Testimony struct {
	Time  time.Time          `json:"time"`
	Found []identity.AgentID `json:"found"`
	// Blocks counts those of its own chain.
	Blocks uint64 `json:"blocks"`
	skew   time.Duration
	node   peer.ID
}

// Witness answers a peer's doctor.
func (d Doctor) Witness(r *http.Request) (any, error) {
	asked := r.URL.Query()["agent"]
	found := make([]identity.AgentID, min(len(asked), mostWitnessed))
	var looks errgroup.Group
	for i := range found {
		looks.Go(func() error {
			if agent, err := identity.ParseAgentID(asked[i]); err == nil {
				if _, err := d.Directory.Get(r.Context(), agent); err == nil {
					found[i] = agent
				}
			}
			return nil
		})
	}
	err := looks.Wait()
	return Testimony{Time: time.Now(), Blocks: d.Blocks(d.Host.ID()), Found: slices.DeleteFunc(found, func(a identity.AgentID) bool { return a == identity.AgentID{} })}, err
}

func (d Doctor) found(ctx context.Context, f *findings) {
	services := d.Publisher.Services()
	services = services[:min(len(services), mostWitnessed)]
	query := url.Values{}
	for _, s := range services {
		query.Add("agent", s.Agent.String())
	}
	heard := d.askPeers(ctx, query)
	if len(heard) > 0 {
		d.synced(heard, f)
		slices.SortFunc(heard, func(a, b Testimony) int { return int(a.skew.Abs() - b.skew.Abs()) })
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

func (d Doctor) askPeers(ctx context.Context, query url.Values) (heard []Testimony) {
	peers := d.Host.Network().Peers()
	rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
	peers = peers[:min(len(peers), witnesses)]
	answers := make(chan Testimony, len(peers))
	for _, id := range peers {
		go func() {
			t, _ := d.ask(ctx, d.Web.URL(id, nil, WitnessPath+"?"+query.Encode())) // A silent peer says nothing of this node.
			t.node = id
			answers <- t
		}()
	}
	for range peers {
		if t := <-answers; !t.Time.IsZero() {
			heard = append(heard, t)
		}
	}
	return heard
}

func (d Doctor) ask(ctx context.Context, address string) (t Testimony, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return t, err
	}
	response, err := d.Web.RoundTrip(request)
	if err != nil {
		return t, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return t, fmt.Errorf("HTTP %d", response.StatusCode)
	}
	err = json.UnmarshalRead(io.LimitReader(response.Body, 16<<10), &t)
	t.skew = time.Since(t.Time)
	return t, err
}
