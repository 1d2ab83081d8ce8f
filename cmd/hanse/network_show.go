package main

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/api/native"
)

func (c *cli) showNetwork(cmd *cobra.Command, _ []string) error {
	file, err := c.folder().SignedNetwork()
	if err != nil {
		return err
	}
	view, err := ask[native.NetworkView](cmd.Context(), c, http.MethodGet, networkPath, nil)
	if fault.Is(err, "not_running") {
		c.note("The node is not running, so this is the last version that it heard of.")
		view, err = native.ViewOf(file), nil
	}
	return report(c, view, err, writeNetwork)
}

func writeNetwork(w io.Writer, v native.NetworkView) {
	kind := map[bool]string{false: "open", true: "closed"}[v.Closed]
	fmt.Fprintf(w, "Network\t%s (%s)\nId\t%s\nVersion\t%d\n", inert(v.Name), kind, v.ID, v.Version)
	writeEach(w, "Admin", v.Admins)
	writeEach(w, "Anchor", v.Anchors)
	writeEach(w, "Bootstrap", v.Bootstrap)
	writeEach(w, "House", v.Houses)
	writeEach(w, "Member", v.Members)
	writeEach(w, "Blocked", v.Blocked)
	if p := v.Payment; p != nil {
		fmt.Fprintf(w, "Payment\t%s on %s\nRPC\t%s\n", p.Token, inert(p.Network), inert(p.RPC))
		writeRow(w, "Facilitator", p.Facilitator)
	}
	if d := v.Desk; d != nil {
		fmt.Fprintf(w, "Desk\t%s\n", inert(fmt.Sprintf("%s on network %d, with the API %s and the node %s", d.Account, d.NetworkID, d.API, d.URL)))
	}
	if v.ShortEntries {
		fmt.Fprintln(w, "Entries\tshort")
	}
	writeEach(w, "Notice", v.Notices)
}

func writeEach[T any](w io.Writer, label string, items []T) {
	for _, item := range items {
		fmt.Fprintf(w, "%s\t%s\n", label, inert(fmt.Sprint(item)))
	}
}

func (c *cli) showNetworkLog(*cobra.Command, []string) error {
	file, err := c.folder().SignedNetwork()
	if err != nil {
		return err
	}
	updates := file.Updates()
	return c.print(map[string]any{"updates": updates}, func(w io.Writer) {
		fmt.Fprintln(w, "VERSION\tTIME\tADMIN\tCHANGE")
		for _, u := range updates {
			change, _ := json.Marshal(u.Change) // It was read from JSON.
			fmt.Fprintf(w, "%d\t%s\t%s\t%s\n", u.Version, u.Time.Format(time.RFC3339), u.Admin, inert(string(change)))
		}
	})
}

func (c *cli) showIDs(*cobra.Command, []string) error {
	keys, err := c.folder().Keys()
	if err != nil {
		return err
	}
	peer, agent := identity.NodeOf(keys.Node), identity.AgentOf(keys.Agent)
	return c.printf(map[string]any{"peer_id": peer, "agent_id": agent},
		"Node\t%s\tfor a member, a bootstrap node or a house\nOperator\t%s\tfor an admin or an anchor\n", peer, agent)
}

func writePeers(w io.Writer, peers native.Peers) {
	fmt.Fprintln(w, "PEER\tVERSION\tADDRESS")
	for _, p := range peers.Peers {
		fmt.Fprintf(w, "%s\t%s\t%s\n", p.ID, inert(p.Version), inert(p.Address))
	}
}

func (c *cli) showGuestToken(*cobra.Command, []string) error {
	file, err := c.folder().Network()
	if err != nil {
		return err
	}
	if !file.Closed {
		return fault.New("open_network", "this network is open, so clients need no token")
	}
	keys, err := c.folder().Keys()
	if err != nil {
		return err
	}
	token := keys.GuestToken()
	c.note("Send it in the header %s. A client that cannot set one adds %sTOKEN to its base URL.", api.GuestHeader, api.GuestPrefix)
	return c.printf(map[string]string{"token": token, "header": api.GuestHeader, "path_prefix": api.GuestPrefix + token}, "%s\n", token)
}
