package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/ledger/identity"
	"hanse/node/api/basedagents"
	"hanse/node/api/native"
)

func TestOperatorsExchangeMessages(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true})
	ada, bob := string(net.Nodes[0].Options.Folder), string(net.Nodes[1].Options.Folder)
	bobID := identity.AgentOf(net.Nodes[1].Keys.Agent).String()
	require.Contains(t, hanseIn(t, ada, "message", "send", "nobody", "hello").stderr, `no agent "nobody"`)
	var sent outcome
	nodetest.Await(t, "Bob's agent to be known", func() bool {
		sent = hanseIn(t, ada, "message", "send", bobID, "Hello \x1b[2J\nSecond line")
		return sent.status == 0
	})
	id := mustJSON[basedagents.Messages](t, ada, "message", "list", "--sent").Messages[0].ID
	require.Equal(t, id+"\n", sent.stdout)

	nodetest.Await(t, "the message", func() bool { return len(mustJSON[basedagents.Messages](t, bob, "message", "list").Messages) == 1 })
	for _, args := range [][]string{{"message", "list"}, {"message", "show", id}} {
		shown := hanseIn(t, bob, args...).stdout
		require.Contains(t, shown, "Hello")
		require.NotContains(t, shown, "\x1b")
	}
	nodetest.Await(t, "Ada's agent to be known", func() bool { return hanseIn(t, bob, "message", "reply", id, "Thanks").status == 0 })
	nodetest.Await(t, "the reply", func() bool { return len(mustJSON[basedagents.AgentEvents](t, ada, "message", "events").Events) == 1 })
	require.Contains(t, hanseIn(t, ada, "message", "events").stdout, "message.reply")
	require.Equal(t, "replied", mustJSON[basedagents.OneMessage](t, ada, "message", "show", id).Message.Status)

	net.Nodes[1].Publish(nodetest.Offer{}, nodetest.Serve(t, nodetest.Echo))
	mustJSON[basedagents.Sent](t, bob, "message", "send", "echo", "For the service")
	require.Contains(t, hanseIn(t, bob, "message", "list", "--as", "echo").stdout, "For the service")
	require.Contains(t, hanseIn(t, bob, "message", "list", "--as", "ecko").stderr, "no service named")
}

func TestFindByWordsShowsOnlyWhatIsAlive(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true})
	buyer, seller := string(net.Nodes[0].Options.Folder), net.Nodes[1]
	steady, failing := nodetest.Serve(t, nodetest.Echo), nodetest.Serve(t, nodetest.Echo)
	seller.Publish(nodetest.Offer{Name: "german-legal-translator", Capability: "content.translate@1"}, steady)
	seller.Publish(nodetest.Offer{Name: "french-translations", Capability: "content.translate@1"}, failing)
	seller.Publish(nodetest.Offer{Name: "weather", Capability: "data.forecast@1"}, steady)
	names := func(args ...string) (names []string) {
		for _, hit := range mustJSON[native.Page](t, buyer, append([]string{"find"}, args...)...).Agents {
			names = append(names, hit.Name)
		}
		return names
	}
	nodetest.Await(t, "the profiles", func() bool { return len(mustJSON[native.Page](t, buyer, "find").Capabilities) == 2 })
	require.Equal(t, "CAPABILITY         AGENTS\ncontent.translate  2\ndata.forecast      1\n", hanseIn(t, buyer, "find").stdout)
	require.Equal(t, []string{"german-legal-translator", "french-translations"}, names("translate legal German"))
	require.Equal(t, []string{"french-translations", "german-legal-translator"}, names("translating", "into", "FRENCH"))
	require.Equal(t, []string{"french-translations"}, names("translate legal German", "--offset", "1"))
	require.Equal(t, []string{"weather"}, names("forecasts"))
	require.Empty(t, names("forecasts", "--min-score", "0.9"))
	require.Contains(t, hanseIn(t, buyer, "find", "content.tranlsate").stderr, "Try: content.translate")
	require.Contains(t, hanseIn(t, buyer, "find", "wether").stderr, "Try: weather")

	failing.Down.Store(true)
	nodetest.Await(t, "the failed service to drop out", func() bool { return len(names("translate legal German")) == 1 })
}
