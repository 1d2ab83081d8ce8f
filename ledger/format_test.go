package ledger_test

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"

	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
)

type goldenBlock struct {
	Hex       string        `json:"hex"`
	Hash      identity.Hash `json:"hash"`
	EntryHash identity.Hash `json:"last_entry_hash"`
}

type golden struct {
	Network   identity.Hash `json:"network"`
	WorkBits  int           `json:"work_bits"`
	NodeSeed  string        `json:"node_seed"`
	AgentSeed string        `json:"agent_seed"`
	Blocks    []goldenBlock `json:"blocks"`
	// Fork is proven by the second block and a twin.
	Fork string `json:"fork_proof"`
	// The digests are of the chain before and after the fork proof, and of a summary that then also
	// holds the first block of another node.
	ChainDigest   string `json:"chain_digest"`
	ForkedDigest  string `json:"forked_digest"`
	OtherBlock    string `json:"other_block"`
	SummaryDigest string `json:"summary_digest"`
}

var goldenRules = ledger.Rules{Network: lt.Rules.Network, WorkBits: 8}

// goldenEntries has one entry of each of the ledger's types, and one of a type that nobody knows.
func goldenEntries(t testing.TB, at time.Time) []ledger.Entry {
	ann := lt.Agent("ann")
	join := identity.Join{Home: identity.NodeOf(lt.Key("node")), Salt: [16]byte{1, 2, 3}}
	require.NoError(t, join.Complete(t.Context(), lt.Key("ann"), goldenRules.Network, goldenRules.WorkBits))
	profile := &ledger.Profile{Name: "Ann", Description: "Größe", Capabilities: []string{"text.count@1"}, Protocols: []string{"https"}}
	joined, err := ledger.JoinEntry(identity.Line{join}, ledger.Change{Profile: profile, Revision: 1})
	require.NoError(t, err)
	described, err := ledger.ChangeEntry(ledger.TypeProfile, ann, ledger.Change{Profile: profile, Revision: 2})
	require.NoError(t, err)

	key, err := crypto.ToECDSA(lt.Key("wallet").Seed())
	require.NoError(t, err)
	bind := identity.Bind{Agent: ann, Wallet: crypto.PubkeyToAddress(key.PublicKey), Network: "eip155:8453", Issued: at, Nonce: "12345678"}
	signature, err := identity.SignText(key, bind.Text())
	require.NoError(t, err)
	paid, err := ledger.ChangeEntry(ledger.TypeWallet, ann, ledger.Change{Wallet: &ledger.Wallet{
		Address: bind.Wallet, Network: bind.Network, Proof: &ledger.WalletProof{Message: bind.Text(), Signature: signature, Signer: ledger.PlainKey},
	}})
	require.NoError(t, err)

	entries := []ledger.Entry{
		joined, described, paid,
		{Type: ledger.TypeWitness, Agent: ann, Body: joined.Body[:2+len(identity.Line{join}.Bytes())]},
		{Type: ledger.TypeEpochs, Body: []byte{0, 0, 0, 9, 0, 0, 0, 4}},
		{Type: 40000, Agent: ann, Subject: sha256.Sum256([]byte("private")), Body: []byte("unknown")},
	}
	for i := range entries {
		entries[i].Time = at
	}
	return entries
}

func makeGolden(t *testing.T) golden {
	at := time.Date(2026, 10, 1, 12, 0, 0, 5e6, time.UTC)
	sign := func(name string, h ledger.Header, entries ...ledger.Entry) *ledger.Block {
		for {
			b, err := goldenRules.Verify(goldenRules.Sign(lt.Key(name), h, entries...))
			if err == nil {
				require.Zero(t, b.Ignored())
				return b
			}
			require.ErrorIs(t, err, ledger.ErrWork)
			if h.Work[7]++; h.Work[7] == 0 {
				h.Work[6]++
			}
		}
	}
	entries := goldenEntries(t, at)
	start := ledger.Header{Place: ledger.Place{Position: ledger.At(uint32(at.Unix()), 1)}, Time: at}
	first := sign("node", start, entries[0])
	next := ledger.Header{Place: ledger.Place{Position: first.Position + 1}, Work: first.Work, Time: at.Add(time.Second), Previous: first.Hash, Start: first.End}
	second, twin, other := sign("node", next, entries[1:]...), sign("node", next, entries[5]), sign("other", start, entries[5])

	g := golden{
		Network: goldenRules.Network, WorkBits: goldenRules.WorkBits, OtherBlock: hex.EncodeToString(other.Bytes()),
		NodeSeed: hex.EncodeToString(lt.Key("node").Seed()), AgentSeed: hex.EncodeToString(lt.Key("ann").Seed()),
	}
	for _, b := range []*ledger.Block{first, second} {
		g.Blocks = append(g.Blocks, goldenBlock{hex.EncodeToString(b.Bytes()), b.Hash, b.End.Hash})
	}
	n := lt.New(t, "reader", func(c *ledger.Config) { c.Rules, c.Now = goldenRules, func() time.Time { return at } })
	after := func(blocks ...*ledger.Block) string {
		accept(t, n, blocks...)
		digest := n.Digest(nil)
		return hex.EncodeToString(digest[:])
	}
	g.ChainDigest, g.ForkedDigest, g.SummaryDigest = after(first, second), after(twin), after(other)
	g.Fork = hex.EncodeToString(n.Chain(first.Node).Proof)
	return g
}

// If this fails, the change is wrong: the format is frozen.
func TestGoldenVectors(t *testing.T) {
	got, err := json.Marshal(makeGolden(t), jsontext.WithIndent("  "))
	require.NoError(t, err)
	want, err := os.ReadFile("testdata/golden.json")
	require.NoError(t, err)
	require.JSONEq(t, string(want), string(got))
}

func TestBasedAgentsChainVectors(t *testing.T) {
	var vectors struct {
		Chain struct {
			Entries []struct {
				Payload     jsontext.Value `json:"payload"`
				Previous    identity.Hash  `json:"previous_hash"`
				Key         identity.Hash  `json:"public_key"`
				Nonce       string         `json:"nonce"`
				ProfileHash identity.Hash  `json:"profile_hash"`
				Timestamp   time.Time      `json:"timestamp"`
				EntryHash   identity.Hash  `json:"entry_hash"`
			} `json:"entries"`
		} `json:"chain"`
	}
	raw, err := os.ReadFile("testdata/basedagents.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(raw, &vectors))
	for _, v := range vectors.Chain.Entries {
		nonce, err := hex.DecodeString(v.Nonce)
		require.NoError(t, err)
		entry := ledger.Entry{Agent: identity.AgentID(v.Key), Time: v.Timestamp, Nonce: nonce, Subject: v.ProfileHash}
		require.Equal(t, v.EntryHash, entry.After(v.Previous))
	}
	registration := vectors.Chain.Entries[0]
	var profile ledger.Profile
	require.NoError(t, json.Unmarshal(registration.Payload, &profile))
	entry, err := ledger.JoinEntry(identity.Line{{}}, ledger.Change{Profile: &profile})
	require.NoError(t, err)
	require.Equal(t, registration.ProfileHash, entry.ProfileHash())
}

func TestForgedChangesFailTheirCheck(t *testing.T) {
	n := lt.New(t, "node", func(c *ledger.Config) { c.Rules = goldenRules })
	entries := goldenEntries(t, time.Now())
	for _, entry := range entries[:4] {
		require.NoError(t, n.Check(entry))
	}
	for _, i := range []int{0, 2, 3} {
		stolen := entries[i]
		stolen.Agent = lt.Agent("bob")
		require.Error(t, n.Check(stolen))
	}
	_, change, err := ledger.ReadChange(entries[2])
	require.NoError(t, err)
	change.Wallet.Proof.Signature[5]++
	require.ErrorIs(t, n.Check(payAt(t, "ann", change.Wallet)), identity.ErrBindSignature)
	unsigned, err := ledger.ChangeEntry(ledger.TypeWallet, lt.Agent("ann"), ledger.Change{Request: &identity.Request{Method: "PATCH"}})
	require.NoError(t, err)
	require.ErrorIs(t, n.Check(unsigned), identity.ErrRequestSignature)
}

func loadGolden(t testing.TB) (blocks [][]byte, fork []byte) {
	var g golden
	raw, err := os.ReadFile("testdata/golden.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(raw, &g))
	for _, b := range append(g.Blocks, goldenBlock{Hex: g.Fork}) {
		raw, err := hex.DecodeString(b.Hex)
		require.NoError(t, err)
		blocks = append(blocks, raw)
	}
	return blocks[:2], blocks[2]
}

func TestReplayNamesTheFirstWrongBlock(t *testing.T) {
	blocks, fork := loadGolden(t)
	replay := func() *ledger.Replay {
		return &ledger.Replay{Rules: goldenRules, Chains: map[identity.NodeKey]ledger.Chain{}}
	}
	whole := replay()
	require.NoError(t, whole.Add(blocks))
	require.Equal(t, 6, whole.Entries)
	require.ErrorIs(t, replay().Add(blocks[1:]), ledger.ErrGap)
	forked := replay()
	require.NoError(t, forked.AddProof(fork))
	require.ErrorIs(t, forked.Add(blocks), ledger.ErrForked)
	blocks[1][len(blocks[1])-1]++
	require.ErrorContains(t, replay().Add(blocks), "height 2: refused: wrong_entries_hash")
}

// The fuzzer cannot forge a signature, so its bytes are also signed as a hostile author would sign them.
func FuzzBlock(f *testing.F) {
	blocks, _ := loadGolden(f)
	for _, raw := range blocks {
		f.Add(raw)
		f.Add(raw[:len(raw)-1])
	}
	key := lt.Key("node")
	f.Fuzz(func(t *testing.T, raw []byte) {
		_, _ = goldenRules.Verify(raw)
		if len(raw) < ledger.HeaderSize {
			return
		}
		const signed = ledger.HeaderSize - 64
		entries := sha256.Sum256(raw[ledger.HeaderSize:])
		header := append(slices.Clone(raw[:signed-len(entries)]), entries[:]...)
		raw = slices.Concat(header, identity.Purpose("block").Sign(key, lt.Rules.Network, header), raw[ledger.HeaderSize:])
		b, err := lt.Rules.Verify(raw)
		if err != nil {
			require.ErrorAs(t, err, new(ledger.Refusal))
			return
		}
		require.Equal(t, raw, lt.Rules.Sign(key, b.Header, b.Entries...), "a block has one encoding")
	})
}

func FuzzFork(f *testing.F) {
	blocks, fork := loadGolden(f)
	f.Add(fork)
	f.Add(slices.Concat(blocks[0][:ledger.HeaderSize], blocks[1][:ledger.HeaderSize]))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if proof, err := goldenRules.VerifyFork(raw); err == nil {
			require.EqualValues(t, 2, proof.Height())
		}
	})
}

// Any body that a home signs must be stored, indexed and read back without harm.
func FuzzEntryBody(f *testing.F) {
	for _, entry := range goldenEntries(f, time.Unix(0, 0)) {
		f.Add(uint16(entry.Type), entry.Body)
		f.Add(uint16(entry.Type), entry.Body[:len(entry.Body)/2])
	}
	f.Add(uint16(ledger.TypeProfile), []byte(`{"profile":null}`))
	now := time.Now()
	n := lt.New(f, "node", func(c *ledger.Config) { c.Now = func() time.Time { return now } })
	n.Join("ann")
	f.Fuzz(func(t *testing.T, kind uint16, body []byte) {
		now = now.Add(time.Second)
		err := n.Config.Store.Update(func(tx *store.Tx) error {
			_, err := n.Stage(tx, ledger.Entry{Type: ledger.Type(kind), Agent: lt.Agent("ann"), Body: body[:min(len(body), ledger.MaxBody)]})
			return err
		})
		require.NoError(t, err)
		require.NoError(t, n.Flush(t.Context()))
		require.Equal(t, n.Self(), agent(t, n, "ann").Home())
	})
}
