package manifest

import (
	"bytes"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

const (
	maxValues = 1 << 20
	// maxNumberSize leaves room for every float64, and keeps exact arithmetic cheap.
	maxNumberSize = 400
)

var (
	errLongNumber    = fmt.Errorf("a number's digits and exponent add up to more than %d", maxNumberSize)
	errTooManyValues = fmt.Errorf("there are more than %d values", maxValues)
)

// numberSize is about the count of digits in a JSON number, once it is written without an exponent.
func numberSize(number string) int {
	e := strings.IndexAny(number, "eE")
	if e < 0 {
		return len(number)
	}
	exponent, _ := strconv.ParseInt(number[e+1:], 10, 16) // Out of range gives the nearest bound.
	return len(number) + int(max(exponent, -exponent))
}

// exact reads a JSON number of at most maxNumberSize.
func exact(number string) *big.Rat {
	value, _ := new(big.Rat).SetString(number)
	return value
}

// decode reads one JSON value into the types that the validator takes, with numbers kept as text.
func decode(text []byte) (any, *problem) { return decodeTo(maxDepth, text) }

// decodeTo checks all of the text, but leaves nil in place of what lies more than reach levels down.
func decodeTo(reach int, text []byte) (any, *problem) {
	d := valueDecoder{Decoder: jsontext.NewDecoder(bytes.NewBuffer(text)), reach: reach}
	value, err := d.next()
	if err != nil {
		return nil, decodingProblem(d.Decoder, err)
	}
	return value, textAfter(d.Decoder, text)
}

// decodedSize is at least the memory that decode takes. It takes marks inside strings for structure.
func decodedSize(text []byte) int {
	const perObject, perValue = 400, 100
	objects := bytes.Count(text, []byte("{"))
	values := bytes.Count(text, []byte(",")) + bytes.Count(text, []byte("["))
	return len(text) + perObject*min(objects, maxValues) + perValue*min(values, maxValues)
}

// maxSkimmedDepth leaves room below the JSON library's own limit for the envelopes that a value travels in.
const maxSkimmedDepth = 1000

// skim checks that text is one JSON value, without building it.
func skim(text []byte) *problem {
	d := jsontext.NewDecoder(bytes.NewBuffer(text))
	for {
		_, err := d.ReadToken()
		switch {
		case err != nil:
			return decodingProblem(d, err)
		case d.StackDepth() > maxSkimmedDepth:
			return &problem{"", fmt.Sprintf("nesting is over the limit of %d levels", maxSkimmedDepth)}
		case d.StackDepth() == 0:
			return textAfter(d, text)
		}
	}
}

// textAfter is for a decoder that has read one whole value of text.
func textAfter(d *jsontext.Decoder, text []byte) *problem {
	if len(bytes.TrimLeft(text[d.InputOffset():], jsonSpace)) > 0 {
		return &problem{"", "not valid JSON: text follows the value"}
	}
	return nil
}

func decodingProblem(d *jsontext.Decoder, err error) *problem {
	if err == nil {
		return nil
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return &problem{syntax.JSONPointer, fmt.Sprintf("not valid JSON at byte %d: %s", syntax.ByteOffset, clip(syntax.Err.Error()))}
	}
	if errors.Is(err, io.EOF) {
		return &problem{"", "not valid JSON: it is empty"}
	}
	return &problem{d.StackPointer(), err.Error()}
}

type valueDecoder struct {
	*jsontext.Decoder
	reach, values int
}

func (d *valueDecoder) next() (any, error) {
	if d.StackDepth() > d.reach {
		return nil, d.skip()
	}
	token, err := d.read()
	if err != nil {
		return nil, err
	}
	switch token.Kind() {
	case '{':
		return d.object()
	case '[':
		return d.array()
	case '"':
		return token.String(), nil
	case '0':
		return numberOf(token)
	case 't', 'f':
		return token.Bool(), nil
	}
	return nil, nil
}

// read holds the first token of a value to the limits.
func (d *valueDecoder) read() (jsontext.Token, error) {
	token, err := d.ReadToken()
	d.values++
	switch {
	case err != nil:
		return token, err
	case d.StackDepth() > maxDepth:
		return token, errTooDeep
	case d.values > maxValues:
		return token, errTooManyValues
	}
	return token, nil
}

func numberOf(token jsontext.Token) (jsonv1.Number, error) {
	number := token.String()
	if numberSize(number) > maxNumberSize {
		return "", errLongNumber
	}
	return jsonv1.Number(number), nil
}

// skip is next for a value that is not to be built.
func (d *valueDecoder) skip() error {
	token, err := d.read()
	kind := token.Kind()
	if err == nil && kind == '0' {
		_, err = numberOf(token)
	}
	if err != nil || kind != '{' && kind != '[' {
		return err
	}
	for d.PeekKind() != '}' && d.PeekKind() != ']' {
		if kind == '{' {
			if _, err := d.ReadToken(); err != nil {
				return err
			}
		}
		if err := d.skip(); err != nil {
			return err
		}
	}
	_, err = d.ReadToken()
	return err
}

func (d *valueDecoder) object() (any, error) {
	object := map[string]any{}
	for d.PeekKind() != '}' {
		token, err := d.ReadToken()
		if err != nil {
			return nil, err
		}
		name := token.String()
		if object[name], err = d.next(); err != nil {
			return nil, err
		}
	}
	_, err := d.ReadToken()
	return object, err
}

func (d *valueDecoder) array() (any, error) {
	array := []any{}
	for d.PeekKind() != ']' {
		item, err := d.next()
		if err != nil {
			return nil, err
		}
		array = append(array, item)
	}
	_, err := d.ReadToken()
	return array, err
}

// appendKey writes a form that two values share exactly when JSON Schema calls them equal.
func appendKey(key []byte, value any) []byte {
	switch value := value.(type) {
	case string:
		key = strconv.AppendInt(append(key, '"'), int64(len(value)), 10)
		return append(append(key, ':'), value...)
	case jsonv1.Number:
		if value == "-0" || strings.ContainsAny(string(value), ".eE") {
			return append(append(key, exact(string(value)).RatString()...), ',')
		}
		return append(append(key, value...), ',')
	case []any:
		key = append(key, '[')
		for _, item := range value {
			key = appendKey(key, item)
		}
		return append(key, ']')
	case map[string]any:
		key = append(key, '{')
		for _, name := range slices.Sorted(maps.Keys(value)) {
			key = appendKey(appendKey(key, name), value[name])
		}
		return append(key, '}')
	}
	return fmt.Append(key, value)
}

// decimal writes a number that exact has read.
func decimal(number *big.Rat) string {
	places, _ := number.FloatPrec()
	return number.FloatString(places)
}
