package native

import (
	"net/http"
	"net/url"

	"hanse/node/api"
	"hanse/node/call"
)

func (s *Server) fileHere(r *http.Request) (any, error) {
	file, err := s.Seller.File(r.PathValue("id"), r.PathValue("key"))
	return api.File(file), err
}

// fileAnywhere passes a sold file through from its home, keeping none of it.
func (s *Server) fileAnywhere(r *http.Request) (any, error) {
	home, err := call.HomeOf(r.PathValue("id"))
	if err != nil || home == s.Self {
		return s.fileHere(r)
	}
	path := call.FilesPath + r.PathValue("id") + "/" + url.PathEscape(r.PathValue("key"))
	response, err := s.Homes.File(r.Context(), call.Home{Node: home}, path, r.Header.Get("Range")) //nolint:bodyclose // The handler below does.
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		defer response.Body.Close()
		api.Attachment(w)
		for _, name := range []string{"Content-Length", "Content-Range", "Accept-Ranges"} {
			w.Header()[name] = response.Header[name]
		}
		api.Stream(w, response.StatusCode, response.Body)
	}), err
}
