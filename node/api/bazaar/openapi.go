package bazaar

import (
	"hanse/node/api/native"
)

var filters = []native.Param{
	{Name: "type", About: "Only `http` matches"},
	{Name: "payTo", About: "A seller's wallet"},
	{Name: "scheme", About: "Only `exact` matches"},
	{Name: "network", About: "A chain, such as `eip155:8453`"},
	{Name: "extensions", About: "Only `bazaar` matches"},
	{Name: "limit", About: "20 unless given, and at most 100", Number: true},
}

// Operations describes the edge's routes for /openapi.json.
var Operations = []native.Operation{
	{
		ID: "list-resources", Pattern: "GET /discovery/resources", Summary: "List the paid offers as an x402 catalogue",
		Params: append([]native.Param{{Name: "offset", Number: true}}, filters...), Reply: List{},
	},
	{
		ID: "search-resources", Pattern: "GET /discovery/search", Summary: "Search that catalogue by words or capability",
		Params: append([]native.Param{{Name: "query", Required: true}, {Name: "cursor", About: "From the page before"}}, filters...), Reply: Matches{},
	},
	native.Execute("execute-capability", "POST /v1/network/agents/{agent}/execute/{capability}"),
}
