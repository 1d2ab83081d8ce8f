package dht

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	kad "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"hanse/dht/manifest"
	"hanse/internal/dev/simnet"
	"hanse/ledger/identity"
)

const (
	testRoundTrip = 100 * time.Millisecond
	feed          = "data.price-feed"
)

var (
	testRules   = rules{network: sha256.Sum256([]byte("test network")), workBits: 2}
	operator, _ = crypto.HexToECDSA(strings.Repeat("07", 32))
	payout      = common.HexToAddress("0x00000000000000000000000000000000000000aa")
)

func keyNamed(name string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(name))
	return ed25519.NewKeyFromSeed(seed[:])
}

func agentNamed(name string) identity.AgentID { return identity.AgentOf(keyNamed(name)) }

func idNamed(name string) listingID { return listingID{agent: agentNamed(name)} }

// service describes a test agent. Its key comes from its name.
type service struct {
	name         string
	capabilities []string
	visibility   manifest.Visibility
	// size pads the manifest to so many bytes.
	size int
	// before is the line that the agent had at its previous home.
	before identity.Line
}

func (s service) manifest(t testing.TB) *manifest.Manifest {
	var capabilities []string
	if s.capabilities == nil {
		s.capabilities = []string{feed + "@1"}
	}
	for _, id := range s.capabilities {
		capabilities = append(capabilities, fmt.Sprintf(`{"id": %q, "description": "A test service.", "input": {}, "output": {},
			"pricing": {"model": "fixed", "price": "0.01"}, "sla": {"deliverWithin": "30s", "maxConcurrent": 8}}`, id))
	}
	raw := fmt.Sprintf(`{"name": %q, "version": "1.0.0", "description": "A test service.", "operator": "%s",
		"capabilities": [%s], "endpoint": {"transport": "websocket"}}`,
		s.name, crypto.PubkeyToAddress(operator.PublicKey), strings.Join(capabilities, ","))
	if s.visibility != "" { // Only the DexL dialect has one.
		raw = fmt.Sprintf(`{"protocol_version": "1", "manifest_version": "1.0.0", "name": %q, "description": "A test service.",
			"version": "1.0.0", "service_type": "tool", "capabilities": [%q], "endpoint": "https://agent.example",
			"pricing": {"model": "per_call", "price_usd": 0.001, "max_price_usd": 0.001, "currency": "USD"}, "payment_methods": ["x402"],
			"networks": ["base"], "visibility": %q}`, s.name, feed, s.visibility)
	}
	m, err := manifest.Parse([]byte(raw + strings.Repeat(" ", max(s.size-len(raw), 0))))
	require.NoError(t, err)
	return m
}

func (s service) line(t testing.TB, home ed25519.PrivateKey) identity.Line {
	join := identity.Join{Home: identity.NodeOf(home)}
	if s.before != nil {
		join.Replaces = s.before.Last().ID(testRules.network)
	}
	require.NoError(t, join.Complete(t.Context(), keyNamed(s.name), testRules.network, testRules.workBits))
	return append(slices.Clone(s.before), join)
}

func (s service) draft(t testing.TB, home ed25519.PrivateKey) Draft {
	m, line := s.manifest(t), s.line(t, home)
	signature, err := identity.SignText(operator, identity.OperatorText(testRules.network, line.Last().Agent, m.Digest(), payout))
	require.NoError(t, err)
	return Draft{Manifest: m, Payout: payout, Line: line, OperatorSignature: signature}
}

type node struct {
	*Directory
	sim *simnet.Node
	t   testing.TB
}

type world struct {
	t       testing.TB
	network *simnet.Network
	nodes   []*node
}

// simulate runs a test on virtual time.
func simulate(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) { test(t, &world{t: t, network: simnet.New(t, testRoundTrip)}) })
}

type setup struct {
	Config
	// still leaves out the search for contacts, for simulations that set them up themselves.
	still bool
}

func (w *world) start(sim *simnet.Node, options ...func(*setup)) *node {
	config := setup{Config: Config{Host: sim, Key: sim.Key, Network: testRules.network, WorkBits: testRules.workBits}}
	for _, option := range options {
		option(&config)
	}
	open := New
	if config.still {
		open = func(c Config) (*Directory, error) { return newDirectory(c, kad.DisableAutoRefresh()) }
	}
	d, err := open(config.Config)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { require.NoError(w.t, d.Close()) })
	n := &node{d, sim, w.t}
	w.nodes = append(w.nodes, n)
	return n
}

// join adds a node that enters through the first.
func (w *world) join(options ...func(*setup)) *node {
	n := w.start(w.network.Add(), options...)
	if first := w.nodes[0]; n != first {
		n.sim.Dial(first.sim)
		require.NoError(w.t, n.Refresh(w.t.Context()))
	}
	return n
}

func (w *world) three(options ...func(*setup)) (a, b, c *node) {
	return w.join(options...), w.join(options...), w.join(options...)
}

func still(c *setup) { c.still = true }

// sparse adds unconnected nodes that know perBucket peers at each distance.
func (w *world) sparse(count, perBucket int, add func() *simnet.Node) {
	for range count {
		w.start(add(), still)
	}
	for i, n := range w.nodes {
		filled := map[*[]*contact]int{}
		for _, j := range shuffled(len(w.nodes), uint64(i)) {
			other := w.nodes[j]
			if other == n {
				continue
			}
			if bucket := n.contacts.bucketOf(other.contacts.self); filled[bucket] < perBucket {
				filled[bucket]++
				n.contacts.identified(other.sim.Info(), claimedSource(other.sim.Info()), time.Now())
			}
		}
	}
}

// byDistance is the walk's naive twin: a sort of all nodes.
func (w *world) byDistance(k key) []*node {
	return slices.SortedFunc(slices.Values(w.nodes), func(a, b *node) int {
		return cmp.Compare(a.contacts.self^k.position(), b.contacts.self^k.position())
	})
}

func (n *node) publish(s service) int {
	holders, err := n.Publish(n.t.Context(), s.draft(n.t, n.sim.Key))
	require.NoError(n.t, err)
	return holders
}

func (n *node) withdraw(name string) {
	require.NoError(n.t, n.Withdraw(n.t.Context(), agentNamed(name)))
}

// find returns the names under a capability, sorted.
func (n *node) find(capability string) []string {
	listings, err := n.Find(n.t.Context(), capability)
	require.NoError(n.t, err)
	return names(listings)
}

func names(listings []*Listing) (names []string) {
	for _, l := range listings {
		names = append(names, l.Manifest.Name)
	}
	slices.Sort(names)
	return names
}

func (n *node) get(name string) (*Listing, error) { return n.Get(n.t.Context(), agentNamed(name)) }

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

func shuffled(count int, seed uint64) []int { return rand.New(rand.NewPCG(seed, 1)).Perm(count) }

// signed makes a record that lasts the default lifetime, with no directory.
func signed(t testing.TB, s service, home ed25519.PrivateKey, version uint64, addrs ...multiaddr.Multiaddr) record {
	return signDraft(t, s.draft(t, home), home, version, addrs...)
}

func signDraft(t testing.TB, draft Draft, home ed25519.PrivateKey, version uint64, addrs ...multiaddr.Multiaddr) record {
	raw, err := encodeContent(draft)
	require.NoError(t, err)
	c, err := testRules.parseContent(raw)
	require.NoError(t, err)
	l, err := parseLease(testRules.signLease(home, draft.Line, nil, c.hash, version, time.Now().Add(DefaultLifetime), addrs))
	require.NoError(t, err)
	return record{l, c}
}
