package kernel

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// available lists the instruction sets of this CPU, fastest first.
func available() (sets []instructionSet) {
	if cpu.X86.HasAVX2 && cpu.X86.HasFMA {
		if cpu.X86.HasAVX512F {
			sets = append(sets, instructionSet{"AVX-512", []int{12, 6, 3, 1}, func(t tile) { tileAVX512(&t) }, maxAVX2, expAVX2, swiGLUAVX2})
		}
		sets = append(sets, instructionSet{"AVX2", []int{6, 3, 1}, multiplyAVX2, maxAVX2, expAVX2, swiGLUAVX2})
	}
	return append(sets, portable)
}

// multiplyAVX2 takes several rows half a panel at a time, as it has only 16 registers.
func multiplyAVX2(t tile) {
	tileAVX2(&t)
	if t.rows > 1 {
		t.out, t.w = &unsafe.Slice(t.out, Width)[Width/2], &unsafe.Slice(t.w, Width)[Width/2]
		tileAVX2(&t)
	}
}

//go:noescape
func tileAVX512(t *tile)

//go:noescape
func tileAVX2(t *tile)

func maxAVX2(x []float32) float32
func expAVX2(x []float32, shift float32) float32
func swiGLUAVX2(gate, up []float32)
