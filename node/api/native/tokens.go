package native

import (
	"cmp"
	"net/http"
	"strings"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/node/api"
	"hanse/node/call"
	"hanse/node/market"
	"hanse/node/tokens"
)

// NewToken asks for a token.
type NewToken struct {
	Name string `json:"name"`
	tokens.Limits
}

// TokenList is all of a node's tokens.
type TokenList struct {
	Tokens []tokens.Token `json:"tokens"`
}

// TaskIDs are a token's tasks, newest first.
type TaskIDs struct {
	Tasks []string `json:"task_ids"`
}

// routeTokens adds the routes of `hanse token`.
func (s *Server) routeTokens(route router) {
	route("GET /v1/node/tokens", func(*http.Request) (any, error) {
		all, err := s.Tokens.List()
		return TokenList{all}, err
	})
	route("POST /v1/node/tokens", withBody(func(_ *http.Request, asked NewToken) (any, error) {
		return s.Tokens.Create(asked.Name, asked.Limits)
	}, strictly))
	route("PATCH /v1/node/tokens/{name}", withBody(func(r *http.Request, limits tokens.Limits) (any, error) {
		return s.Tokens.Set(r.PathValue("name"), limits)
	}, strictly))
	route("POST /v1/node/tokens/{name}/resume", func(r *http.Request) (any, error) {
		return s.Tokens.Resume(r.PathValue("name"))
	})
	route("DELETE /v1/node/tokens/{name}", func(r *http.Request) (any, error) {
		return s.Tokens.Revoke(r.PathValue("name"))
	})
}

// WithBuyingTokens puts local behind a switch that gives a buying token a table of routes of its own, so
// that no route added to local can ever be reached with one.
func (s *Server) WithBuyingTokens(local http.Handler) http.Handler {
	buying := http.NewServeMux()
	route := func(pattern string, handle Handler) { buying.Handle(pattern, s.AsToken(handle)) }
	s.routeCalls(route)
	route("GET /v1/node/budget", s.allowance)
	route("POST /v1/node/ratings", passBody(s.TokenRatings.Rate, strictly))
	route("POST /v1/node/tasks", withBody(s.postTask, strictly))
	route("POST /v1/node/tasks/{id}/{act}", withBody(func(r *http.Request, details market.Details) (any, error) {
		return s.showTask(s.TokenTasks.Act(r.Context(), r.PathValue("id"), r.PathValue("act"), details))
	}, strictly))
	route("GET /v1/node/task-changes", s.tasksToWorkOn)
	route("GET /v1/node/tasks", withLimit(func(r *http.Request, limit int) (any, error) {
		ids, err := s.TokenTasks.Recent(r.Context(), limit)
		return TaskIDs{ids}, err
	}))
	route("/", func(*http.Request) (any, error) {
		return nil, fault.New("forbidden", "this route is not for a buying token")
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/v1/node/") && strings.HasPrefix(api.Bearer(r), tokens.Prefix) {
			buying.ServeHTTP(w, r)
		} else {
			local.ServeHTTP(w, r)
		}
	})
}

// HasBuyingToken reports whether a request carries one that works.
func (s *Server) HasBuyingToken(r *http.Request) bool {
	_, err := s.Tokens.Authenticate(api.Bearer(r))
	return err == nil
}

// AsToken serves only a buying token, whose account it puts in the request's context.
func (s *Server) AsToken(handle Handler) http.Handler {
	return s.serve(func(r *http.Request) (any, error) {
		if !strings.HasPrefix(api.Bearer(r), tokens.Prefix) {
			return nil, fault.New("unauthorized", "this route needs \"Authorization: Bearer\" and a buying token, which `hanse token create` makes")
		}
		account, err := s.Tokens.Authenticate(api.Bearer(r))
		if err != nil {
			return nil, err
		}
		return handle(r.WithContext(call.WithAccount(r.Context(), account)))
	})
}

// allowance shows what the token can really spend, which the node's own budget also bounds.
func (s *Server) allowance(r *http.Request) (any, error) {
	name := string(call.AccountOf(r.Context()))
	own, unread := escrow.LoadBudget(s.Store, name)
	perCall, left, err := s.Wallet.Book.Room(name)
	own.PerCall = perCall
	return Budget{Budget: own, Remaining: left}, cmp.Or(unread, err)
}

func (s *Server) postTask(r *http.Request, posting market.Posting) (_ any, err error) {
	if posting.Key, err = idOf(r, posting.Key); err != nil {
		return nil, err
	}
	return s.showTask(s.TokenTasks.Post(r.Context(), posting))
}

func (s *Server) tasksToWorkOn(r *http.Request) (any, error) {
	if err := s.TokenTasks.MayWork(call.AccountOf(r.Context())); err != nil {
		return nil, err
	}
	return s.taskChanges(r)
}
