package llama

import (
	"errors"
	"fmt"
	"math"
)

// ropeConfig describes the rotary position embedding.
type ropeConfig struct {
	Type     string  `json:"rope_type"`
	OldType  string  `json:"type"`
	Theta    float64 `json:"rope_theta"`
	Fraction float64 `json:"partial_rotary_factor"`
	// The rest belongs to the type llama3.
	Factor    float32 `json:"factor"`
	Low       float32 `json:"low_freq_factor"`
	High      float32 `json:"high_freq_factor"`
	Positions float32 `json:"original_max_position_embeddings"`
}

func (r ropeConfig) check() error {
	switch {
	case r.Type != "default" && r.Type != "llama3":
		return fmt.Errorf("rope_type = %s is not supported", r.Type)
	case r.Fraction != 0 && r.Fraction != 1:
		return fmt.Errorf("partial_rotary_factor = %v is not supported", r.Fraction)
	case r.Type == "llama3" && min(r.Factor, r.Low, r.High-r.Low, r.Positions) <= 0:
		return errors.New("the settings of rope_type llama3 are incomplete")
	}
	return nil
}

// frequencies rounds to float32 wherever transformers does, since a position multiplies the error.
func (r ropeConfig) frequencies(headSize int) []float32 {
	frequencies := make([]float32, headSize/2)
	for i := range frequencies {
		f := 1 / float32(math.Pow(r.Theta, float64(float32(2*i)/float32(headSize))))
		if r.Type == "llama3" {
			smooth := min(max((r.Positions/(2*math.Pi/f)-r.Low)/(r.High-r.Low), 0), 1)
			f = (1-smooth)*f/r.Factor + float32(smooth*f)
		}
		frequencies[i] = f
	}
	return frequencies
}

// setRotation fills turn with the cosines, then the sines, of a position's angles.
func setRotation(turn, frequencies []float32, position int) {
	for i, f := range frequencies {
		sin, cos := math.Sincos(float64(float32(position) * f))
		turn[i], turn[i+len(frequencies)] = float32(cos), float32(sin)
	}
}

// rotate turns each pair of a head's channels, i and i + half, and scales them.
func rotate(head, turn []float32, scale float32) {
	half := len(head) / 2
	first, second, cos, sin := head[:half], head[half:][:half], turn[:half], turn[half:][:half]
	for i, a := range first {
		b := second[i]
		first[i], second[i] = (a*cos[i]-b*sin[i])*scale, (b*cos[i]+a*sin[i])*scale
	}
}
