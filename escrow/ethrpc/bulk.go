package ethrpc

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"slices"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
)

const (
	// These keep one eth_call under 10 million gas and 250 kB, which public endpoints allow.
	viewsPerCall      = 500
	rehearsalsPerCall = 64
)

// MulticallAddress is where Multicall3 lives on every chain that has it.
var MulticallAddress = common.HexToAddress("0xcA11bde05977b3631167028862bE2a173976CA11")

var multicall = MustABI([]byte(`[{"type": "function", "name": "tryAggregate",
	"inputs": [{"type": "bool"}, {"type": "tuple[]", "components": [{"name": "target", "type": "address"}, {"name": "callData", "type": "bytes"}]}],
	"outputs": [{"type": "tuple[]", "components": [{"name": "success", "type": "bool"}, {"name": "returnData", "type": "bytes"}]}]}]`))

// MustABI parses a definition that is part of the program.
func MustABI(definition []byte) abi.ABI {
	parsed, err := abi.JSON(bytes.NewReader(definition))
	if err != nil {
		panic(err)
	}
	return parsed
}

// Step is one call inside a multicall.
type Step struct {
	Target   common.Address
	CallData []byte
}

// StepResult is what a Step gave.
type StepResult struct {
	Success    bool
	ReturnData []byte
}

// PackSteps encodes a call of Multicall3 in which each step succeeds or fails alone.
func PackSteps(steps []Step) []byte {
	data, _ := multicall.Pack("tryAggregate", false, steps) // Only other types could fail.
	return data
}

// UnpackSteps decodes what that call returned.
func UnpackSteps(output []byte, count int) (results []StepResult, err error) {
	if multicall.UnpackIntoInterface(&results, "tryAggregate", output) != nil || len(results) != count {
		return nil, errors.New("the chain has no Multicall3 at " + MulticallAddress.Hex())
	}
	return results, nil
}

// contractCall is an eth_call. It is a rehearsal if it has gas, and else a view.
type contractCall struct {
	at       At
	from, to common.Address
	data     []byte
	gas      uint64
}

func (k contractCall) call(result any) *Call {
	return &Call{result: result, method: "eth_call", args: k.args(), contract: &k}
}

func (k contractCall) args() []any {
	return []any{struct {
		From common.Address `json:"from,omitzero"`
		To   common.Address `json:"to"`
		Data hexutil.Bytes  `json:"data"`
		Gas  hexutil.Uint64 `json:"gas,omitzero"`
	}{k.from, k.to, k.data, hexutil.Uint64(k.gas)}, k.at}
}

// bundle is one query that stands for several.
type bundle struct {
	*query
	members []*query
}

// askInBulk asks equal queries once, and sends the contract calls of one block through Multicall3.
func (c *Client) askInBulk(ctx context.Context, queries []*query) {
	type group struct {
		at        At
		rehearsal bool
	}
	var direct, copies []*query
	originals, groups := map[string]*query{}, map[group][]*query{}
	for _, q := range queries {
		switch {
		case q.contract != nil && !c.noMulticall.Load():
			g := group{q.contract.at, q.contract.gas > 0}
			groups[g] = append(groups[g], q)
		case q.key != "" && originals[q.key] != nil:
			copies = append(copies, q)
		default:
			originals[q.key], direct = q, append(direct, q)
		}
	}
	var bundles []bundle
	for g, members := range groups {
		size := viewsPerCall
		if g.rehearsal {
			size = rehearsalsPerCall
		}
		for some := range slices.Chunk(members, size) {
			if len(some) == 1 {
				direct = append(direct, some[0])
				continue
			}
			b := newBundle(g.at, some)
			bundles, direct = append(bundles, b), append(direct, b.query)
		}
	}
	c.askDirectly(ctx, direct)
	for _, q := range copies {
		q.reply, q.err = originals[q.key].reply, originals[q.key].err
	}
	var again []*query
	for _, b := range bundles {
		again = append(again, c.unbundle(b)...)
	}
	c.askDirectly(ctx, again)
}

func (c *Client) askDirectly(ctx context.Context, queries []*query) {
	c.ask(ctx, queries)
	for _, q := range queries {
		if q.contract != nil && q.err == nil && json.Unmarshal(q.reply, (*hexutil.Bytes)(&q.output)) != nil {
			q.err = errors.New("the RPC's answer to eth_call is malformed")
		}
	}
}

func newBundle(at At, members []*query) bundle {
	steps := make([]Step, len(members))
	for i, q := range members {
		steps[i] = Step{q.contract.to, q.contract.data}
	}
	return bundle{&query{question: View(nil, at, MulticallAddress, PackSteps(steps)).question}, members}
}

// unbundle answers a bundle's members, and returns those that must be asked by themselves.
func (c *Client) unbundle(b bundle) (again []*query) {
	if Reverted(b.err) {
		return b.members
	}
	if b.err != nil {
		failAll(b.members, b.err)
		return nil
	}
	results, err := UnpackSteps(b.output, len(b.members))
	if err != nil {
		c.noMulticall.Store(true)
		return b.members
	}
	for i, q := range b.members {
		switch {
		case results[i].Success:
			q.output = results[i].ReturnData
		case q.contract.gas > 0:
			again = append(again, q)
		default:
			q.err = Revert("execution reverted")
		}
	}
	return again
}
