package catalog

// Rivals returns the first offer and those after it whose rank is within a fifth of its own, which may
// share calls with it. A score alone would let in a seller with one lucky call. An offer on trial has none.
func Rivals(offers []Offer) []Offer {
	count := min(len(offers), 1)
	for ; count < len(offers); count++ {
		rank, best := int(offers[count].rank), int(offers[0].rank)
		if rank > best || 5*rank < 4*best {
			break
		}
	}
	return offers[:count]
}
