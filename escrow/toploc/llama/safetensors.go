package llama

import (
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"slices"
)

const (
	singleFile = "model.safetensors"
	indexFile  = "model.safetensors.index.json"
	// maxHeader is the format's own limit.
	maxHeader = 100_000_000
)

var elementSizes = map[string]int{"BF16": 2, "F16": 2, "F32": 4}

// tensor is one entry of a safetensors file.
type tensor struct {
	Type    string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`

	data *io.SectionReader
}

// checkpoint is the open weight files of a model.
type checkpoint struct {
	tensors map[string]tensor
	files   []fs.File
}

func weightFiles(files fs.FS) ([]string, error) {
	text, err := fs.ReadFile(files, indexFile)
	if _, single := fs.Stat(files, singleFile); single == nil || errors.Is(err, fs.ErrNotExist) {
		return []string{singleFile}, nil
	} else if err != nil {
		return nil, err
	}
	var index struct {
		Files map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(text, &index); err != nil {
		return nil, fmt.Errorf("%s: %w", indexFile, err)
	}
	return slices.Compact(slices.Sorted(maps.Values(index.Files))), nil
}

func openCheckpoint(files fs.FS) (*checkpoint, error) {
	names, err := weightFiles(files)
	if err != nil {
		return nil, err
	}
	c := &checkpoint{tensors: map[string]tensor{}}
	for _, name := range names {
		if err := c.add(files, name); err != nil {
			c.close()
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return c, nil
}

func (c *checkpoint) close() {
	for _, file := range c.files {
		_ = file.Close()
	}
}

func (c *checkpoint) add(files fs.FS, name string) error {
	file, err := files.Open(name)
	if err != nil {
		return err
	}
	c.files = append(c.files, file)
	info, err := file.Stat()
	if err != nil {
		return err
	}
	contents, ok := file.(io.ReaderAt)
	var length uint64
	if !ok || binary.Read(file, binary.LittleEndian, &length) != nil || length > maxHeader {
		return errors.New("not a safetensors file")
	}
	var header map[string]tensor
	if err := json.UnmarshalRead(io.LimitReader(file, int64(length)), &header); err != nil {
		return fmt.Errorf("not a safetensors file: %w", err)
	}
	delete(header, "__metadata__")
	start := 8 + int64(length)
	for name, t := range header {
		if t.Offsets[0] < 0 || t.Offsets[0] > t.Offsets[1] || t.Offsets[1] > info.Size()-start {
			return errors.New("the file is cut short")
		}
		t.data = io.NewSectionReader(contents, start+t.Offsets[0], t.Offsets[1]-t.Offsets[0])
		c.tensors[name] = t
	}
	return nil
}

// take removes a tensor from the checkpoint and checks its type and shape.
func (c *checkpoint) take(name string, shape ...int) (tensor, error) {
	t, ok := c.tensors[name]
	delete(c.tensors, name)
	size := int64(elementSizes[t.Type])
	for _, n := range shape {
		size *= int64(n)
	}
	switch {
	case !ok:
		return t, fmt.Errorf("tensor %s is missing", name)
	case size == 0:
		return t, fmt.Errorf("tensor %s: type %s is not supported", name, t.Type)
	case !slices.Equal(t.Shape, shape) || t.data.Size() != size:
		return t, fmt.Errorf("tensor %s has shape %v in %d bytes, but config.json calls for %v", name, t.Shape, t.data.Size(), shape)
	}
	return t, nil
}

// float32At widens element i of raw data. That is exact for every supported type.
func (t tensor) float32At(raw []byte, i int) float32 {
	if t.Type == "F32" {
		return math.Float32frombits(binary.LittleEndian.Uint32(raw[4*i:]))
	}
	bits := uint32(binary.LittleEndian.Uint16(raw[2*i:]))
	if t.Type == "BF16" {
		return math.Float32frombits(bits << 16)
	}
	moved := bits&0x8000<<16 | bits&0x7fff<<13
	if bits&0x7c00 == 0x7c00 {
		return math.Float32frombits(moved | 0x7f800000)
	}
	// The factor corrects the exponent's bias, for subnormal numbers too.
	return math.Float32frombits(moved) * 0x1p112
}
