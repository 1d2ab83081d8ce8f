package config

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"

	"hanse/internal/textfile"
	"hanse/ledger/network"
)

// Agreed is the part of the network file that says where money goes. It changes only with the
// operator's consent: an admin who could change a node's RPC could make it believe in any payment.
type Agreed struct {
	Payment *network.Chain `json:"payment"`
	Desk    *network.Desk  `json:"desk"`
}

// Offered is what a network file asks its members to agree to.
func Offered(n *network.Network) Agreed { return Agreed{n.Payment, n.Desk} }

// after takes over what needs no consent: a first desk, which costs nothing until the operator
// uses it, and a new address for the desk's API.
func (a Agreed) after(n *network.Network) Agreed {
	if n.Desk == nil {
		return a
	}
	if a.Desk == nil || *n.Desk == (network.Desk{URL: a.Desk.URL, NetworkID: a.Desk.NetworkID, Account: a.Desk.Account, API: n.Desk.API}) {
		a.Desk = n.Desk
	}
	return a
}

func (f Folder) agreedPath() string { return f.path("agreed.json") }

// Agreed returns what the operator has agreed to. Joining a network agrees to its file.
func (f Folder) Agreed(n *network.Network) (a Agreed, err error) {
	raw, err := textfile.Read(f.agreedPath(), network.MaxBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return Offered(n), nil
	}
	if err == nil {
		err = json.Unmarshal(raw, &a)
	}
	if err != nil {
		return a, fmt.Errorf("%s: %w", f.agreedPath(), err)
	}
	return a.after(n), nil
}

// Agree records the operator's consent.
func (f Folder) Agree(a Agreed) error {
	raw, err := json.Marshal(a, jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	return textfile.Write(f.agreedPath(), append(raw, '\n'))
}

// Network is the network file as this node follows it: with the chain and desk that it has agreed to.
// Without a file, the error has the code "no_network".
func (f Folder) Network() (*network.Network, error) {
	n, err := f.SignedNetwork()
	if err != nil {
		return nil, err
	}
	return f.Following(n)
}

// Following returns a copy of a signed file, with the chain and desk that this node has agreed to.
func (f Folder) Following(signed *network.Network) (*network.Network, error) {
	n := *signed
	agreed, err := f.Agreed(signed)
	n.Payment, n.Desk = agreed.Payment, agreed.Desk
	return &n, err
}

// ReplaceNetwork stores a later file. What was agreed under the held one is on disk first.
func (f Folder) ReplaceNetwork(held, next *network.Network) error {
	agreed, err := f.Agreed(held)
	if err == nil {
		err = f.Agree(agreed)
	}
	if err != nil {
		return err
	}
	return textfile.Write(f.NetworkPath(), next.Bytes())
}
