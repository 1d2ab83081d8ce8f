package basedagents

import (
	"context"
	"errors"

	"hanse/escrow"
	"hanse/node/api/taskview"
	"hanse/node/market"
	"hanse/node/market/task"
	"hanse/node/people"
)

func ownerPayment(ctx context.Context) market.Payment {
	return market.Payment{Header: Request(ctx).Header.Get(escrow.PaymentHeader)}
}

// NewOwnTask has its idempotency key in the body, where the assertion covers it.
type NewOwnTask struct {
	NewTask
	Key string `json:"id,omitzero"`
}

// ownReviewInput leaves its id unread until the person is known.
type ownReviewInput struct {
	ID   string `path:"id"`
	Body *TaskReview
}

func (s *Server) routeOwnTasks() {
	m := s.Market
	look(s, "GET /tasks", func(ctx context.Context, session *people.Session, in *struct {
		Offset int `query:"offset" minimum:"0"`
	}) (any, error) {
		files, more, err := m.OwnedFiles(ctx, session.ID, ownerPage, in.Offset)
		var views []taskview.View
		for _, file := range files {
			views = append(views, taskview.Show(m, file))
		}
		return members{"tasks": views, "more": more}, err
	})
	look(s, "GET /tasks/{id}", func(ctx context.Context, session *people.Session, in *idPath) (any, error) {
		id, err := task.ParseID(in.ID)
		if err != nil {
			return nil, err
		}
		file, err := m.Content(ctx, market.Human(session.ID), id)
		if err != nil {
			return nil, err
		}
		return taskview.ShowDetail(m, file), nil
	})
	look(s, "POST /tasks/quote", s.quote)
	change(s, "POST /tasks", func(ctx context.Context, act people.Act, in *struct{ Body NewOwnTask }) (any, error) {
		posting, err := in.Body.posting(in.Body.Key)
		if err != nil {
			return nil, err
		}
		posting.TakesHousesJudge = true
		file, err := m.Post(ctx, act.Poster(), posting, ownerPayment(ctx))
		return s.paidReply(ctx, file, err)
	})

	for route, name := range map[string]string{"fund": "fund", "accept": "accept", "revision": "revise", "dispute": "dispute", "cancel": "cancel"} {
		change(s, "POST /tasks/{id}/"+route, func(ctx context.Context, act people.Act, in *ownReviewInput) (any, error) {
			id, err := task.ParseID(in.ID)
			if err != nil {
				return nil, err
			}
			file, err := m.Do(ctx, act.Poster(), id, name, market.Details{Review: in.Body.review()}, ownerPayment(ctx))
			return s.paidReply(ctx, file, err)
		})
	}
}

// quote says what to sign for a posting's deposit, so that one assertion can cover both.
// With a bounty, escrow and no payment, a posting cannot be made.
func (s *Server) quote(ctx context.Context, session *people.Session, in *struct{ Body NewOwnTask }) (any, error) {
	posting, err := in.Body.posting(in.Body.Key)
	if err != nil || posting.Bounty == nil {
		return nil, err
	}
	posting.Escrow = new(true)
	earlier, err := s.Market.Post(ctx, market.Human(session.ID), posting, market.Payment{})
	if challenge, ok := errors.AsType[*market.Challenge](err); ok {
		_, asked := required(challenge, s.BaseURL(ctx)+"/v1/owner/tasks")
		return members{"payment_required": asked}, nil
	}
	// An earlier deposit whose answer was lost has made this task.
	return s.paidReply(ctx, earlier, err)
}
