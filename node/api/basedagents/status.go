package basedagents

import (
	"context"
	"maps"
	"time"

	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/market/board"
	"hanse/node/registry"
)

// RegistryStatus is the network as this node sees it.
type RegistryStatus struct {
	Status  string           `json:"status"`
	Version string           `json:"version"`
	Node    identity.NodeKey `json:"node"`
	Gateway bool             `json:"gateway" doc:"Whether other people may register here."`
	Latency float64          `json:"db_latency_ms"`
	Agents  struct {
		Total     int `json:"total"`
		Active    int `json:"active"`
		Pending   int `json:"pending"`
		Suspended int `json:"suspended"`
	} `json:"agents"`
	Chain struct {
		Height   uint64        `json:"height"`
		LastHash identity.Hash `json:"last_hash"`
	} `json:"chain" doc:"This node's own."`
	Verifications    VerificationTotals `json:"verifications"`
	LastRegistration *LastRegistration  `json:"last_registration"`
	Tasks            board.Counts       `json:"tasks"`
	Payments         string             `json:"payments" enum:"enabled,disabled"`
	Checked          string             `json:"checked_at" format:"date-time"`
}

// LastRegistration is the newest agent.
type LastRegistration struct {
	Name string `json:"name"`
	At   string `json:"at" format:"date-time"`
}

// FunnelCounts counts the steps of the task funnel at this node.
type FunnelCounts struct {
	OK     bool                            `json:"ok"`
	Since  string                          `json:"since" format:"date-time"`
	Events map[string]registry.FunnelCount `json:"events"`
}

type funnelEvent struct {
	Event    string `json:"event" doc:"task_cta_click or task_composer_view."`
	Funnel   string `json:"funnel_id,omitzero"`
	Provider string `json:"provider,omitzero"`
}

type acknowledged struct {
	OK bool `json:"ok"`
}

func (s *Server) routeStatus() {
	Route(s, Op{Pattern: "GET /v1/status", Summary: "Read the node's health and its counts of the network"}, s.status)
	Route(s, Op{Pattern: "GET /v1/health", Summary: "Check that the node answers"},
		func(context.Context, *struct{}) (acknowledged, error) { return acknowledged{true}, nil })
	Route(s, Op{Pattern: "POST /v1/funnel", Summary: "Count a step that only a client can see"},
		func(ctx context.Context, in *struct{ Body funnelEvent }) (acknowledged, error) {
			return acknowledged{true}, s.Registry.ReportFunnel(api.Client(Request(ctx)), in.Body.Event, in.Body.Funnel)
		})
	Route(s, Op{Pattern: "GET /v1/admin/funnel", Summary: "Read the task funnel", Access: Operator}, s.funnel)
}

func (s *Server) status(ctx context.Context, _ *struct{}) (RegistryStatus, error) {
	r := s.Registry
	status := RegistryStatus{Status: "operational", Version: s.Version, Node: r.Ledger.Self(), Gateway: r.Gateway, Payments: "disabled", Checked: ledger.Timestamp(r.Now())}
	index, err := r.Index(ctx)
	if err != nil {
		return status, err
	}
	census := index.Census()
	status.Agents.Total, status.Agents.Active, status.Agents.Suspended = census.Total, census.Total-census.Suspended, census.Suspended
	if newest := census.Newest; newest != nil {
		status.LastRegistration = &LastRegistration{newest.Profile.Name, ledger.Timestamp(newest.Joined)}
	}
	tip := r.Ledger.Chain(status.Node).Last().End
	status.Chain.Height, status.Chain.LastHash = tip.Sequence, tip.Hash
	totals := s.Assignments.Engine.View().Totals()
	status.Verifications = VerificationTotals{Total: totals.Verifications, LastAt: Stamp(totals.Last)}
	status.Tasks = s.Market.Board.Counts()
	if s.Market.PaymentsEnabled(ctx) {
		status.Payments = "enabled"
	}
	started := time.Now()
	_, err = registry.ReadPrivate(r.Store, identity.AgentID{})
	status.Latency = float64(time.Since(started).Microseconds()) / 1000
	return status, err
}

func (s *Server) funnel(ctx context.Context, in *struct {
	Since time.Time `query:"since" doc:"30 days ago by default."`
}) (FunnelCounts, error) {
	since := in.Since
	if since.Unix() <= 0 || since.Year() > 9998 {
		since = s.Registry.Now().AddDate(0, 0, -30)
	}
	events, err := s.Registry.Funnel(since)
	if err != nil {
		return FunnelCounts{}, err
	}
	tasks, err := s.Market.Board.Funnel(ctx, since)
	maps.Copy(events, tasks)
	return FunnelCounts{true, ledger.Timestamp(since), events}, err
}
