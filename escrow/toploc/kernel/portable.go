package kernel

import (
	"math"
	"slices"
	"unsafe"
)

var portable = instructionSet{"portable Go", []int{1}, multiplyPortable, slices.Max[[]float32], expPortable, swiGLUPortable}

func multiplyPortable(t tile) {
	w := Rows{unsafe.Slice(t.w, (t.steps-1)*t.wStride+Width), t.wStride}
	var sums [Width]float32
	if t.paired {
		x := unsafe.Slice(t.x, 2*t.steps)
		for k := range t.steps {
			even, odd := x[2*k], x[2*k+1]
			for column, word := range (*[Width]float32)(w.Row(k, Width)) {
				low, high := unpair(word)
				sums[column] = sums[column] + even*low + odd*high
			}
		}
	} else {
		for k, x := range unsafe.Slice(t.x, t.steps) {
			for column, weight := range (*[Width]float32)(w.Row(k, Width)) {
				sums[column] += x * weight
			}
		}
	}
	out := unsafe.Slice(t.out, Width)
	for column, sum := range sums {
		if t.add {
			sum += out[column]
		}
		out[column] = sum
	}
}

func unpair(word float32) (low, high float32) {
	bits := math.Float32bits(word)
	return math.Float32frombits(bits << 16), math.Float32frombits(bits &^ 0xffff)
}

func expPortable(x []float32, shift float32) (sum float32) {
	for i, v := range x {
		x[i] = float32(math.Exp(float64(v - shift)))
		sum += x[i]
	}
	return sum
}

func swiGLUPortable(gate, up []float32) {
	for i, g := range gate {
		gate[i] = g / (1 + float32(math.Exp(float64(-g)))) * up[i]
	}
}
