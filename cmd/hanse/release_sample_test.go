package main

import (
	"archive/zip"
	"bytes"
	"encoding/json/v2"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/rpc"
	"github.com/stretchr/testify/require"

	"hanse/escrow/xahau"
	"hanse/internal/dev/devchain"
	"hanse/internal/dev/standin"
)

// The sample is the folders of a network of released nodes, killed with money in flight, and the
// history of its two chains. All of its keys are throwaways.
const (
	samplePath  = "testdata/in-flight-format-1.zip"
	historyFile = "history.json"
)

// The sample's nodes, by their part.
const sampleHouse, sampleSeller, sampleBuyer, sampleWorker, sampleNodes = 0, 1, 2, 3, 4

// sampleHistory is what the sample's chains had seen.
type sampleHistory struct {
	// Blocks starts at block 1.
	Blocks []sampleBlock `json:"blocks"`
	// Ledgers starts at ledger 2, and XahauAccounts has the first sequence of each account in them.
	Ledgers       []sampleBlock     `json:"ledgers"`
	XahauAccounts map[string]uint32 `json:"xahau_accounts"`
	// Names says whose each wallet is.
	Names map[string]string `json:"names"`
}

type sampleBlock struct {
	Time         time.Time       `json:"time"`
	Transactions []hexutil.Bytes `json:"transactions,omitempty"`
}

// unpackSample writes the sample's folders into dir.
func unpackSample(t *testing.T, dir string) (history sampleHistory) {
	archive, err := zip.OpenReader(samplePath)
	require.NoError(t, err)
	defer archive.Close()
	for _, file := range archive.File {
		content, err := fs.ReadFile(archive, file.Name)
		require.NoError(t, err)
		path := filepath.Join(dir, filepath.FromSlash(file.Name))
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, content, 0o600))
		// The store's logs are mostly zeros, which the archive leaves out. Its comment has the true size.
		size, err := strconv.ParseInt(file.Comment, 10, 64)
		require.NoError(t, err)
		require.NoError(t, os.Truncate(path, size))
	}
	text, err := os.ReadFile(filepath.Join(dir, historyFile))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &history))
	return history
}

// packSample is the reverse of unpackSample.
func packSample(t *testing.T, dir string, history sampleHistory) {
	text, err := json.Marshal(history, json.Deterministic(true))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, historyFile), text, 0o600))
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasSuffix(name, ".log") || name == "devnet.json" {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		file, err := archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Comment: strconv.Itoa(len(content))})
		require.NoError(t, err)
		_, err = file.Write(bytes.TrimRight(content, "\x00"))
		return err
	})
	require.NoError(t, err)
	require.NoError(t, archive.Close())
	require.NoError(t, os.MkdirAll(filepath.Dir(samplePath), 0o750))
	require.NoError(t, os.WriteFile(samplePath, packed.Bytes(), 0o600))
}

// replayChain plays the sample's blocks on a new chain, and then brings its clock to the present.
func (h sampleHistory) replayChain(t *testing.T) *devchain.Chain {

	chain, err := devchain.Start(devchain.Options{Manual: true, Since: h.Blocks[0].Time})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, chain.Close()) })
	client, err := rpc.Dial(chain.Terms().RPC)
	require.NoError(t, err)
	defer client.Close()
	for _, block := range h.Blocks[1:] {
		for _, raw := range block.Transactions {
			require.NoError(t, client.Call(nil, "eth_sendRawTransaction", raw))
		}
		require.NoError(t, chain.SealAt(block.Time))
	}
	require.NoError(t, chain.SealAt(time.Now()))
	chain.Resume()
	return chain
}

// replayXahau does the same for the stand-in ledger.
func (h sampleHistory) replayXahau(t *testing.T) *standin.Server {
	now := h.Ledgers[0].Time
	ledger, err := standin.Serve(standin.Options{Now: func() time.Time {
		if now.IsZero() {
			return time.Now()
		}
		return now
	}}, 0)
	require.NoError(t, err)
	t.Cleanup(ledger.Stop)
	for address, sequence := range h.XahauAccounts {
		var account xahau.Account
		require.NoError(t, account.UnmarshalText([]byte(address)))
		ledger.Mint(account, 1000*xahau.XAH)
		ledger.Plant(xahau.AccountIndex(account), xahau.Object{"Sequence": sequence})
	}
	for _, past := range h.Ledgers {
		for _, blob := range past.Transactions {
			result, err := ledger.Submit(blob)
			require.NoError(t, err)
			require.Equal(t, xahau.Success, result)
		}
		now = past.Time
		ledger.Close()
	}
	now = time.Time{}
	go ledger.Run(t.Context(), 100*time.Millisecond)
	return ledger
}
