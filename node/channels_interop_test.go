//go:build interop

package node_test

import (
	"encoding/json/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
)

func TestInteropStockClientsPayByChannel(t *testing.T) {
	for program, script := range map[string]string{"node": "channel-client.mjs", "python3": "channel_client.py"} {
		t.Run(program, func(t *testing.T) {
			s := newChannelShop(t, metered, usesUnits("7"))
			client := exec.CommandContext(t.Context(), program, filepath.Join("..", "interop", script), s.buyer.ExecuteURL(s.agent), s.net.Chain.Terms().RPC, nodetest.Envelope)
			client.Env = append(os.Environ(), "X402_KEY="+hexutil.Encode(crypto.FromECDSA(s.stranger.Key)))
			client.Stderr = t.Output()
			printed, err := client.Output()
			require.NoError(t, err)

			var charges []money.Amount
			require.NoError(t, json.Unmarshal(printed, &charges))
			require.Equal(t, []money.Amount{700, 700, 700, 700, 700, 700}, charges)
			require.Equal(t, strangerFunds-4200, s.stranger.Holds(s.stranger.Address))
			require.EqualValues(t, 4200, s.earned())
		})
	}
}
