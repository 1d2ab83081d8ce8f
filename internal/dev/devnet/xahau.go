package devnet

import (
	"cmp"
	"time"

	"hanse/escrow/xahau"
	"hanse/internal/dev/standin"
	"hanse/ledger/network"
	"hanse/node/config"
)

// XAHFunds is what each Xahau account starts with, the desk's included.
const XAHFunds = 1000 * xahau.XAH

// Xahau is a stand-in ledger with a desk on it. As JSON it says how to reach them.
type Xahau struct {
	WS        string        `json:"ws"`
	NetworkID uint32        `json:"network_id"`
	Desk      xahau.Account `json:"desk"`
	API       string        `json:"api"`
	// Accounts are funded throwaways that no node uses.
	Accounts []XahauAccount  `json:"accounts"`
	Ledger   *standin.Server `json:"-"`
}

// XahauAccount is an account with play money.
type XahauAccount struct {
	Address xahau.Account `json:"address"`
	Seed    string        `json:"seed"`
}

// StartXahau closes a ledger at every interval or, if that is zero, for each transaction and each second.
func StartXahau(options standin.Options, interval time.Duration) (*Xahau, error) {
	options.Eager = options.Eager || interval == 0
	ledger, err := standin.Serve(options, cmp.Or(interval, time.Second))
	if err != nil {
		return nil, err
	}
	x := &Xahau{WS: ledger.URL, NetworkID: standin.NetworkID, Ledger: ledger}
	for range spareAccounts {
		key := xahau.NewKey()
		ledger.Mint(key.Account, XAHFunds)
		x.Accounts = append(x.Accounts, XahauAccount{key.Account, key.Seed()})
	}
	return x, nil
}

// MakeDesk gives a node's settings the desk role, on a free port, which becomes the desk's API.
func (x *Xahau) MakeDesk(settings *config.Config) error {
	spare, err := config.OnFreePorts("127.0.0.1")
	settings.Roles = append(settings.Roles, config.DeskRole)
	settings.Desk.Listen, settings.Desk.RequestsPerSecond, settings.Desk.Margin.Duration = spare.API.Listen, 0, 5*time.Second
	x.API = "http://" + settings.Desk.Listen
	return err
}

// Deploy makes a locked desk whose worker is the node in the folder.
func (x *Xahau) Deploy(folder config.Folder) (*network.Desk, error) {
	worker, err := folder.XahauKey(config.WorkerSeed)
	if err != nil {
		return nil, err
	}
	x.Ledger.Mint(worker.Account, XAHFunds)
	desk, err := x.Ledger.Deploy(xahau.NewKey(), worker.Account, XAHFunds)
	x.Desk = desk.Account()
	return &network.Desk{URL: x.WS, NetworkID: x.NetworkID, Account: desk.String(), API: x.API}, err
}

// Fund gives play money to the account of the node in the folder.
func (x *Xahau) Fund(folder config.Folder) error {
	key, err := folder.XahauKey(config.AccountSeed)
	if err == nil {
		x.Ledger.Mint(key.Account, XAHFunds)
		x.Ledger.Close()
	}
	return err
}
