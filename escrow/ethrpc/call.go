package ethrpc

import (
	"encoding"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
)

// Call is one question. Once it has been sent, either its result is filled in or Err is set.
type Call struct {
	Err error

	result any
	question
}

// question is what goes to the server.
type question struct {
	method string
	args   []any
	// key is equal for questions that can share one answer. It is empty for the rest.
	key string
	// contract is set for an eth_call that may go through Multicall3.
	contract *contractCall
	// refusalStands keeps a refused question from going to the next server.
	refusalStands bool
}

// query is one sending of a question. Callers never see it, so it can outlive one who gave up.
type query struct {
	question
	// reply is JSON. For a contract's call, output is what it returned.
	reply  jsontext.Value
	output []byte
	err    error
}

// NewCall asks any method. result takes the JSON of the answer, and is left as it is by a null.
func NewCall(result any, method string, args ...any) *Call {
	return &Call{result: result, method: method, args: args}
}

// View calls a contract's function that changes nothing. The views of one block go together through
// Multicall3, so the function must not care who calls it. result is a *[]byte or an encoding.BinaryUnmarshaler.
func View(result any, at At, to common.Address, data []byte) *Call {
	return contractCall{at: at, to: to, data: data}.call(result)
}

// Rehearsal runs a transaction together with others, each seeing what those before it did. It is a cheap
// way to learn that many would pass. One that fails is run again by itself, as a Simulation.
func Rehearsal(from, to common.Address, data []byte, gas uint64) *Call {
	return contractCall{from: from, to: to, data: data, gas: gas}.call(new([]byte))
}

// Simulation runs a transaction by itself at the newest block, just as it would be sent.
func Simulation(from, to common.Address, data []byte, gas uint64) *Call {
	alone := contractCall{from: from, to: to, data: data, gas: gas}
	return NewCall(new(hexutil.Bytes), "eth_call", alone.args()...)
}

// Code reads an account's code at the newest block.
func Code(result *hexutil.Bytes, account common.Address) *Call {
	call := NewCall(result, "eth_getCode", account, Latest)
	call.key = account.Hex()
	return call
}

// FirstError returns the first error among the calls.
func FirstError(calls ...*Call) error {
	for _, call := range calls {
		if call.Err != nil {
			return call.Err
		}
	}
	return nil
}

// FirstFailure is FirstError for calls that a contract is free to refuse.
func FirstFailure(calls ...*Call) error {
	return FirstError(slices.DeleteFunc(slices.Clone(calls), func(call *Call) bool { return Reverted(call.Err) })...)
}

func queriesOf(calls []*Call) []*query {
	queries := make([]*query, len(calls))
	for i, call := range calls {
		queries[i] = &query{question: call.question}
	}
	return queries
}

// answered is false if the server could not be reached, or would not look at the query.
func (q *query) answered() bool { return kindOf(q.err) != down && kindOf(q.err) != limited }

func failAll(queries []*query, err error) {
	for _, q := range queries {
		q.err = err
	}
}

func decodeAll(calls []*Call, queries []*query) {
	for i, call := range calls {
		call.Err = queries[i].decode(call.result)
	}
}

func (q *query) decode(result any) error {
	if q.err != nil {
		return q.err
	}
	if q.contract != nil {
		if decoder, ok := result.(encoding.BinaryUnmarshaler); ok {
			return decoder.UnmarshalBinary(q.output)
		}
		*result.(*[]byte) = q.output
		return nil
	}
	if q.reply.Kind() != 'n' && json.Unmarshal(q.reply, result) != nil {
		return fmt.Errorf("the RPC's answer to %s is malformed", q.method)
	}
	return nil
}
