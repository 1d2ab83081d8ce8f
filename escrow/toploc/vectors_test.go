package toploc

import (
	"compress/gzip"
	"encoding/binary"
	"encoding/json/v2"
	"math"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// vectors were recorded from toploc 0.1.6 and torch.
type vectors struct {
	Cases     []vectorCase `json:"cases"`
	Malformed []struct {
		Name   string   `json:"name"`
		Proofs []string `json:"proofs"`
	} `json:"malformed"`
	Rounding [][2]string `json:"float32_to_bf16"`
}

type vectorCase struct {
	Name        string      `json:"name"`
	Width       int         `json:"hidden"`
	PromptRows  int         `json:"prefill_rows"`
	DecodeRows  int         `json:"decode_rows"`
	Batch       int         `json:"decode_batching_size"`
	K           int         `json:"topk"`
	Activations activations `json:"activations"`
	Selected    []struct {
		Indices []int `json:"indices"`
	} `json:"selected"`
	Proofs     []string `json:"proofs"`
	Compatible struct {
		Proof string `json:"proof"`
	} `json:"compatible_proof"`
	Checks []struct {
		Name        string       `json:"name"`
		Activations *activations `json:"activations"`
		Transform   string       `json:"transform"`
		List        [][3]float64 `json:"list_path"`
		Tensor      [][3]float64 `json:"tensor_path"`
	} `json:"checks"`
}

type activations struct {
	Dense   []byte     `json:"bf16_le_base64"`
	Indices []int      `json:"sparse_index"`
	Bits    []bfloat16 `json:"sparse_bits"`
}

func (c vectorCase) chunks(a activations, flip bfloat16) [][]bfloat16 {
	values := make([]bfloat16, (c.PromptRows+c.DecodeRows)*c.Width)
	for i := range len(a.Dense) / 2 {
		values[i] = bfloat16(binary.LittleEndian.Uint16(a.Dense[2*i:])) ^ flip
	}
	for i, index := range a.Indices {
		values[index] = a.Bits[i] ^ flip
	}
	return split(values, c.Width, c.PromptRows, c.Batch)
}

func readVectors(t *testing.T) (v vectors) {
	file, err := os.Open("testdata/vectors.json.gz")
	require.NoError(t, err)
	defer file.Close()
	text, err := gzip.NewReader(file)
	require.NoError(t, err)
	require.NoError(t, json.UnmarshalRead(text, &v))
	return v
}

func TestVectors(t *testing.T) {
	v := readVectors(t)
	require.Len(t, v.Cases, 10)
	for _, c := range v.Cases {
		t.Run(c.Name, func(t *testing.T) {
			if c.Name == "too_few_values" {
				// toploc makes null proofs for a model this narrow, which Open refuses.
				_, err := parseProof(c.Proofs[0], c.K)
				require.ErrorContains(t, err, "modulus 0")
				return
			}
			chunks := c.chunks(c.Activations, 0)
			require.Len(t, chunks, len(c.Proofs))
			for i, chunk := range chunks {
				require.ElementsMatch(t, c.Selected[i].Indices, largest(chunk, c.K))
				require.Equal(t, c.Proofs[i], newProof(chunk, c.K, 0).String())
				require.Equal(t, field, newProof(chunk, c.K, spareCollisions).modulus)
			}
			if c.Compatible.Proof != "" {
				require.Equal(t, c.Compatible.Proof, newProof(chunks[0], c.K, spareCollisions).String())
			}
			for _, check := range c.Checks {
				seen, flip := c.Activations, bfloat16(0)
				if check.Activations != nil {
					seen = *check.Activations
				}
				if check.Transform == "flip_sign_bit" {
					flip = 0x8000
				}
				for i, chunk := range c.chunks(seen, flip) {
					p, err := parseProof(c.Proofs[i], c.K)
					require.NoError(t, err)
					// Of toploc's two paths, one has the right indices and the other the right median.
					got, want := p.compare(chunk, largest(chunk, c.K)), check.Tensor[i]
					if p.modulus == field {
						want[2] = check.List[i][2]
					}
					require.InDeltaSlice(t, want[:], []float64{float64(got.Mismatches), got.Mean, got.Median}, 1e-6, check.Name)
				}
			}
		})
	}
}

func TestMalformedVectorsAreRejected(t *testing.T) {
	v := readVectors(t)
	c := v.Cases[1]
	passes := func(texts []string) bool {
		proofs, err := parseProofs(texts, c.DecodeRows)
		if err != nil {
			return false
		}
		var distances []Distance
		for i, chunk := range c.chunks(c.Activations, 0) {
			distances = append(distances, proofs[i].distance(chunk))
		}
		return judge(distances, []float32{0}, Strict).Decision == Match
	}
	require.True(t, passes(c.Proofs))
	require.Len(t, v.Malformed, 8)
	for _, malformed := range v.Malformed {
		require.False(t, passes(malformed.Proofs), malformed.Name)
	}
}

func TestRoundingVectors(t *testing.T) {
	for _, pair := range readVectors(t).Rounding {
		from, _ := strconv.ParseUint(pair[0], 16, 32)
		to, _ := strconv.ParseUint(pair[1], 16, 16)
		require.EqualValues(t, to, toBfloat16(math.Float32frombits(uint32(from))), pair[0])
	}
}

func TestLargestAgreesWithSorting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		chunk := rapid.SliceOfN(rapid.Map(rapid.Uint16Max(40), func(v uint16) bfloat16 { return bfloat16(v) }), 1, 400).Draw(t, "chunk")
		k := rapid.IntRange(1, len(chunk)).Draw(t, "k")
		var got []bfloat16
		for _, index := range slices.Compact(slices.Sorted(slices.Values(largest(chunk, k)))) {
			got = append(got, chunk[index])
		}
		require.ElementsMatch(t, slices.Sorted(slices.Values(chunk))[len(chunk)-k:], got)
	})
}

func TestAnyWayOfBreakingTiesPasses(t *testing.T) {
	chunk := slices.Repeat([]bfloat16{0x4000}, 600)
	var xs, ys []uint32
	for index := range uint32(TopK) {
		chunk[index] += bfloat16(index % 2 * index)
		// Odd places hold larger values; the tied ones come from the chunk's far end.
		x := index + (1-index%2)*400
		xs, ys = append(xs, x), append(ys, uint32(chunk[x]))
	}
	p := proof{field, interpolate(xs, ys)}
	require.Greater(t, p.compare(chunk, largest(chunk, TopK)).Mismatches, Strict.Mismatches)
	require.Zero(t, p.distance(chunk))
}

func TestManyCollisionsLowerTheModulus(t *testing.T) {
	chunk := make([]bfloat16, 2*field)
	for i := range TopK / 2 {
		chunk[100*i], chunk[100*i+field] = bfloat16(0x4000+i), bfloat16(0x4400+i)
	}
	p := newProof(chunk, TopK, spareCollisions)
	require.Equal(t, field-1, p.modulus)
	require.Zero(t, p.distance(chunk))
}
