package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"hanse/escrow/x402"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/publish"
)

func writeStatus(w io.Writer, s native.Status) {
	fmt.Fprintf(w, "Node\t%s\nOperator\t%s\nNetwork\t%s (%.12s)\n", s.Peer, s.Agent, inert(s.Network), s.NetworkID)
	fmt.Fprintf(w, "Roles\t%s\nAPI\t%s\nPeers\t%d\n", cmp.Or(strings.Join(s.Roles, ", "), "none"), s.API, s.Peers)
	for _, version := range slices.Sorted(maps.Keys(s.PeerVersions)) {
		fmt.Fprintf(w, "\t%d on version %s\n", s.PeerVersions[version], inert(version))
	}
	fmt.Fprintf(w, "Version\t%s, with version %d of the network file\n", s.Version, s.NetworkVersion)
	fmt.Fprintf(w, "Chains\t%d held; this node's has %d blocks\n", len(s.Heads), s.Heads[s.Peer.String()])
	writeEach(w, "Address", s.Addresses)
	for _, service := range s.Services {
		writeService(w, service)
	}
	if s.Payments != nil {
		fmt.Fprintf(w, "Payments\t%s\n", paymentsText(*s.Payments))
	}
	writeEach(w, "Notice", s.Notices)
	for _, p := range s.Unsettled {
		fmt.Fprintf(w, "Unsettled\t%s of %s for %s, until %s\n", p.Kind, p.Amount, inert(p.Request), p.Expires.Format(time.RFC3339))
	}
	if c := s.Channels; c.Buying+c.Selling > 0 {
		fmt.Fprintf(w, "Channels\t%d buying, with %s locked; %d selling, with %s unclaimed\n", c.Buying, c.Locked, c.Selling, c.Unclaimed)
	}
	writeEach(w, "Refund owed", s.Unrefunded)
	for _, stuck := range s.Stuck {
		fmt.Fprintf(w, "Stuck\t%s %s, since %s: %s\n", stuck.Kind, inert(stuck.ID), stuck.Since.Format(time.RFC3339), inert(stuck.Reason))
	}
	if more := s.StuckCount - len(s.Stuck); more > 0 {
		fmt.Fprintf(w, "Stuck\tand %d more\n", more)
	}
}

func writeService(w io.Writer, s publish.Service) {
	fmt.Fprintf(w, "Service\t%s %s, %s\n", inert(s.Name), s.Agent, listedText(s.Listed, s.Problem))
	if s.Home != (identity.NodeKey{}) {
		fmt.Fprintf(w, "\ta replica; its home is %s\n", s.Home)
	}
	for _, replica := range s.Replicas {
		owed := ""
		if replica.Unrefunded > 0 {
			owed = fmt.Sprintf("; refunds due there: %d", replica.Unrefunded)
		}
		fmt.Fprintf(w, "Replica\t%s, %s%s\n", replica.Node, listedText(replica.Listed, replica.Problem), owed)
	}
	if !s.GrantExpires.IsZero() {
		fmt.Fprintf(w, "Grant\tuntil %s, unless the home renews it\n", s.GrantExpires.Format(time.RFC3339))
	}
}

func listedText(listed bool, problem string) string {
	if listed {
		return "listed"
	}
	return "not listed: " + inert(cmp.Or(problem, "being checked"))
}

func paymentsText(s x402.Status) string {
	switch {
	case !s.ChainReadable:
		return "stopped: " + inert(s.Problem)
	case !s.CanSettle:
		return "this node can buy, but not be paid, refund or send: " + inert(s.Problem)
	case s.LowGas:
		return fmt.Sprintf("the gas key can pay for fewer than %d more; `hanse wallet` shows where to send ETH", x402.FewSettlements)
	}
	return "can be settled"
}
