package kernel

// available lists the instruction sets of this CPU, fastest first. Every arm64 has NEON.
func available() []instructionSet {
	return []instructionSet{{"NEON", []int{3, 1}, func(t tile) { tileNEON(&t) }, maxNEON, expNEON, swiGLUNEON}, portable}
}

//go:noescape
func tileNEON(t *tile)

func maxNEON(x []float32) float32
func expNEON(x []float32, shift float32) float32
func swiGLUNEON(gate, up []float32)
