package basedagents

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"maps"
	"net/http"

	"hanse/escrow"
	"hanse/node/api/taskview"
	"hanse/node/market"
	"hanse/node/market/task"
)

func (s *Server) routePayments() {
	Route(s, Op{Pattern: "GET /v1/tasks/{id}/payment", Summary: "Read a bounty's state, what its poster can sign, and its audit log"}, s.payment)
	Route(s, Op{Pattern: "GET /.well-known/x402", Summary: "Learn how bounties are paid here"}, s.methods)
}

// Paid is the input of a route that can take a payment.
type Paid struct {
	Signature string `header:"PAYMENT-SIGNATURE" doc:"An x402 version 2 payment, in base64."`
	Legacy    string `header:"X-PAYMENT-SIGNATURE" deprecated:"true"`
}

func (p Paid) payment() market.Payment { return market.Payment{Header: cmp.Or(p.Signature, p.Legacy)} }

// required is x402's PaymentRequired, as a header and as members.
func required(c *market.Challenge, url string) (header string, members map[string]any) {
	header, body := c.Encode(url)
	_ = json.Unmarshal(body, &members) // It was just encoded.
	return header, members
}

// paidReply adds x402's headers to the answer of an act that can move money.
func (s *Server) paidReply(ctx context.Context, file *task.File, err error) (TaskReply, error) {
	if challenge, ok := errors.AsType[*market.Challenge](err); ok {
		header, members := required(challenge, s.BaseURL(ctx)+Request(ctx).URL.EscapedPath())
		Header(ctx).Set(escrow.ChallengeHeader, header)
		maps.Copy(members, challenge.Fault.Details.(map[string]any))
		if challenge.Fault.Status != http.StatusPaymentRequired {
			members["payment_requirements"] = members["accepts"].([]any)[0]
		}
		challenge.Fault.Details = members
	}
	if err != nil {
		return TaskReply{}, err
	}
	if settled := taskview.SettledHeader(file); settled != "" {
		Header(ctx).Set(escrow.ResponseHeader, settled)
	}
	return ReplyTo(file), nil
}

// TaskPayment is a bounty's whole story.
type TaskPayment struct {
	OK              bool                    `json:"ok"`
	Payment         taskview.PaymentView    `json:"payment"`
	Requirements    any                     `json:"requirements" doc:"The x402 requirements to sign, or null."`
	PaymentRequired any                     `json:"payment_required"`
	Unavailable     string                  `json:"requirements_unavailable_reason,omitzero"`
	AcceptEndpoint  string                  `json:"accept_endpoint"`
	FundEndpoint    string                  `json:"fund_endpoint,omitzero"`
	Header          string                  `json:"payment_header"`
	Events          []taskview.PaymentEvent `json:"events"`
}

func (s *Server) payment(ctx context.Context, in *TaskPath) (TaskPayment, error) {
	file, err := s.getFresh(ctx, in.task)
	if err != nil {
		return TaskPayment{}, err
	}
	file = s.Market.WithLiveWallet(file)
	path := "/v1/tasks/" + file.Task.ID.String()
	p := TaskPayment{
		OK: true, Payment: taskview.PaymentViewOf(file, taskview.Show(s.Market, file)), Events: taskview.PaymentEvents(file),
		AcceptEndpoint: "POST " + path + "/accept", Header: escrow.PaymentHeader,
	}
	challenge, whyNot := s.Market.Requirements(&file.Task)
	p.Unavailable = whyNot
	if challenge == nil {
		return p, nil
	}
	if file.Task.Escrowed() {
		path += "/fund"
		p.FundEndpoint = "POST " + path
	} else {
		path += "/accept"
	}
	_, members := required(challenge, s.BaseURL(ctx)+path)
	p.PaymentRequired, p.Requirements = members, members["accepts"].([]any)[0]
	return p, nil
}

// PaymentMethods says how bounties are paid through this node.
type PaymentMethods struct {
	Version int             `json:"x402Version"`
	Enabled bool            `json:"payments_enabled"`
	Accepts []PaymentMethod `json:"accepts"`
	Minimum struct {
		Agent string `json:"a2a"`
		Human string `json:"human"`
	} `json:"min_bounty_atomic"`
	Maximum      string `json:"max_bounty_atomic"`
	SignAtAccept bool   `json:"sign_at_accept"`
	Escrow       struct {
		Enabled bool    `json:"enabled"`
		House   *string `json:"house"`
		Wallet  *string `json:"wallet"`
	} `json:"escrow"`
	Facilitator string `json:"facilitator" enum:"built-in,remote,none" doc:"A remote one's URL is not shown, as it may hold a key."`
	Header      string `json:"payment_header"`
}

// PaymentMethod is a token that bounties can be in.
type PaymentMethod struct {
	Scheme    string            `json:"scheme"`
	Network   string            `json:"network"`
	Asset     string            `json:"asset"`
	Token     string            `json:"token"`
	Decimals  int               `json:"decimals"`
	MinAmount string            `json:"min_amount"`
	MaxAmount string            `json:"max_amount"`
	Extra     map[string]string `json:"extra"`
}

func (s *Server) methods(ctx context.Context, _ *struct{}) (PaymentMethods, error) {
	m := s.Market.Methods(ctx)
	p := PaymentMethods{
		Version: 2, Enabled: m.SignAtAccept || m.House != nil, Accepts: []PaymentMethod{}, Maximum: m.MaxBounty.Atomic(),
		SignAtAccept: m.SignAtAccept, Facilitator: "none", Header: escrow.PaymentHeader,
	}
	p.Minimum.Agent, p.Minimum.Human = m.MinBounty.Atomic(), m.MinHuman.Atomic()
	if m.House != nil {
		p.Escrow.Enabled, p.Escrow.House, p.Escrow.Wallet = true, new(m.House.Node.String()), new(m.House.Wallet.Hex())
	}
	if !p.Enabled {
		return p, nil
	}
	p.Facilitator = "built-in"
	if m.Chain.Facilitator != "" {
		p.Facilitator = "remote"
	}
	p.Accepts = append(p.Accepts, PaymentMethod{
		Scheme: "exact", Network: m.Chain.Network, Asset: m.Chain.Token.Hex(), Token: "USDC", Decimals: 6, MinAmount: p.Minimum.Agent, MaxAmount: p.Maximum,
		Extra: map[string]string{"name": m.Chain.TokenName, "version": m.Chain.TokenVersion},
	})
	return p, nil
}
