// Package desk is the public HTTP API of a desk's worker.
package desk

import (
	"encoding/hex"
	"errors"
	"net/http"
	"strconv"

	"hanse/escrow/xahau"
	"hanse/internal/fault"
	"hanse/node/api"
	"hanse/node/role/desk"
)

type server struct {
	worker *desk.Worker
	gate   *api.Gate
	routes *http.ServeMux
}

// Handler serves the whole API. It has a listener of its own, so it can be public while the node's is not.
func Handler(worker *desk.Worker, gate *api.Gate) http.Handler {
	s := server{worker, gate, http.NewServeMux()}
	s.route(http.MethodGet, "/health", func(r *http.Request) (any, error) { return worker.Health(r.Context()) })
	s.route(http.MethodGet, "/info", func(*http.Request) (any, error) { return worker.Info(), nil })
	s.route(http.MethodPost, "/job", api.WithBody(desk.MaxBodyBytes, s.handOff))
	s.route(http.MethodPost, "/proof", api.WithBody(desk.MaxBodyBytes, s.proof))
	s.route(http.MethodGet, "/job/{hash}", api.WithHash(func(r *http.Request, cref xahau.Hash) (any, error) { return worker.Job(r.Context(), cref) }))
	s.route(http.MethodGet, "/receipt/{hash}", api.WithHash(func(r *http.Request, tx xahau.Hash) (any, error) { return worker.Receipt(r.Context(), tx) }))
	s.route(http.MethodGet, "/result/{hash}", api.WithHash(s.result))
	s.routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.reply(w, r, nil, fault.New("not_found", "no such route"))
	})
	return s.routes
}

func (s server) route(method, pattern string, handle func(*http.Request) (any, error)) {
	s.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		var result any
		err := s.gate.Admit(r)
		if err == nil && r.Method != method {
			w.Header().Set("Allow", method)
			err = fault.New("method", "this route takes %s", method)
		}
		if err == nil {
			result, err = handle(r)
		}
		s.reply(w, r, result, err)
	})
}

// reply tells a stranger nothing of an internal error, which can name files and addresses.
func (s server) reply(w http.ResponseWriter, r *http.Request, result any, err error) {
	status := http.StatusOK
	if err != nil {
		refusal, known := errors.AsType[*fault.Error](err)
		if !known || refusal.Code == xahau.Unreachable {
			if r.Context().Err() == nil {
				s.worker.Log.Warn("a request to the desk failed", "route", r.Pattern, "error", err)
			}
			refusal = fault.WithStatus(http.StatusBadGateway, "error", "the worker or its Xahau node failed; try again")
		}
		status, result = refusal.Status, map[string]string{"error": refusal.Message}
	}
	body, _ := api.Encode(result) // Results hold only plain data.
	api.Write(w, status, body)
}

func (s server) handOff(r *http.Request, h desk.HandOff) (any, error) {
	if h.Cref == (xahau.Hash{}) || h.Spec == nil {
		return nil, fault.New("bad_request", "the body needs cref and jobSpec")
	}
	return s.worker.HandOff(r.Context(), h)
}

func (s server) proof(r *http.Request, p desk.Proof) (any, error) {
	if p.Cref == (xahau.Hash{}) || p.Payload == "" || len(p.PublicKey) != 33 || len(p.Signature) == 0 {
		return nil, fault.New("bad_request", "the body needs cref, payload, signature and a publicKey of 66 hex digits")
	}
	return s.worker.Submit(r.Context(), p)
}

func (s server) result(r *http.Request, cref xahau.Hash) (any, error) {
	key, badKey := hex.DecodeString(r.Header.Get(desk.KeyHeader))
	signature, badSignature := hex.DecodeString(r.Header.Get(desk.SignatureHeader))
	expires, badExpiry := strconv.ParseInt(r.Header.Get(desk.ExpiresHeader), 10, 64)
	if errors.Join(badKey, badSignature, badExpiry) != nil {
		return nil, fault.New("unsigned", "the job's agent must sign, in the headers %s, %s and %s", desk.KeyHeader, desk.ExpiresHeader, desk.SignatureHeader)
	}
	return s.worker.Result(cref, key, signature, expires)
}
