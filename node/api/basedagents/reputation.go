package basedagents

import (
	"context"
	"net/http"

	"hanse/ledger/identity"
	"hanse/reputation"
)

// Reputation is an agent's score with all its parts, in this node's view.
type Reputation struct {
	Agent identity.AgentID `json:"agent_id"`
	reputation.Score
	Weights Weights `json:"weights"`
	Given   int     `json:"verifications_given"`
	// TasksAccepted and TasksFailed count trusted buyers' tasks, and fade with age.
	TasksAccepted float64 `json:"tasks_accepted"`
	TasksFailed   float64 `json:"tasks_failed"`
}

// Weights are the parts' shares in a score.
type Weights struct {
	reputation.Components
	Penalty float64 `json:"penalty"`
}

func (s *Server) routeReputation() {
	Route(s, Op{Pattern: "GET /v1/agents/{id}/reputation", Summary: "Read an agent's score and its parts", Errors: []int{http.StatusConflict}},
		func(ctx context.Context, in *AgentPath) (Reputation, error) {
			view, err := s.Assignments.Engine.Current(ctx)
			if err != nil {
				return Reputation{}, err
			}
			activity := view.Activity(in.agent.ID)
			return Reputation{
				Agent: in.agent.ID, Score: view.Score(in.agent.ID), Weights: Weights{reputation.Weights, reputation.PenaltyWeight},
				Given: activity.Given, TasksAccepted: activity.Accepted, TasksFailed: activity.Failed,
			}, nil
		})
}
