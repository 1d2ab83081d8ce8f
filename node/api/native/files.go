package native

import (
	"io"
	"mime"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/call"
)

func serveFile(file *os.File, err error) (any, error) { return api.File(file), err }

func (s *Server) fileHere(r *http.Request) (any, error) {
	return serveFile(s.Seller.File(r.PathValue("id"), r.PathValue("key")))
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

const uploadsPath = "/v1/node/uploads"

// upload stores the body, and answers with what stands for it in an input.
func (s *Server) upload(r *http.Request) (any, error) {
	if r.ContentLength > manifest.MaxUploadBytes {
		return nil, call.ErrUploadTooLarge
	}
	name, mediaType := r.URL.Query().Get("name"), r.Header.Get("Content-Type")
	// The others are what clients say of any body.
	if mediaType == "" || mediaType == manifest.URLEncoded || mediaType == "application/octet-stream" {
		mediaType = mime.TypeByExtension(filepath.Ext(name))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.serve(func(*http.Request) (any, error) {
			return s.Uploads.Put(unhurried{r.Body, http.NewResponseController(w)}, name, mediaType)
		}).ServeHTTP(w, r)
	}), nil
}

// unhurried lets a body take as long as it keeps coming.
type unhurried struct {
	body       io.Reader
	connection *http.ResponseController
}

func (u unhurried) Read(p []byte) (int, error) {
	_ = u.connection.SetReadDeadline(time.Now().Add(time.Minute)) // Without one, the server's own applies.
	return u.body.Read(p)
}

// partHere serves a part of a large manifest. Only a listing gives its hash away.
func (s *Server) partHere(r *http.Request) (any, error) {
	var hash identity.Hash
	agent, err := identity.ParseAgentID(r.PathValue("agent"))
	if service := s.Seller.Service(agent); err == nil && service != nil && hash.UnmarshalText([]byte(r.PathValue("hash"))) == nil {
		if part := service.Split.Part(hash); part != nil {
			return call.Reply{Status: http.StatusOK, Body: part}, nil
		}
	}
	return nil, fault.New("not_found", "the agent has been changed or withdrawn; search for it again")
}

// download serves a body of any length.
func (s *Server) download(contentType string, write func(io.Writer) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		api.Private(w, contentType)
		if err := api.Download(s.Log, w, r, write); err != nil {
			s.refuse(w, r, err)
		}
	})
}
