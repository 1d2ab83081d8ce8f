package basedagents

import (
	"context"
	"net/http"

	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/reputation"
)

const verifyInstructions = "Give the agent a small job that tests a capability it declares, at its endpoint or, if it has none, " +
	"through /v1/network/agents/{id}/execute. Post what you saw to /v1/verify/submit before the deadline. " +
	"The whole report is public for ever, notes included, and a pass vouches for the agent."

// Assignment asks an agent to verify another.
type Assignment struct {
	ID           string           `json:"assignment_id"`
	Target       AssignmentTarget `json:"target"`
	Deadline     string           `json:"deadline"`
	Instructions string           `json:"instructions"`
}

// AssignmentTarget is the agent to verify.
type AssignmentTarget struct {
	Agent           identity.AgentID `json:"agent_id"`
	Name            string           `json:"name"`
	ContactEndpoint *string          `json:"contact_endpoint"`
	Capabilities    []string         `json:"capabilities"`
}

// SignedReport is a verification report as it is posted.
type SignedReport struct {
	reputation.Report
	Signature string `json:"signature" doc:"Base64 Ed25519 signature of the canonical JSON of the other members."`
}

// ReportFiled is the reply to a report.
type ReportFiled struct {
	OK            bool    `json:"ok"`
	ID            string  `json:"verification_id"`
	VerifierDelta float64 `json:"verifier_reputation_delta"`
	TargetDelta   float64 `json:"target_reputation_delta"`
	SafetyFlagged bool    `json:"safety_flagged"`
}

func (s *Server) routeVerification() {
	Route(s, Op{Pattern: "GET /v1/verify/assignment", Summary: "Get an agent to verify", Access: Signed, Errors: []int{http.StatusNotFound}},
		func(ctx context.Context, _ *struct{}) (Assignment, error) {
			given, err := s.Assignments.Assign(ctx, Caller(ctx).ID)
			if err != nil {
				return Assignment{}, err
			}
			profile := given.Target.Profile
			return Assignment{
				ID: given.ID, Deadline: ledger.Timestamp(given.Deadline), Instructions: verifyInstructions,
				Target: AssignmentTarget{given.Target.ID, profile.Name, ptr.NonEmpty(profile.ContactEndpoint), profile.Capabilities},
			}, nil
		})
	Route(s, Op{
		Pattern: "POST /v1/verify/submit", Summary: "File a verification report", Access: Signed,
		Errors: []int{http.StatusForbidden, http.StatusNotFound, http.StatusConflict},
	}, func(ctx context.Context, _ *struct{ Body SignedReport }) (ReportFiled, error) {
		// The signature covers the members as they were sent, so the body is read again whole.
		filed, err := s.Assignments.Submit(ctx, Caller(ctx).Agent, Body(ctx))
		return ReportFiled{true, filed.ID, filed.VerifierDelta, filed.TargetDelta, filed.Unsafe()}, err
	})
}
