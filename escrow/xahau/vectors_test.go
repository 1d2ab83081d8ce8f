package xahau_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/xahautest"
	"hanse/internal/dev/standin"
)

func vectors[T any](t testing.TB, name string) (value T) {
	file, err := os.Open(filepath.Join("testdata", name+".json.gz"))
	require.NoError(t, err)
	defer file.Close()
	text, err := gzip.NewReader(file)
	require.NoError(t, err)
	require.NoError(t, json.UnmarshalRead(text, &value))
	return value
}

// captured reads other people's recordings, which lie beside the repository and not in it.
func captured(t testing.TB, name string) []byte {
	text, err := os.ReadFile(filepath.Join("..", "..", "..", "shared", "vectors", name))
	if err != nil {
		t.Skipf("the recordings from Xahau are not here: %v", err)
	}
	return text
}

func mainnet(t testing.TB) *xahau.Definitions {
	definitions, err := xahau.ParseDefinitions(captured(t, "xahau_definitions.json"))
	require.NoError(t, err)
	return definitions
}

type keyVectors struct {
	Keys []struct {
		Name      string     `json:"name"`
		Seed      string     `json:"seed"`
		PublicKey xahau.Blob `json:"publicKey"`
		AccountID xahau.Blob `json:"accountID"`
		Address   string     `json:"address"`
	} `json:"keys"`
	Invalid []struct {
		Address string `json:"address"`
	} `json:"invalid_addresses"`
}

func TestKeyVectors(t *testing.T) {
	file := vectors[keyVectors](t, "keys")
	require.Len(t, file.Keys, 10)
	for _, v := range file.Keys {
		key, err := xahau.ParseSeed(v.Seed)
		require.NoError(t, err)
		require.Equal(t, v.Seed, key.Seed())
		require.Equal(t, v.PublicKey, key.Public)
		require.Equal(t, v.Address, key.String())
		account, err := xahau.ParseAddress(v.Address)
		require.NoError(t, err)
		require.Equal(t, v.AccountID, xahau.Blob(account[:]))

		_, err = xahau.ParseAddress(v.Seed)
		require.Error(t, err)
		require.NotContains(t, err.Error(), v.Seed)
		_, err = xahau.ParseSeed(v.Address)
		require.Error(t, err)
	}
	require.Len(t, file.Invalid, 4)
	for _, v := range file.Invalid {
		_, err := xahau.ParseAddress(v.Address)
		require.Error(t, err, v.Address)
	}
	require.Equal(t, "rrrrrrrrrrrrrrrrrrrrBZbvji", xahau.BlackHole.String())
}

type transactionVectors struct {
	HookOn []struct {
		FiresOn []int `json:"fires_on"`
		HookOn  xahau.Hash
	} `json:"hook_on"`
	Cases []struct {
		Name     string       `json:"name"`
		Key      string       `json:"key"`
		Tx       xahau.Object `json:"tx"`
		FeeQuery xahau.Blob   `json:"fee_query_blob"`
		Signing  xahau.Blob   `json:"signing_bytes"`
		Blob     xahau.Blob   `json:"blob"`
		Hash     xahau.Hash   `json:"hash"`
	} `json:"cases"`
}

func TestTransactionVectors(t *testing.T) {
	file, keys := vectors[transactionVectors](t, "transactions"), map[string]*xahau.Key{}
	for _, v := range vectors[keyVectors](t, "keys").Keys {
		keys[v.Name], _ = xahau.ParseSeed(v.Seed)
	}
	for _, v := range file.HookOn {
		require.Equal(t, v.HookOn, xahau.HookOn(v.FiresOn...))
	}
	require.Len(t, file.Cases, 27)
	check := func(t *testing.T, d *xahau.Definitions) {
		for _, v := range file.Cases {
			query, err := d.FeeQuery(v.Tx)
			require.NoError(t, err, v.Name)
			require.Equal(t, v.FeeQuery, query, v.Name)
			blob, err := d.Sign(v.Tx, keys[v.Key])
			require.NoError(t, err, v.Name)
			require.Equal(t, v.Blob, blob, v.Name)
			require.Equal(t, v.Hash, xahau.HashOf(blob), v.Name)

			decoded, err := d.Decode(blob)
			require.NoError(t, err, v.Name)
			signing, err := d.SigningBytes(decoded)
			require.NoError(t, err)
			require.Equal(t, v.Signing, signing, v.Name)
			require.True(t, xahau.Verify(keys[v.Key].Public, signing, xahau.Get[xahau.Blob](decoded, "TxnSignature")), v.Name)
		}
	}
	t.Run("core", func(t *testing.T) { check(t, xahau.Core) })
	t.Run("mainnet", func(t *testing.T) { check(t, mainnet(t)) })
}

// The counts are those of xahaud's guard checker.
func TestStandInCountsTheVectorsHook(t *testing.T) {
	for _, v := range vectors[transactionVectors](t, "transactions").Cases {
		if v.Name == "sethook_create/ed25519" {
			tx := xahautest.As[struct {
				Hooks []struct {
					Hook struct{ CreateCode xahau.Blob }
				}
			}](t, v.Tx)
			counts, err := standin.CheckGuards(tx.Hooks[0].Hook.CreateCode)
			require.NoError(t, err)
			require.Equal(t, standin.Counts{Hook: 607, Callback: 9}, counts)
			return
		}
	}
	t.Fatal("the vector is missing")
}

func TestCoreIsPartOfMainnet(t *testing.T) {
	d := mainnet(t)
	require.Subset(t, d.Results, xahau.Core.Results)
	require.Subset(t, d.EntryTypes, xahau.Core.EntryTypes)
	require.Subset(t, d.Fields, xahau.Core.Fields)
}

func TestRecordedTransactions(t *testing.T) {
	var file struct {
		Replies []struct {
			What  string     `json:"what"`
			Blob  xahau.Blob `json:"reencoded_blob"`
			Reply struct {
				Result jsontext.Value `json:"result"`
			} `json:"reply"`
		} `json:"tx_replies"`
		Signed struct {
			Cases []struct {
				Hash xahau.Hash   `json:"hash"`
				Tx   xahau.Object `json:"tx"`
			} `json:"cases"`
		} `json:"mainnet_signed"`
		State struct {
			Account   xahau.Account `json:"account"`
			Namespace xahau.Hash    `json:"namespace_id"`
			Entry     struct {
				xahau.StateEntry
				Index xahau.Hash `json:"index"`
			} `json:"entry"`
		} `json:"hook_state_entry"`
	}
	require.NoError(t, json.Unmarshal(captured(t, "xahau_recorded.json"), &file))
	d := mainnet(t)

	require.Len(t, file.Replies, 8)
	var answers []string
	for _, v := range file.Replies {
		tx := xahautest.As[xahau.Transaction](t, v.Reply.Result)
		require.True(t, tx.Validated, v.What)
		require.Equal(t, xahau.Success, tx.Meta.TransactionResult, v.What)
		if run, ok := tx.Meta.Execution(tx.Destination); ok {
			answers = append(answers, run.Text())
		}
		if v.Blob == nil {
			continue
		}
		fields := xahautest.As[xahau.Object](t, v.Reply.Result)
		maps.DeleteFunc(fields, func(name string, _ any) bool { return name[0] >= 'a' })
		blob, err := d.Encode(fields)
		require.NoError(t, err, v.What)
		require.Equal(t, v.Blob, blob, v.What)
		require.Equal(t, tx.Hash, xahau.HashOf(blob), v.What)
		_, err = d.Decode(blob)
		require.NoError(t, err, v.What)
	}
	require.Contains(t, answers, "Governance: Setup completed successfully.")

	require.Len(t, file.Signed.Cases, 8)
	for _, v := range file.Signed.Cases {
		blob, err := d.Encode(v.Tx)
		require.NoError(t, err)
		require.Equal(t, v.Hash, xahau.HashOf(blob))
		tx, err := d.Decode(blob)
		require.NoError(t, err)
		message, err := d.SigningBytes(tx)
		require.NoError(t, err)
		require.True(t, xahau.Verify(xahau.Get[xahau.Blob](tx, "SigningPubKey"), message, xahau.Get[xahau.Blob](tx, "TxnSignature")))
	}
	require.Equal(t, file.State.Entry.Index, xahau.StateIndex(file.State.Account, file.State.Entry.Key, file.State.Namespace))
}

func TestDefinitionsThatWouldChangeWhatIsSigned(t *testing.T) {
	honest, err := json.Marshal(xahau.Core)
	require.NoError(t, err)
	_, err = xahau.ParseDefinitions(honest)
	require.NoError(t, err)
	for _, swap := range [][2]string{{`"Destination"`, `"RegularKey"`}, {`"Invoke"`, `"SetRegularKey"`}, {`"Fee"`, `"Balance"`}, {`"UInt32":`, `"UInt16":`}} {
		_, err = xahau.ParseDefinitions([]byte(strings.NewReplacer(swap[0], swap[1], swap[1], swap[0]).Replace(string(honest))))
		require.ErrorContains(t, err, "as Xahau does", swap)
	}
}

func TestEncodeDropsNothingSilently(t *testing.T) {
	issuer := xahau.BlackHole
	for _, bad := range []xahau.Object{
		{"Hookparameters": []xahau.Object{}}, {"Sequence": -1}, {"Sequence": 1 << 32}, {"Sequence": 1.5}, {"Fee": "0.1"}, {"Fee": xahau.MaxDrops + 1},
		{"Account": ""}, {"InvoiceID": "00"}, {"Blob": "0"}, {"Blob": nil}, {"TransactionType": "Gift"}, {"Memos": []any{"x"}},
		{"Amount": xahau.Object{"currency": "USD", "issuer": issuer, "value": "1.2345678901234567"}},
		{"Amount": xahau.Object{"currency": "DOLLAR", "issuer": issuer, "value": "1"}},
	} {
		_, err := xahau.Core.Encode(bad)
		require.Error(t, err, bad)
	}
}

func TestParseXAH(t *testing.T) {
	for text, want := range map[string]xahau.Drops{"1": 1_000_000, "0.25": 250_000, "0.000001": 1} {
		got, err := xahau.ParseXAH(text)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for _, text := range []string{"", "-1", "$1", "1,5", "0.0000001", "1e3"} {
		_, err := xahau.ParseXAH(text)
		require.Error(t, err, text)
	}
}

func FuzzDecode(f *testing.F) {
	for _, v := range vectors[transactionVectors](f, "transactions").Cases {
		if len(v.Blob) < 1000 {
			f.Add([]byte(v.Blob))
		}
	}
	f.Add(bytes.Repeat([]byte{0xEA}, 1000))
	f.Fuzz(func(t *testing.T, blob []byte) {
		if o, err := xahau.Core.Decode(blob); err == nil {
			again, err := xahau.Core.Encode(xahautest.As[xahau.Object](t, o))
			require.NoError(t, err)
			require.True(t, bytes.Equal(blob, again))
		}
	})
}
