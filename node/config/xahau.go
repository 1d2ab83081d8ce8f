package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"hanse/escrow/toploc/hub"
	"hanse/escrow/xahau"
	"hanse/internal/textfile"
	"hanse/ledger/network"
)

// Xahau is the desk that the node deals with.
type Xahau struct {
	URL       string   `toml:"url" comment:"A Xahau node's WebSocket, such as \"wss://xahau-test.net\". The node believes what it says. Empty follows the network file, as do the next three."`
	NetworkID int      `toml:"network_id" comment:"21337 is Xahau, and 21338 its testnet."`
	Desk      string   `toml:"desk" comment:"The desk's account."`
	DeskAPI   string   `toml:"desk_api" comment:"The URL of the desk's API."`
	MaxFee    XAH      `toml:"max_fee" comment:"The most that one transaction may cost, in XAH."`
	Price     Dollars  `toml:"price" comment:"What one XAH counts for in the node's budget, in USD. Nothing updates it."`
	Models    []string `toml:"models" comment:"What the \"desk\" role allows and the \"provider\" role offers, as MODEL@COMMIT or MODEL@COMMIT=FOLDER. One without a folder is downloaded when it is first needed."`
}

// Desk is the desk role.
type Desk struct {
	Listen            string   `toml:"listen" comment:"Where the desk's public API listens."`
	RequestsPerSecond int      `toml:"requests_per_second" comment:"How many requests each client address may make. 0 lifts the limit."`
	MaxPromptBytes    int      `toml:"max_prompt_bytes"`
	MaxNewTokens      int      `toml:"max_new_tokens"`
	Queue             int      `toml:"queue" comment:"How many proofs may wait for their check or their payout."`
	Margin            Duration `toml:"margin" comment:"How long before a job's deadline its proof must arrive: 0s to 1h."`
}

// Provider is the provider role.
type Provider struct {
	Price XAH `toml:"price" comment:"What a job costs, in XAH."`
}

// XAH is a setting or flag such as "0.25".
type XAH struct{ Drops xahau.Drops }

func (x XAH) MarshalText() ([]byte, error) { return []byte(x.Drops.Decimal()), nil }

func (x *XAH) UnmarshalText(text []byte) (err error) {
	x.Drops, err = xahau.ParseXAH(strings.TrimSpace(strings.TrimSuffix(strings.ToUpper(strings.TrimSpace(string(text))), "XAH")))
	return err
}

// Over lays these settings over the network's desk, which may be nil.
func (x Xahau) Over(shared *network.Desk) network.Desk {
	d := *cmp.Or(shared, &network.Desk{})
	return network.Desk{
		URL: cmp.Or(x.URL, d.URL), NetworkID: cmp.Or(uint32(x.NetworkID), d.NetworkID), Account: cmp.Or(x.Desk, d.Account), API: cmp.Or(x.DeskAPI, d.API),
	}
}

// Shelf reads Models. A model that is in the Hugging Face cache has the folder "".
func (x Xahau) Shelf() (refs []hub.Ref, folders map[hub.Ref]string, err error) {
	folders = map[hub.Ref]string{}
	for _, text := range x.Models {
		name, folder, _ := strings.Cut(text, "=")
		model, revision, _ := strings.Cut(name, "@")
		ref := hub.Ref{Model: model, Revision: revision}
		if err := ref.Check(); err != nil {
			return nil, nil, fmt.Errorf("%q is not MODEL@COMMIT or MODEL@COMMIT=FOLDER: %w", text, err)
		}
		refs, folders[ref] = append(refs, ref), folder
	}
	return refs, folders, nil
}

// Seed names a file in keys/ that holds a Xahau seed.
type Seed string

const (
	// AccountSeed is the node's own account, as an agent and as a provider.
	AccountSeed Seed = "xahau.seed"
	// WorkerSeed is the desk role's account.
	WorkerSeed Seed = "worker.seed"
	// DeskSeed exists only until a deployment has disabled it.
	DeskSeed Seed = "desk.seed"
)

// SeedPath is where a seed is kept.
func (f Folder) SeedPath(seed Seed) string { return f.path("keys", string(seed)) }

// ReadSeed fails with fs.ErrNotExist where there is none.
func (f Folder) ReadSeed(seed Seed) (*xahau.Key, error) {
	text, err := readPrivate(f.SeedPath(seed))
	if err != nil {
		return nil, err
	}
	key, err := xahau.ParseSeed(strings.TrimSpace(string(text)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.SeedPath(seed), err)
	}
	return key, nil
}

// XahauKey reads a seed, making a new one where there is none.
func (f Folder) XahauKey(seed Seed) (*xahau.Key, error) {
	if key, err := f.ReadSeed(seed); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	if err := textfile.Create(f.SeedPath(seed), []byte(xahau.NewKey().Seed()+"\n")); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return f.ReadSeed(seed)
}
