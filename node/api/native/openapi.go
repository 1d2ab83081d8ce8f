package native

import (
	"net/http"
	"reflect"
	"regexp"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/node/api/taskview"
	"hanse/node/call"
	"hanse/node/market"
	"hanse/node/tokens"
)

// Operation describes a route for /openapi.json.
type Operation struct {
	ID, Pattern, Summary string
	// Token says that it needs a buying token.
	Token  bool
	Params []Param
	// Body and Reply are values of the JSON's types. A []byte stands for a file.
	Body, Reply any
	// OtherReply is a second form of the reply.
	OtherReply any
	// Paid says that it may answer with an x402 challenge.
	Paid bool
}

// Param is a parameter in the query, or else a header.
type Param struct {
	Name, About              string
	Number, Required, Header bool
}

// Failure is the body of every refusal.
type Failure struct {
	Error fault.Error `json:"error"`
}

var (
	waitParam  = Param{Name: "wait", About: "Seconds after which a call that goes on is answered as pending", Number: true}
	limitParam = Param{Name: "limit", Number: true}
	keyParam   = Param{Name: "Idempotency-Key", About: "The same key never pays twice", Header: true}
)

// Execute describes a route that sells a call.
func Execute(id, pattern string) Operation {
	return Operation{
		ID: id, Pattern: pattern, Summary: "Call an agent, paying by x402", Paid: true, Body: call.Request{}, Reply: call.Answer{},
		Params: []Param{{Name: escrow.PaymentHeader, About: "The payment that answers the 402", Header: true}},
	}
}

// Operations are the routes for anyone, and those of the buying API.
var Operations = []Operation{
	{ID: "discover", Pattern: "GET /v1/network/discover", Summary: "Search for live agents, best first", Reply: Page{}, Params: []Param{
		{Name: "q", About: "Words or a capability. An empty one lists the capabilities on offer"}, {Name: "capability"},
		{Name: "max_price_usd"}, {Name: "min_score", About: "From 0 to 1"}, {Name: "min_success", About: "Such as 0.95 or 95%"},
		{Name: "max_latency_ms", Number: true}, limitParam, {Name: "offset", Number: true},
	}},
	{ID: "show-agent", Pattern: "GET /v1/network/agents/{agent}", Summary: "Show an agent's manifest, schemas and standing", Params: []Param{{Name: "capability"}}, Reply: Agent{}},
	{ID: "quote", Pattern: "POST /v1/network/quote", Summary: "Ask what a call would cost", Body: QuoteRequest{}, Reply: call.Quotation{}},
	Execute("execute", "POST /v1/network/agents/{agent}/execute"),
	{ID: "get-receipt", Pattern: "GET /v1/network/receipts/{request_id}", Summary: "Get a call's signed receipt", Reply: call.Receipt{}},
	{ID: "get-sold-file", Pattern: "GET /v1/network/files/{request_id}/{key}", Summary: "Fetch the file that a call returned", Reply: []byte{}},

	{
		ID: "buy", Pattern: "POST /v1/node/calls", Summary: "Find a seller, pay and get the result. A dry run answers with the plan", Token: true,
		Params: []Param{waitParam, keyParam}, Body: Purchase{}, Reply: call.Result{}, OtherReply: call.Plan{},
	},
	{ID: "list-calls", Pattern: "GET /v1/node/calls", Summary: "List the latest calls", Token: true, Params: []Param{limitParam}, Reply: History{}},
	{ID: "get-call", Pattern: "GET /v1/node/calls/{call_id}", Summary: "Wait for a call", Token: true, Params: []Param{waitParam}, Reply: call.Result{}},
	{ID: "get-bought-file", Pattern: "GET /v1/node/files/{call_id}", Summary: "Fetch the file that a call returned", Reply: []byte{}, Token: true},
	{
		ID: "upload-file", Pattern: "POST " + uploadsPath, Summary: "Store a file, to send in a call's input", Token: true,
		Params: []Param{{Name: "name"}}, Body: []byte{}, Reply: manifest.File{},
	},
	{ID: "get-budget", Pattern: "GET /v1/node/budget", Summary: "Show the token's limits, and what is left", Token: true, Reply: Budget{}},
	{ID: "rate-call", Pattern: "POST /v1/node/ratings", Summary: "Publish a verdict on a call's seller", Token: true, Body: tokens.Rating{}, Reply: tokens.Rated{}},
	{ID: "post-task", Pattern: "POST /v1/node/tasks", Summary: "Post a task", Token: true, Params: []Param{keyParam}, Body: market.Posting{}, Reply: taskview.Detail{}},
	{ID: "task-changes", Pattern: "GET /v1/node/task-changes", Summary: "List the tasks that have not ended, for a token that may work", Token: true, Reply: TaskChanges{}},
	{ID: "list-own-tasks", Pattern: "GET /v1/node/tasks", Summary: "List the token's tasks", Token: true, Params: []Param{limitParam}, Reply: TaskIDs{}},
	{
		ID: "act-on-task", Pattern: "POST /v1/node/tasks/{task_id}/{act}", Summary: "Act on a task: result, accept, revise, dispute, cancel or fund; or claim, deliver, release or contest",
		Token: true, Body: market.Details{}, Reply: taskview.Detail{},
	},
}

var pathParam = regexp.MustCompile(`\{(\w+)\}`)

// AddTo writes the operation into a document.
func (o Operation) AddTo(document *huma.OpenAPI) {
	schemaOf := func(value any) *huma.Schema {
		return document.Components.Schemas.Schema(reflect.TypeOf(value), true, "")
	}
	asJSON := func(schema *huma.Schema) map[string]*huma.MediaType {
		return map[string]*huma.MediaType{"application/json": {Schema: schema}}
	}
	contentOf := func(value any) map[string]*huma.MediaType {
		if _, isFile := value.([]byte); isFile {
			return map[string]*huma.MediaType{"application/octet-stream": {Schema: &huma.Schema{Type: "string", Format: "binary"}}}
		}
		return asJSON(schemaOf(value))
	}
	method, path, _ := strings.Cut(o.Pattern, " ")
	success := &huma.Response{Description: "OK", Content: contentOf(o.Reply)}
	if o.OtherReply != nil {
		success.Content = asJSON(&huma.Schema{AnyOf: []*huma.Schema{schemaOf(o.Reply), schemaOf(o.OtherReply)}})
	}
	op := &huma.Operation{OperationID: o.ID, Method: method, Path: path, Summary: o.Summary, Tags: []string{"network"}, Parameters: o.parameters(path)}
	op.Responses = map[string]*huma.Response{"200": success, "default": {Description: "A refusal", Content: contentOf(Failure{})}}
	if o.Body != nil {
		op.RequestBody = &huma.RequestBody{Required: true, Content: contentOf(o.Body)}
	}
	if o.Token {
		op.Tags, op.Security = []string{"buying"}, []map[string][]string{{"BuyingToken": {}}}
		document.Components.SecuritySchemes["BuyingToken"] = &huma.SecurityScheme{Type: "http", Scheme: "bearer", Description: "From `hanse token create`."}
	}
	if o.Paid {
		op.Responses["202"] = &huma.Response{Description: "The payment is undecided: send the same request again", Content: success.Content}
		op.Responses["402"] = &huma.Response{Description: http.StatusText(http.StatusPaymentRequired), Content: asJSON(&huma.Schema{Type: "object"})}
	}
	document.AddOperation(op)
}

func (o Operation) parameters(path string) (all []*huma.Param) {
	for _, match := range pathParam.FindAllStringSubmatch(path, -1) {
		all = append(all, &huma.Param{Name: match[1], In: "path", Required: true, Schema: &huma.Schema{Type: "string", MinLength: new(1)}})
	}
	for _, p := range o.Params {
		param := &huma.Param{Name: p.Name, In: "query", Description: p.About, Required: p.Required, Schema: &huma.Schema{Type: "string"}}
		if p.Header {
			param.In = "header"
		}
		if p.Number {
			param.Schema = &huma.Schema{Type: "integer", Minimum: new(0.0)}
		}
		all = append(all, param)
	}
	return all
}
