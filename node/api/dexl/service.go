package dexl

import (
	"crypto/subtle"
	"encoding/json/v2"
	"net/http"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/fault"
	"hanse/node/api"
	"hanse/node/call/link"
)

func (s *Server) socket(*http.Request) (any, error) {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.Hub.Serve(w, r, s.identify) }), nil
}

// identify takes a service's secret, or the node's token with the name of one of the operator's agents.
func (s *Server) identify(hello link.Hello) (agent string, ok bool) {
	if subtle.ConstantTimeCompare([]byte(hello.Secret), []byte(s.Token)) != 1 {
		return s.Hub.Holder(hello.Secret)
	}
	if own := s.Publisher.Own(common.Address{}, hello.Agent); own != nil {
		return own.Agent.String(), true
	}
	return "", false
}

// result takes the answer of a webhook service that replied 202.
func (s *Server) result(r *http.Request) (any, error) {
	agent, ok := s.Hub.Holder(api.Bearer(r))
	if !ok {
		return nil, fault.New("unauthorized", `this route needs "Authorization: Bearer" and the service's secret`)
	}
	body, err := api.ReadBody(r, s.Hub.MaxFrameBytes(agent))
	if err != nil {
		return nil, err
	}
	var f link.Frame
	if json.Unmarshal(body, &f) != nil || !f.Answers() {
		return nil, fault.New(link.NoAnswer.Code, "%s", link.NoAnswer.Message)
	}
	if !s.Hub.Answer(agent, f) {
		return nil, fault.New("job_ended", "no job %.100q waits for an answer: it has had one, or its time ran out", f.RequestID)
	}
	return link.Frame{Type: "ack", RequestID: f.RequestID}, nil
}
