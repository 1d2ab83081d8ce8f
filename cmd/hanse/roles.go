package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"hanse/node/role/bootstrap"
	"hanse/node/role/verifier"
)

func verifierCommand(c *cli) *cobra.Command {
	return group("verifier", "See this node's work as a verifier",
		leaf("status", "Show whom it probed or skipped, how that went, and what it spent",
			shows(c, http.MethodGet, "/v1/node/verifier", nil, writeVerifierStatus)))
}

func bootstrapCommand(c *cli) *cobra.Command {
	return group("bootstrap", "See this node's work as a bootstrap node",
		leaf("status", "Show the peers let in, listings held, connections relayed and history served",
			shows(c, http.MethodGet, "/v1/node/bootstrap", nil, writeBootstrapStatus)))
}

func writeVerifierStatus(w io.Writer, s verifier.Status) {
	fmt.Fprintf(w, "Since\t%s\nPassed\t%d, of which %d ran a capability\nFailed\t%d\nTimed out\t%d\nInconclusive\t%d\nSkipped\t%d\n",
		s.Since.Format(time.RFC3339), s.Passed, s.Confirmed, s.Failed, s.TimedOut, s.Inconclusive, s.Skipped)
	fmt.Fprintf(w, "Spent today\t%s of %s\n", s.Spent, s.Budget)
	for _, reason := range slices.Sorted(maps.Keys(s.NotRun)) {
		fmt.Fprintf(w, "Not run\t%s: %s\n", counted(s.NotRun[reason], "time"), reason)
	}
	writeHeading(w, len(s.Recent), "\nTIME\tNAME\tCAPABILITY\tCHECK\tRESULT\tCOST\tAGENT\tWHY")
	for _, v := range s.Recent {
		fmt.Fprintf(w, "%s\t%.40s\t%s\t%s\t%s\t%s\t%s\t%s\n", v.Time.Format(time.DateTime), inert(v.Name), cmp.Or(v.Capability, "-"),
			v.Check, cmp.Or(string(v.Result), "-"), priceText(v.Cost), v.Agent, cmp.Or(inert(v.Code), v.NotRun))
	}
}

func writeBootstrapStatus(w io.Writer, s bootstrap.Status) {
	fmt.Fprintf(w, "Since\t%s\n", s.Since.Format(time.RFC3339))
	fmt.Fprintf(w, "Peers\t%d connected; %d connections let in, %d refused\n", s.Peers.Connected, s.Peers.Admitted, s.Peers.Refused)
	fmt.Fprintf(w, "Listings\t%d held, in %d bytes; %d requests answered\n", s.Listings.Held, s.Listings.Bytes, s.Listings.Requests)
	if r := s.Relay; r.On {
		fmt.Fprintf(w, "Relay\t%d members, %d connections open; %d connections and %d bytes carried, %d requests refused\n",
			r.Members, r.Open, r.Connections, r.Bytes, r.Refused)
	} else {
		fmt.Fprintln(w, "Relay\toff")
	}
	fmt.Fprintf(w, "History\t%d blocks of %d chains held; %d bytes served for %d requests\n",
		s.History.Blocks, s.History.Chains, s.History.ServedBytes, s.History.Requests)
}
