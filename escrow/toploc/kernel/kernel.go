// Package kernel is the float32 arithmetic of a transformer, on the widest vectors that the CPU has.
//
// Every sum of products is taken in order of its index, so a row's result does not depend on the
// rows computed beside it: generating token by token and checking in one pass give the same bits.
package kernel

// Width is the number of columns in a Panel. The element-wise functions take multiples of it.
const Width = 32

// Padded rounds n up to a multiple of Width.
func Padded(n int) int { return (n + Width - 1) / Width * Width }

// Rows is a row-major matrix whose rows start Stride values apart.
type Rows struct {
	Data   []float32
	Stride int
}

// From is the part of r that starts at the given row and column.
func (r Rows) From(row, column int) Rows { return Rows{r.Data[row*r.Stride+column:], r.Stride} }

// Row is the first n values of a row.
func (r Rows) Row(row, n int) []float32 { return r.Data[row*r.Stride:][:n] }

// Panel is the right side of a product: Depth rows of Width columns.
type Panel struct {
	Rows
	Depth int
	// paired means that each word holds two bfloat16 values, of rows 2k (low half) and 2k+1.
	paired bool
}

// tile is the product of a few rows with a panel. The assembly reads its fields by name.
type tile struct {
	out, x, w                   *float32
	outStride, xStride, wStride int
	rows, steps                 int
	paired, add                 bool
}

// instructionSet is one implementation of the kernels.
type instructionSet struct {
	name string
	// heights are the row counts that multiply takes, from the largest down to 1.
	heights  []int
	multiply func(t tile)
	max      func(x []float32) float32
	exp      func(x []float32, shift float32) float32
	swiGLU   func(gate, up []float32)
}

var active = available()[0]

// Name says which instructions are in use.
func Name() string { return active.name }

// Multiply sets the first Width columns of out to x times w, or with add, adds that to them.
func Multiply(out, x Rows, rows int, w Panel, add bool) {
	t := tile{w: &w.Data[0], outStride: out.Stride, xStride: x.Stride, wStride: w.Stride, steps: w.Depth, paired: w.paired, add: add}
	if w.paired {
		t.steps /= 2
	}
	// The assembly checks no bounds.
	_, _, _ = out.Data[(rows-1)*out.Stride+Width-1], x.Data[(rows-1)*x.Stride+w.Depth-1], w.Data[(t.steps-1)*w.Stride+Width-1]
	row := 0
	for _, t.rows = range active.heights {
		for ; row+t.rows <= rows; row += t.rows {
			t.out, t.x = &out.Data[row*out.Stride], &x.Data[row*x.Stride]
			active.multiply(t)
		}
	}
}

// Max is the largest value.
func Max(x []float32) float32 { return active.max(whole(x)) }

// Exp replaces each value v by exp(v - shift), and returns their sum. No v may exceed shift.
func Exp(x []float32, shift float32) float32 { return active.exp(whole(x), shift) }

// SwiGLU replaces each gate g by silu(g) times its value in up.
func SwiGLU(gate, up []float32) { active.swiGLU(whole(gate), up[:len(gate)]) }

func whole(x []float32) []float32 {
	if len(x) == 0 || len(x)%Width != 0 {
		panic("kernel: length is not a multiple of Width")
	}
	return x
}
