package reputation

// warmAtOnce is how many authors' data is fetched together.
const warmAtOnce = 64

// warm reads what the authors' turns will need, and changes nothing. On a large Book nearly all the time
// goes to cache misses, which the processor overlaps only in short loops such as these. The sum is
// returned so that the compiler keeps the reads.
//
//go:noinline
func (v *View) warm(authors []agent, withEvidence bool) (sum uint32) {
	rows := v.book.rows
	for _, a := range authors {
		sum += uint32(len(rows[a])) + uint32(v.nodes[a].parent)
	}
	for _, a := range authors {
		for i := range rows[a] {
			sum += uint32(rows[a][i].target)
		}
	}
	for _, a := range authors {
		for i := range rows[a] {
			if target := rows[a][i].target; withEvidence {
				sum += v.evidence[target].first + v.evidence[target].safetyFlags
			} else {
				sum += uint32(v.nodes[target].voice)
			}
		}
	}
	return sum
}
