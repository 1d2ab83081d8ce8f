package native

import (
	"context"
	"encoding/json/v2"
	"io"
	"mime"
	"net/http"
	"net/url"
	"path/filepath"
	"time"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/call"
)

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

func (s *Server) uploadHere(r *http.Request) (any, error) {
	file, err := s.Uploads.Get(r.PathValue("key"))
	return api.File(file), err
}

// Upload gives the node a file to send with a call. An empty mediaType is guessed.
func (c Client) Upload(ctx context.Context, content io.Reader, name, mediaType string) (file manifest.File, err error) {
	c.Header = http.Header{"Content-Type": {mediaType}}
	response, err := c.stream(ctx, http.MethodPost, uploadsPath+"?name="+url.QueryEscape(name), content)
	if err != nil {
		return file, err
	}
	defer response.Body.Close()
	return file, json.UnmarshalRead(nodeReply{response.Body}, &file)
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
