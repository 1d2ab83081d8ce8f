package standin_test

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/xahautest"
	"hanse/internal/dev/standin"
)

var payer, payee = xahautest.Key("payer"), xahautest.Key("payee")

func newLedger() *standin.Ledger {
	l := standin.New(standin.Options{})
	l.Mint(payer.Account, 100*xahau.XAH)
	l.Mint(payee.Account, 100*xahau.XAH)
	l.Close()
	return l
}

func TestTheChecksBeforeAPayment(t *testing.T) {
	l := newLedger()
	sequence := xahau.Get[uint32](l.Entries()[xahau.AccountIndex(payer.Account)], "Sequence")
	sign := func(key *xahau.Key, members xahau.Object) xahau.Blob {
		tx := xahautest.Pay(payee.Account, xahau.XAH)
		maps.Copy(tx, xahau.Object{"Account": payer.Account, "NetworkID": standin.NetworkID, "Sequence": sequence, "Fee": standin.BaseFee})
		maps.Copy(tx, members)
		maps.DeleteFunc(tx, func(_ string, value any) bool { return value == nil })
		blob, err := xahau.Core.Sign(tx, key)
		require.NoError(t, err)
		return blob
	}
	submit := func(blob xahau.Blob) string {
		result, err := l.Submit(blob)
		require.NoError(t, err)
		return result
	}
	for want, members := range map[string]xahau.Object{
		"telREQUIRES_NETWORK_ID": {"NetworkID": nil}, "telWRONG_NETWORK": {"NetworkID": 21337},
		"telINSUF_FEE_P": {"HookParameters": []xahau.Object{xahau.Param("A", nil)}}, "terINSUF_FEE_B": {"Fee": 101 * xahau.XAH},
		"tefPAST_SEQ": {"Sequence": sequence - 1}, "terPRE_SEQ": {"Sequence": sequence + 1}, "tefMAX_LEDGER": {"LastLedgerSequence": 2},
		"temBAD_SEND_NATIVE_PARTIAL": {"Flags": xahau.PartialPayment}, "temBAD_AMOUNT": {"Amount": "0"},
		"temMALFORMED": {"EmitDetails": xahau.Object{}}, "terNO_ACCOUNT": {"Account": xahau.BlackHole},
	} {
		require.Equal(t, want, submit(sign(payer, members)))
	}
	require.Equal(t, "tefBAD_AUTH", submit(sign(payee, nil)))
	forged := sign(payer, nil)
	forged[len(forged)-1]++
	_, err := l.Submit(forged)
	require.ErrorContains(t, err, "Invalid signature")
	require.Empty(t, l.Close())

	require.Equal(t, xahau.Success, submit(sign(payer, nil)))
	require.Equal(t, "tefPAST_SEQ", submit(sign(payer, nil)))
	require.Equal(t, "tecUNFUNDED_PAYMENT", submit(sign(payer, xahau.Object{"Sequence": sequence + 1, "Amount": 98 * xahau.XAH})))
	require.Equal(t, "tecNO_DST_INSUF_NATIVE", submit(sign(payer, xahau.Object{"Sequence": sequence + 2, "Amount": xahau.XAH - 1, "Destination": xahau.BlackHole})))
	require.Len(t, l.Close(), 3)
	require.Equal(t, 99*xahau.XAH-3*standin.BaseFee, l.Entries()[xahau.AccountIndex(payer.Account)]["Balance"])
}

func TestGuards(t *testing.T) {
	loop := func(guard []byte) []byte { return append(append([]byte{0x03, 0x40}, guard...), 0x0C, 0, 0x0B) }
	blocks := func(depth int) (code []byte) {
		for range depth {
			code = append(append([]byte{0x02, 0x40}, code...), 0x0B)
		}
		return code
	}
	for why, instructions := range map[string][]byte{
		"does not start with its guard": loop(nil),
		"calls only imports":            {0x41, 0, 0x10, 3, 0x1A},
		"may not use":                   {0x41, 1, 0x40, 0, 0x1A},
		"nests too deep":                blocks(17),
		"too long":                      loop([]byte{0x41, 1, 0x41, 0xFF, 0xFF, 0x01, 0x10, 0, 0x1A}),
	} {
		code := xahautest.Module(xahautest.Guard, instructions)
		_, err := standin.CheckGuards(code)
		require.ErrorContains(t, err, why)
		_, result, err := newLedger().Send(payee, xahautest.Install(code))
		require.NoError(t, err)
		require.Equal(t, "temMALFORMED", result)
	}

	for want, codes := range map[string][][]byte{
		xahau.Success: {xahautest.Module(blocks(16), xahautest.Accept)},
		"tecHOOK_REJECTED": {
			xahautest.Module(loop(xahautest.Guard), xahautest.Accept), // An endless loop meets its guard.
			xahautest.Module(xahautest.Guard),                         // Returning is not accepting.
			xahautest.Module([]byte{0x00}, xahautest.Accept),
		},
	} {
		for _, code := range codes {
			l := newLedger()
			_, result, _ := l.Send(payee, xahautest.Install(code))
			require.Equal(t, xahau.Success, result)
			_, result, _ = l.Send(payer, xahautest.Pay(payee.Account, 1))
			require.Equal(t, want, result)
		}
	}
}

func FuzzCheckGuards(f *testing.F) {
	f.Add(xahautest.Module(xahautest.Guard, xahautest.Accept))
	f.Fuzz(func(t *testing.T, code []byte) {
		if counts, err := standin.CheckGuards(code); err == nil {
			require.Less(t, max(counts.Hook, counts.Callback), uint64(65535))
		}
	})
}
