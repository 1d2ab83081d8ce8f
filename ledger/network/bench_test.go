package network

import (
	"encoding/json/v2"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/ledger/identity"
)

// admittedOneByOne is a closed network with a version for each member.
func admittedOneByOne(b *testing.B, members int) *Network {
	terms := found(b).Terms
	terms.Closed = true
	n, err := Found(terms, founder)
	require.NoError(b, err)
	versions := n.versions
	for i := range members {
		last := versions[i].head
		v := version{Admin: identity.AgentOf(founder)}
		v.Change, err = json.Marshal(step{last.Version + 1, last.Hash, time.Unix(1e9, 0).UTC(), Change{Add: Lists{Members: []identity.NodeKey{{byte(i), byte(i >> 8)}}}}})
		require.NoError(b, err)
		require.NoError(b, v.read(n.ID))
		v.Signature = versionPurpose.Sign(founder, n.ID, v.Change)
		versions = append(versions, v)
	}
	n, err = build(n.founding, versions, len(versions))
	require.NoError(b, err)
	return n
}

func BenchmarkNetworkFile(b *testing.B) {
	for _, members := range []int{400, 4000} {
		n := admittedOneByOne(b, members)
		news, err := amend(b, n, founder, anchor(20)).After(n.Head())
		require.NoError(b, err)
		b.Run(fmt.Sprint("parse/", members), func(b *testing.B) {
			for b.Loop() {
				_, err := Parse(n.Bytes())
				require.NoError(b, err)
			}
			b.ReportMetric(float64(len(n.Bytes())), "file-bytes")
		})
		b.Run(fmt.Sprint("merge/", members), func(b *testing.B) {
			for b.Loop() {
				_, err := n.Merge(news)
				require.NoError(b, err)
			}
			b.ReportMetric(float64(len(news)), "sent-bytes")
		})
	}
}
