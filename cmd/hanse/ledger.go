package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"golang.org/x/time/rate"

	"hanse/internal/fault"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node"
	"hanse/node/api/native"
)

func ledgerCommand(c *cli) *cobra.Command {
	return group("ledger", "Show, verify and export the signed chains",
		ledgerShowCommand(c),
		leaf("verify [FILE|-]", "Check every signature and link in this node's chains, or in an export", c.verifyChains,
			"Check every signature and link in this node's chains, or in an export. It asks no peer, and",
			"needs no running node. An export needs no node's folder either."),
		leaf("export [NODE...]", "Write all chains, or some, to standard output as JSON lines that anyone can verify", c.exportChains),
		leaf("restart", "Give a stopped node whose chain has forked a new key and a new chain", c.restartChain),
	)
}

// readLedger asks the node if it runs, and else opens its store.
func readLedger[T any](ctx context.Context, c *cli, method, path string, body any, read func(native.LedgerView) (T, error)) (result T, err error) {
	if c.folder().Running() {
		return ask[T](ctx, c, method, path, body)
	}
	err = node.WithLedger(ctx, c.folder(), func(v native.LedgerView) (err error) {
		result, err = read(v)
		return err
	})
	return result, err
}

func parseNode(text string) (key identity.NodeKey, err error) {
	if err := key.UnmarshalText([]byte(text)); err != nil {
		return key, fault.New("bad_request", "%.80q is not a peer id such as 12D3Koo…; `hanse ledger show` lists them", text)
	}
	return key, nil
}

func ledgerShowCommand(c *cli) *cobra.Command {
	var query native.EntryQuery
	cmd := &cobra.Command{
		Use:   "show [NODE|self]",
		Short: "List the chains that this node holds, or the entries of one",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) == 0 && !slices.ContainsFunc([]string{"from", "limit", "epoch"}, cmd.Flags().Changed) {
				overview, err := c.overview(cmd.Context())
				return report(c, overview, err, writeOverview)
			}
			if len(args) == 1 && args[0] != "self" {
				if query.Node, err = parseNode(args[0]); err != nil {
					return err
				}
			}
			shown, err := readLedger(cmd.Context(), c, http.MethodPost, "/v1/node/ledger/entries", query,
				func(v native.LedgerView) (native.Entries, error) { return v.Entries(query) })
			return report(c, shown, err, writeEntries)
		},
	}
	cmd.Flags().Uint64Var(&query.From, "from", 0, "the first entry's `SEQUENCE` number; without it, the newest are shown")
	cmd.Flags().Uint64Var(&query.Limit, "limit", 20, "how many entries to show")
	cmd.Flags().Uint32Var(&query.Epoch, "epoch", 0, "follow this `EPOCH` instead of the latest")
	return cmd
}

func writeOverview(w io.Writer, o native.Overview) {
	fmt.Fprintln(w, "NODE\tEPOCHS\tBLOCKS\tSEQUENCE\tHEAD\tSTANDING")
	for _, chain := range o.Chains {
		standing := "ordinary"
		switch {
		case chain.Fork != nil:
			standing = fmt.Sprintf("forked at epoch %d height %d", chain.Fork.Epoch, chain.Fork.Height)
		case chain.FalseCheckpoint != nil:
			standing = fmt.Sprintf("false checkpoint at epoch %d height %d", chain.FalseCheckpoint.Epoch, chain.FalseCheckpoint.Height)
		case chain.Node == o.Self:
			standing = "this node"
		case chain.Trusted:
			standing = "trusted"
		}
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%.12s\t%s\n", chain.Node, len(chain.Epochs), chain.Blocks, chain.Sequence, chain.Head, standing)
	}
	fmt.Fprintf(w, "\nOrdinary chains take %.1f of %d MB.\n", float64(o.Untrusted)/(1<<20), o.Budget>>20)
}

func writeEntries(w io.Writer, shown native.Entries) {
	fmt.Fprintln(w, "SEQUENCE\tBLOCK\tTIME\tTYPE\tSAYS")
	for _, e := range shown.Entries {
		fmt.Fprintf(w, "%d\t%d/%d\t%s\t%s\t%s\n", e.Sequence, e.Epoch, e.Height, e.Time, e.Type, strings.Join(e.Words, "\n\t\t\t\t"))
	}
}

func (c *cli) exportChains(cmd *cobra.Command, args []string) (err error) {
	nodes := make([]identity.NodeKey, len(args))
	for i, arg := range args {
		if nodes[i], err = parseNode(arg); err != nil {
			return err
		}
	}
	err = c.exportLedger(cmd.Context(), c.stdout, nodes)
	if err == nil && len(nodes) == 0 {
		c.noteLeftOut(cmd.Context())
	}
	return err
}

func (c *cli) exportLedger(ctx context.Context, to io.Writer, nodes []identity.NodeKey) error {
	if c.folder().Running() {
		return c.download(ctx, to, http.MethodPost, "/v1/node/ledger/export", nodes)
	}
	return node.WithLedger(ctx, c.folder(), func(v native.LedgerView) error { return v.Export(ctx, to, nodes) })
}

func (c *cli) verifyChains(cmd *cobra.Command, args []string) error {
	export, closeExport, err := c.openExport(cmd.Context(), args)
	if err != nil {
		return err
	}
	defer closeExport()
	sometimes := rate.Sometimes{Interval: time.Second}
	audit, err := ledger.VerifyExport(cmd.Context(), export, func(done, total uint64) {
		sometimes.Do(func() { c.note("verified %d of %d blocks", done, total) })
	})
	if _, known := errors.AsType[*fault.Error](err); err != nil && !known && cmd.Context().Err() == nil {
		err = fault.New("bad_ledger", "%v", err)
	}
	if err == nil && len(args) == 0 {
		c.noteLeftOut(cmd.Context())
	}
	return report(c, audit, err, writeAudit)
}

func (c *cli) overview(ctx context.Context) (native.Overview, error) {
	return readLedger(ctx, c, http.MethodGet, "/v1/node/ledger", nil, func(v native.LedgerView) (native.Overview, error) { return v.Overview(), nil })
}

// noteLeftOut says how many chains an export of all has passed over.
func (c *cli) noteLeftOut(ctx context.Context) {
	overview, _ := c.overview(ctx) // The export has just worked.
	pruned := slices.DeleteFunc(overview.Chains, func(chain native.ChainSummary) bool { return !chain.Pruned })
	if len(pruned) > 0 {
		c.note("left out %d chains whose old blocks this node has dropped; `hanse ledger export NODE` fetches one whole", len(pruned))
	}
}

// openExport reads the named export, or makes one of the folder's ledger as it is read.
func (c *cli) openExport(ctx context.Context, args []string) (export io.Reader, closeExport func(), err error) {
	// Windows PowerShell's > writes UTF-16.
	decoded := func(r io.Reader) io.Reader { return transform.NewReader(r, unicode.BOMOverride(transform.Nop)) }
	switch {
	case len(args) == 0:
		reader, writer := io.Pipe()
		done := make(chan struct{})
		go func() {
			defer close(done)
			writer.CloseWithError(c.exportLedger(ctx, writer, nil))
		}()
		return reader, func() { _ = reader.Close(); <-done }, nil
	case args[0] == "-":
		return decoded(c.stdin), func() {}, nil
	}
	file, err := os.Open(args[0])
	return decoded(file), func() { _ = file.Close() }, err
}

func writeAudit(w io.Writer, a ledger.Audit) {
	fmt.Fprintf(w, "Verified %d entries in %d blocks of %d chains, for the network %s.\n", a.Entries, a.Blocks, a.Chains, a.Network)
	if a.Ignored > 0 {
		fmt.Fprintf(w, "%d entries fail their own check, and count for nothing.\n", a.Ignored)
	}
	for _, forked := range a.Forked {
		fmt.Fprintf(w, "%s is proven to have signed two blocks at one height.\n", forked)
	}
}

func (c *cli) restartChain(cmd *cobra.Command, _ []string) error {
	keys, err := node.Rekey(cmd.Context(), c.folder())
	if err != nil {
		return err
	}
	return c.printf(keys, "This node is now %s. With `hanse run`, its operator and services move to the new chain.\n"+
		"Other agents that it hosted must register again, and peers that dial %s need the new id.\n", keys.New, keys.Old)
}
