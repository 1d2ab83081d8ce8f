package kernel

import (
	"encoding/binary"
	"math"
)

// Matrix holds the weights of a linear layer as panels, each in the order that Multiply reads it.
type Matrix struct {
	data   []float32
	inputs int
	// words is the number of 32-bit words that hold one output's weights.
	words int
}

// NewMatrix makes a matrix of zeros. With bfloat16, which needs an even number of inputs, weights
// take half the room and are widened as they are used.
func NewMatrix(outputs, inputs int, bfloat16 bool) *Matrix {
	m := &Matrix{inputs: inputs, words: inputs}
	if bfloat16 {
		m.words /= 2
	}
	m.data = make([]float32, Padded(outputs)*m.words)
	preferHugePages(m.data)
	return m
}

// Panels is the number of panels; panel i gives outputs i*Width and up.
func (m *Matrix) Panels() int { return len(m.data) / m.words / Width }

// Panel is panel i.
func (m *Matrix) Panel(i int) Panel {
	return Panel{Rows{m.data[i*m.words*Width:][:m.words*Width], Width}, m.inputs, m.words != m.inputs}
}

// SetPanel fills panel i from the little-endian weights of Width outputs, one output after another.
func (m *Matrix) SetPanel(i int, weights []byte) {
	panel, size := m.Panel(i), 4*m.words
	word := func(output []byte, at int) float32 {
		return math.Float32frombits(binary.LittleEndian.Uint32(output[at : at+4]))
	}
	for column := 0; column < Width; column += 4 {
		a, b, c, d := weights[column*size:][:size], weights[(column+1)*size:][:size], weights[(column+2)*size:][:size], weights[(column+3)*size:][:size]
		for at := 0; at+4 <= size; at += 4 {
			*(*[4]float32)(panel.Data[at*(Width/4)+column:]) = [4]float32{word(a, at), word(b, at), word(c, at), word(d, at)}
		}
	}
}

// CopyWeights writes the weights of one output to dst.
func (m *Matrix) CopyWeights(dst []float32, output int) {
	panel := m.Panel(output / Width)
	for k := range m.words {
		if word := panel.Data[k*Width+output%Width]; panel.paired {
			dst[2*k], dst[2*k+1] = unpair(word)
		} else {
			dst[k] = word
		}
	}
}

// WeightSize is the number of bytes in a weight.
func (m *Matrix) WeightSize() int { return 4 * m.words / m.inputs }
