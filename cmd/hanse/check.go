package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/textfile"
)

func checkCommand(c *cli) *cobra.Command {
	var opts manifest.Options
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "List every fault in a manifest",
		Long:  "Check an agent.json or a DexL manifest, and list every fault with its place. It needs no node.",
		RunE: func(_ *cobra.Command, args []string) error {
			m, err := readManifest(args[0], opts)
			if err != nil {
				return err
			}
			for _, warning := range m.Warnings {
				c.note("Warning: %s:%s", args[0], warning)
			}
			return c.printChecked(args[0], m)
		},
	}
	cmd.Flags().BoolVar(&opts.AllowLocalEndpoints, "allow-local-endpoints", false, "accept http:// and private addresses as the endpoint")
	cmd.Flags().BoolVar(&opts.AllowAudit, "allow-audit", false, "accept audit.* capabilities, which only a network's anchors can list")
	settings(cmd.Flags(), "allow-local-endpoints", "allow-audit")
	return cmd
}

// readManifest reads and checks a manifest file. Its error is a *fault.Error.
func readManifest(path string, opts manifest.Options) (*manifest.Manifest, error) {
	raw, err := textfile.Read(path, manifest.MaxBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New("unreadable_manifest", "there is no file %s; `hanse init` writes a manifest to start from", path)
	}
	if err != nil {
		return nil, fault.New("unreadable_manifest", "cannot read the manifest: %v", err)
	}
	m, err := manifest.Check(raw, opts)
	if faults, ok := errors.AsType[manifest.Faults](err); ok {
		return nil, invalidManifest(path, faults)
	}
	return m, err
}

// invalidManifest gives each fault a line that starts with file:line:column, which editors can follow.
func invalidManifest(path string, faults manifest.Faults) *fault.Error {
	lines := []string{fmt.Sprintf("%s has %s:", path, counted(len(faults), "fault"))}
	for _, f := range faults {
		lines = append(lines, inert(path+":"+f.String()))
	}
	err := fault.New("invalid_manifest", "%s", strings.Join(lines, "\n"))
	err.Details = faults
	return err
}

func (c *cli) printChecked(path string, m *manifest.Manifest) error {
	type checkedCapability struct {
		ID         string       `json:"id"`
		PriceModel string       `json:"price_model"`
		Price      money.Amount `json:"price_atomic"`
	}
	var capabilities []checkedCapability
	var offers []string
	for _, capability := range m.Capabilities {
		capabilities = append(capabilities, checkedCapability{capability.ID, capability.PriceModel, capability.Price})
		switch {
		case capability.Price == 0:
			offers = append(offers, capability.ID+" for free")
		case capability.PriceModel == "quote":
			offers = append(offers, fmt.Sprintf("%s for up to %s a call", capability.ID, capability.Price))
		default:
			offers = append(offers, fmt.Sprintf("%s for %s a call", capability.ID, capability.Price))
		}
	}
	result := map[string]any{"dialect": m.Dialect, "name": m.Name, "version": m.Version, "digest": m.Digest(), "capabilities": capabilities, "warnings": m.Warnings}
	return c.printf(result, "%s\n", inert(fmt.Sprintf("%s is valid: %s %s offers %s", path, m.Name, m.Version, strings.Join(offers, ", "))))
}
