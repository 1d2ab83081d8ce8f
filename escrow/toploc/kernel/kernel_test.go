package kernel

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func onEverySet(t *testing.T, test func(t *testing.T, random func(n int) []float32)) {
	defer func(chosen instructionSet) { active = chosen }(active)
	for _, active = range available() {
		rng := rand.New(rand.NewPCG(1, 2))
		t.Run(Name(), func(t *testing.T) {
			test(t, func(n int) []float32 {
				values := make([]float32, n)
				for i := range values {
					values[i] = float32(rng.NormFloat64())
				}
				return values
			})
		})
	}
}

// pack makes a one-panel matrix. For bfloat16 it cuts the weights down in place.
func pack(weights []float32, bfloat16 bool) *Matrix {
	var raw []byte
	for i, weight := range weights {
		if bits := math.Float32bits(weight); bfloat16 {
			raw = binary.LittleEndian.AppendUint16(raw, uint16(bits>>16))
			_, weights[i] = unpair(weight)
		} else {
			raw = binary.LittleEndian.AppendUint32(raw, bits)
		}
	}
	m := NewMatrix(Width, len(weights)/Width, bfloat16)
	m.SetPanel(0, raw)
	return m
}

func TestMultiply(t *testing.T) {
	onEverySet(t, func(t *testing.T, random func(int) []float32) {
		for rows := 1; rows <= 25; rows++ {
			for variant := range 4 {
				bfloat16, add := variant&1 != 0, variant&2 != 0
				depth := []int{2, 6, 64, 130}[(rows+variant)%4] - 1 + variant&1
				weights := random(Width * depth)
				panel := pack(weights, bfloat16).Panel(0)
				x := Rows{random(rows * (depth + 3)), depth + 3}
				before := random((rows + 1) * (Width + 5))
				out, singly := Rows{slices.Clone(before), Width + 5}, Rows{slices.Clone(before), Width + 5}

				Multiply(out, x, rows, panel, add)
				for row := range rows {
					Multiply(singly.From(row, 0), x.From(row, 0), 1, panel, add)
				}
				require.Equal(t, out, singly, "a row's result depends on its neighbours")

				for i, got := range out.Data {
					row, column, want := i/out.Stride, i%out.Stride, float64(before[i])
					if row < rows && column < Width {
						if !add {
							want = 0
						}
						for k, v := range x.Row(row, depth) {
							want += float64(v) * float64(weights[column*depth+k])
						}
					}
					if !(math.Abs(want-float64(got)) < 5e-5) {
						t.Fatalf("%d rows, variant %d: [%d, %d] is %v, not %v", rows, variant, row, column, got, want)
					}
				}
			}
		}
	})
}

func TestMultiplyByStridedPanel(t *testing.T) {
	onEverySet(t, func(t *testing.T, random func(int) []float32) {
		const rows, depth = 22, 9
		wide, x := Rows{random(depth * 3 * Width), 3 * Width}.From(0, Width), Rows{random(rows * depth), depth}
		compact := Rows{Stride: Width}
		for k := range depth {
			compact.Data = append(compact.Data, wide.Row(k, Width)...)
		}
		got, want := Rows{make([]float32, rows*Width), Width}, Rows{make([]float32, rows*Width), Width}
		Multiply(got, x, rows, Panel{Rows: wide, Depth: depth}, false)
		Multiply(want, x, rows, Panel{Rows: compact, Depth: depth}, false)
		require.Equal(t, want, got)
		require.Panics(t, func() { Multiply(got, x, rows+1, Panel{Rows: wide, Depth: depth}, false) })
	})
}

func TestCopyWeights(t *testing.T) {
	for _, bfloat16 := range []bool{false, true} {
		weights := make([]float32, Width*6)
		for i := range weights {
			weights[i] = float32(i) - 40.3
		}
		m, got := pack(weights, bfloat16), make([]float32, 6)
		m.CopyWeights(got, 7)
		require.Equal(t, weights[42:48], got)
	}
}

func TestMax(t *testing.T) {
	onEverySet(t, func(t *testing.T, random func(int) []float32) {
		for place := range 3 * Width {
			x := random(3 * Width)
			for i := range x {
				x[i] -= 20
			}
			x[place] = -1
			require.EqualValues(t, -1, Max(x))
		}
	})
}

func TestExp(t *testing.T) {
	onEverySet(t, func(t *testing.T, _ func(int) []float32) {
		x := make([]float32, 20*Width)
		for i := range x {
			x[i] = 3 - float32(i)*0.131
		}
		x[5] = float32(math.Inf(-1))
		got, total := slices.Clone(x), 0.0
		sum := Exp(got, 3)
		for i, v := range x {
			want := math.Exp(float64(v - 3))
			require.InDelta(t, want, got[i], want*2e-7, "exp(%v)", v-3)
			total += want
		}
		require.InEpsilon(t, total, sum, 1e-6)
	})
}

func TestSwiGLU(t *testing.T) {
	onEverySet(t, func(t *testing.T, random func(int) []float32) {
		gate, up := random(20*Width), random(20*Width)
		for i := range gate {
			gate[i] *= float32(i) / 4
		}
		gate[1] = float32(math.NaN())
		got := slices.Clone(gate)
		SwiGLU(got, up)
		require.True(t, math.IsNaN(float64(got[1])))
		for i := 2; i < len(gate); i++ {
			g := float64(gate[i])
			want := g / (1 + math.Exp(-g)) * float64(up[i])
			require.InDelta(t, want, got[i], math.Abs(want)*4e-7+1e-30, "silu(%v)", g)
		}
	})
}

func BenchmarkMultiply(b *testing.B) {
	defer func(chosen instructionSet) { active = chosen }(active)
	const depth = 576
	panel := NewMatrix(Width, depth, true).Panel(0)
	for _, active = range available() {
		for _, rows := range []int{1, 39, 96} {
			b.Run(fmt.Sprintf("%s/%d", Name(), rows), func(b *testing.B) {
				x, out := Rows{make([]float32, rows*depth), depth}, Rows{make([]float32, rows*Width), Width}
				for b.Loop() {
					Multiply(out, x, rows, panel, false)
				}
				b.ReportMetric(float64(2*rows*depth*Width*b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
			})
		}
	}
}
