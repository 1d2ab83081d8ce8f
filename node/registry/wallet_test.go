package registry

import (
	"crypto/rand"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"

	"hanse/escrow/x402"
	"hanse/internal/dev/devchain"
	"hanse/internal/fault"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
)

// owner owns the test contract wallet.
var owner, _ = crypto.ToECDSA(common.LeftPadBytes([]byte{1}, 32))

// signedBinding has owner sign for the wallet. wrap may dress the signature.
func signedBinding(t *testing.T, bind identity.Bind, wrap func([]byte) []byte) Binding {
	signature, err := identity.SignText(owner, bind.Text())
	require.NoError(t, err)
	return Binding{bind.Wallet.Hex(), bind.Network, bind.Text(), hexutil.Encode(wrap(signature))}
}

func freshBind(wallet common.Address, network string) identity.Bind {
	return identity.Bind{Agent: ledgertest.Agent("ada"), Wallet: wallet, Network: network, Issued: time.Now(), Nonce: rand.Text()}
}

func (g *gateway) bind(b Binding) (*ledger.Agent, error) {
	return g.BindWallet(g.t.Context(), g.caller("ada", "{}"), b)
}

func requireReason(t *testing.T, reason string, err error) {
	t.Helper()
	require.True(t, fault.Is(err, "wallet_proof_invalid"), err)
	require.Equal(t, map[string]any{"reason": reason}, fault.From(err).Details)
}

func TestPlainWalletNeedsAFreshProofOfItsOwn(t *testing.T) {
	g, address := newGateway(t, "home"), crypto.PubkeyToAddress(owner.PublicKey)
	g.register("ada", "")
	for reason, spoil := range map[string]func(*identity.Bind){
		"malformed_message": func(b *identity.Bind) { b.Nonce = "short" },
		"agent_mismatch":    func(b *identity.Bind) { b.Agent = ledgertest.Agent("bob") },
		"address_mismatch":  func(b *identity.Bind) { b.Wallet[0]++ },
		"network_mismatch":  func(b *identity.Bind) { b.Network = "eip155:1" },
		"expired":           func(b *identity.Bind) { b.Issued = b.Issued.Add(-time.Hour) },
		"issued_in_future":  func(b *identity.Bind) { b.Issued = b.Issued.Add(time.Hour) },
	} {
		bind := freshBind(address, defaultNetwork)
		spoil(&bind)
		b := signedBinding(t, bind, slices.Clone)
		b.Address, b.Network = address.Hex(), ""
		_, err := g.bind(b)
		requireReason(t, reason, err)
	}
	_, err := g.bind(signedBinding(t, freshBind(common.Address{7}, defaultNetwork), slices.Clone))
	requireReason(t, "bad_signature", err)

	_, err = g.bind(Binding{Address: address.Hex()})
	require.True(t, fault.Is(err, "wallet_proof_required"), err)
	offered, err := identity.ReadBind(fault.From(err).Details.(map[string]any)["sign_this"].(string), ledgertest.Agent("ada"), address, defaultNetwork)
	require.NoError(t, err)
	proof := signedBinding(t, offered, slices.Clone)
	agent, err := g.bind(proof)
	require.NoError(t, err)
	require.Equal(t, []any{address, "eoa"}, []any{agent.Wallet.Address, agent.Wallet.Proof.Signer})
	agent, err = g.bind(Binding{})
	require.NoError(t, err)
	require.Nil(t, agent.Wallet)
	_, err = g.bind(proof)
	requireRefusal(t, 409, "used before", err)
}

func TestContractWalletsAreAskedOnTheChain(t *testing.T) {
	text, err := os.ReadFile("../../escrow/x402/testdata/SmartWallet.hex")
	require.NoError(t, err)
	code, deployed, factory := common.FromHex(string(text)), common.Address{0xaa}, common.Address{0xfa}
	// The factory runs CREATE2 on its input, with salt 0. The constructor returns the code that follows its ten bytes.
	creation := slices.Concat([]byte{0x61, byte(len(code) >> 8), byte(len(code))}, common.FromHex("80600a5f395ff3"), code)
	future := crypto.CreateAddress2(factory, common.Hash{}, crypto.Keccak256(creation))
	chain, err := devchain.Start(devchain.Options{Contracts: map[common.Address][]byte{deployed: code, factory: common.FromHex("365f5f375f365f5ff500")}})
	require.NoError(t, err)
	network := chain.Terms().Network
	g := newGateway(t, "home", func(c *Config) {
		rail, err := x402.New(x402.Config{Chain: chain.Terms(), GasKey: owner, Store: c.Store})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, rail.Close()) })
		c.Contracts = Contracts{network, rail.ContractSigner}
	})
	g.register("ada", "")
	bare := func(signature []byte) []byte { return append(signature, 0) }
	wrapped := func(signature []byte) []byte {
		bytes := abi.Argument{Type: abi.Type{T: abi.BytesTy}}
		body, err := abi.Arguments{{Type: abi.Type{T: abi.AddressTy, Size: 20}}, bytes, bytes}.Pack(factory, creation, bare(signature))
		require.NoError(t, err)
		return append(body, slices.Repeat([]byte{0x64, 0x92}, 16)...)
	}
	forged := func(signature []byte) []byte {
		signature[5]++
		return wrapped(signature)
	}
	for i, c := range []struct {
		wallet common.Address
		wrap   func([]byte) []byte
		signer string
	}{
		{deployed, bare, "erc1271"}, {deployed, wrapped, "erc1271"}, {future, wrapped, "erc6492"},
		{future, bare, ""}, {future, forged, ""}, {deployed, forged, ""}, {common.Address{7}, wrapped, ""},
		{common.BytesToAddress([]byte{4}), bare, ""}, // This precompile echoes its input, which starts with the magic value.
	} {
		agent, err := g.bind(signedBinding(t, freshBind(c.wallet, network), c.wrap))
		if c.signer == "" {
			requireReason(t, "bad_signature", err)
			continue
		}
		require.NoError(t, err, i)
		require.Equal(t, []any{c.wallet, c.signer}, []any{agent.Wallet.Address, agent.Wallet.Proof.Signer})
	}
	_, err = g.bind(signedBinding(t, freshBind(deployed, "eip155:1"), bare))
	requireReason(t, "unsupported_network", err)
	require.NoError(t, chain.Close())
	_, err = g.bind(signedBinding(t, freshBind(deployed, network), bare))
	requireRefusal(t, 503, "cannot reach the chain", err)
}
