package ledger

import (
	"bufio"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"slices"

	"hanse/ledger/identity"
)

const exportFormat = "hanse-ledger/1"

// exportLine is one line of an export: the heading, then for each chain its summary and its blocks,
// then the end.
type exportLine struct {
	Heading *ExportHeading `json:"heading,omitzero"`
	Chain   *exportedChain `json:"chain,omitzero"`
	Block   []byte         `json:"block,omitempty"`
	End     bool           `json:"end,omitzero"`
}

// ExportHeading says how to check an export, and how much follows.
type ExportHeading struct {
	Format   string             `json:"format"`
	Network  identity.NetworkID `json:"network_id"`
	WorkBits int                `json:"work_bits"`
	Blocks   uint64             `json:"blocks"`
}

type exportedChain struct {
	Node  identity.NodeKey `json:"node"`
	Heads []Head           `json:"heads"`
	Proof []byte           `json:"fork_proof,omitempty"`
}

// Export writes chains as JSON lines, with each block as its author signed it.
func (l *Ledger) Export(ctx context.Context, to io.Writer, chains []Chain) error {
	w := bufio.NewWriter(to)
	write := func(line exportLine) error {
		if err := json.MarshalWrite(w, line); err != nil {
			return err
		}
		return w.WriteByte('\n')
	}
	heading := ExportHeading{Format: exportFormat, Network: l.rules.Network, WorkBits: l.rules.WorkBits}
	for _, chain := range chains {
		heading.Blocks += chain.Blocks()
	}
	if err := write(exportLine{Heading: &heading}); err != nil {
		return err
	}
	for _, chain := range chains {
		if err := write(exportLine{Chain: &exportedChain{chain.Node, chain.Heads, chain.Proof}}); err != nil {
			return err
		}
		err := l.EachBlock(ctx, chain, func(blocks [][]byte) (err error) {
			for i := 0; i < len(blocks) && err == nil; i++ {
				err = write(exportLine{Block: blocks[i]})
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return errors.Join(write(exportLine{End: true}), w.Flush())
}

// Audit is what an export was found to hold.
type Audit struct {
	Network  identity.NetworkID `json:"network_id"`
	WorkBits int                `json:"work_bits"`
	Chains   int                `json:"chains"`
	Blocks   int                `json:"blocks"`
	Entries  int                `json:"entries"`
	// Ignored counts the entries that failed their Check, which no reader is shown.
	Ignored int                `json:"ignored_entries"`
	Forked  []identity.NodeKey `json:"forked"`
}

// VerifyExport checks every signature and link in an export, and that each chain ends at the heads
// that it claims. progress is told how many blocks are done, of how many.
func VerifyExport(ctx context.Context, from io.Reader, progress func(done, total uint64)) (Audit, error) {
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, 2*MaxBlock)
	v := exportVerifier{progress: progress}
	for number := 1; !v.ended && lines.Scan(); number++ {
		var line exportLine
		if err := json.Unmarshal(lines.Bytes(), &line); err != nil {
			return Audit{}, errors.Join(lines.Err(), fmt.Errorf("line %d is not part of a ledger export: %w", number, err))
		}
		if err := errors.Join(v.take(line), ctx.Err()); err != nil {
			return Audit{}, err
		}
	}
	for v.ended && lines.Scan() {
		if len(lines.Bytes()) > 0 {
			return Audit{}, errors.New("more follows the end of the export, and was not verified")
		}
	}
	if err := lines.Err(); err != nil {
		return Audit{}, fmt.Errorf("read the export: %w", err)
	}
	if !v.ended {
		return Audit{}, errors.New("the export is cut short")
	}
	audit := Audit{v.Network, v.WorkBits, len(v.claimed), v.Blocks, v.Entries, v.Ignored, nil}
	for _, chain := range v.claimed {
		if v.Chains[chain.Node].Fork != 0 {
			audit.Forked = append(audit.Forked, chain.Node)
		}
	}
	return audit, nil
}

type exportVerifier struct {
	Replay
	progress func(done, total uint64)
	total    uint64
	claimed  []exportedChain
	// waiting are blocks that will be verified together, on every core.
	waiting [][]byte
	size    int
	ended   bool
}

func (v *exportVerifier) take(line exportLine) error {
	switch {
	case v.Chains == nil:
		if line.Heading == nil || line.Heading.Format != exportFormat {
			return errors.New("this is not a ledger export in the format " + exportFormat)
		}
		v.Rules, v.Chains, v.total = Rules{line.Heading.Network, line.Heading.WorkBits}, map[identity.NodeKey]Chain{}, line.Heading.Blocks
	case line.Chain != nil:
		v.claimed = append(v.claimed, *line.Chain)
		if line.Chain.Proof != nil {
			return v.AddProof(line.Chain.Proof)
		}
	case line.Block != nil:
		v.waiting, v.size = append(v.waiting, line.Block), v.size+len(line.Block)
		if v.size >= 4*readSize {
			return v.flush()
		}
	case line.End:
		v.ended = true
		if err := v.flush(); err != nil {
			return err
		}
		return v.compareHeads()
	}
	return nil
}

func (v *exportVerifier) flush() error {
	err := v.Add(v.waiting)
	v.waiting, v.size = nil, 0
	v.progress(uint64(v.Blocks), v.total)
	return err
}

func (v *exportVerifier) compareHeads() error {
	listed := map[identity.NodeKey]bool{}
	for _, claim := range v.claimed {
		listed[claim.Node] = true
		found := v.Chains[claim.Node]
		if !slices.Equal(found.Heads, claim.Heads) || (found.Proof != nil) != (claim.Proof != nil) {
			return fmt.Errorf("the blocks of %s do not end where its chain is said to", claim.Node)
		}
	}
	for node := range v.Chains {
		if !listed[node] {
			return fmt.Errorf("the export has blocks of %s and no line for that chain", node)
		}
	}
	if uint64(v.Blocks) != v.total {
		return fmt.Errorf("the export has %d blocks and its heading says %d", v.Blocks, v.total)
	}
	return nil
}
