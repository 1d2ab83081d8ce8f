package native

import (
	"net/http"
	"slices"
	"strings"

	"hanse/node/api"
	"hanse/node/call/outside"
	"hanse/node/catalog"
	"hanse/node/tokens"
)

// addOutside puts what the operator's catalogues have on a search's first page, for a caller that could pay it.
func (s *Server) addOutside(r *http.Request, page *Page, query catalog.Query) {
	words := r.URL.Query().Get("q")
	unratedWillDo := query.MinScore == 0 && query.MinSuccess == 0 && query.MaxLatency == 0
	if len(s.Catalogues.URLs) == 0 || words == "" || page.Offset > 0 || !unratedWillDo || !s.mayCallURLs(r) {
		return
	}
	page.Outside, page.OutsideErrors = s.Catalogues.Search(r.Context(), words, page.Limit)
	page.Outside = slices.DeleteFunc(page.Outside, func(hit outside.Hit) bool { return query.MaxPrice != nil && hit.Price > *query.MaxPrice })
}

func (s *Server) mayCallURLs(r *http.Request) bool {
	if !strings.HasPrefix(api.Bearer(r), tokens.Prefix) {
		return s.Gate.IsOperator(r)
	}
	account, err := s.Tokens.Authenticate(api.Bearer(r))
	return err == nil && tokens.MayCallURLs(s.Store, account) == nil
}
