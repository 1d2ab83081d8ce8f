package doctor

// A peer's newest blocks may still be on their way.
const blocksInFlight = 10

// synced compares what this node holds of some peers' chains with what they say they have written.
func (d Doctor) synced(heard []Testimony, f *findings) {
	var lacking uint64
	for _, t := range heard {
		lacking += t.Blocks - min(t.Blocks, d.Blocks(t.node))
	}
	if lacking > blocksInFlight {
		f.add(Warn, "A new node catches up by itself. If this lasts, their chains may be beyond its trust and over ledger.untrusted_mb.",
			"The ledger lacks %d blocks of the %d peers asked.", lacking, len(heard))
	} else {
		f.ok("The ledger is in step with the %d peers asked.", len(heard))
	}
}
