package publicrpc

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum/common/hexutil"
)

var (
	null        = jsontext.Value("null")
	errNoHeader = &rpcError{-32000, "header not found"}
)

// view is the chain as the proxy shows it during one request.
type view struct {
	proxy  *Proxy
	limits Limits
	// head is zero until it has been read.
	head hexutil.Uint64
}

func encode(value any) jsontext.Value {
	text, _ := json.Marshal(value) // Only plain data comes here.
	return text
}

func (v *view) answer(c call) (jsontext.Value, *rpcError) {
	if v.head == 0 {
		height, err := v.proxy.forward("eth_blockNumber")
		if err != nil {
			return nil, err
		}
		_ = json.Unmarshal(height, &v.head)
		v.head -= min(v.head, hexutil.Uint64(v.limits.Lag))
	}
	switch c.Method {
	case "eth_blockNumber":
		return encode(v.head), nil
	case "eth_getLogs":
		return v.logs(c.Params[0])
	}
	params := slices.Clone(c.Params)
	for i, param := range params {
		var pinned struct {
			BlockHash jsontext.Value `json:"blockHash"`
		}
		if string(param) == `"latest"` {
			params[i] = encode(v.head)
		} else if json.Unmarshal(param, &pinned) == nil && pinned.BlockHash != nil {
			block, err := v.proxy.forward("eth_getBlockByHash", pinned.BlockHash, encode(false))
			if err != nil || block.Kind() == 'n' || heightOf(block) > v.head {
				return nil, errNoHeader
			}
		}
	}
	result, err := v.proxy.forward(c.Method, params...)
	height := heightOf(result)
	if height > v.head || c.Method == "eth_getTransactionReceipt" && v.pruned(height) {
		return null, nil
	}
	return result, err
}

// heightOf reads a block's or a receipt's, and is zero for anything else.
func heightOf(result jsontext.Value) hexutil.Uint64 {
	var at struct {
		Number      hexutil.Uint64 `json:"number"`
		BlockNumber hexutil.Uint64 `json:"blockNumber"`
	}
	_ = json.Unmarshal(result, &at)
	return max(at.Number, at.BlockNumber)
}

func (v *view) pruned(height hexutil.Uint64) bool {
	return v.limits.History > 0 && uint64(height)+v.limits.History < uint64(v.head)
}

// logs leaves out the blocks that it lacks without a word, as many real servers do.
func (v *view) logs(param jsontext.Value) (jsontext.Value, *rpcError) {
	var filter map[string]jsontext.Value
	if json.Unmarshal(param, &filter) != nil {
		return nil, &rpcError{-32602, "invalid filter"}
	}
	// A bound that is not a number is the head.
	first, last := v.head, v.head
	_ = json.Unmarshal(filter["fromBlock"], &first)
	_ = json.Unmarshal(filter["toBlock"], &last)
	switch {
	case v.limits.LogRange > 0 && last >= first && uint64(last-first) >= v.limits.LogRange:
		return nil, &rpcError{-32600, fmt.Sprintf("a log query may span up to %d blocks", v.limits.LogRange)}
	case v.pruned(first):
		return nil, &rpcError{4444, "pruned history unavailable"}
	case first > v.head:
		return jsontext.Value("[]"), nil
	}
	filter["fromBlock"], filter["toBlock"] = encode(first), encode(min(last, v.head))
	return v.proxy.forward("eth_getLogs", encode(filter))
}
