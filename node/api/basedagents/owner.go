package basedagents

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"strings"
	"time"

	"hanse/internal/fault"
	"hanse/internal/ptr"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/people"
)

// The routes under /v1/owner are the Owner Control Plane: those of people, who have cookies and passkeys in place of keys.

// AssertionHeader carries the passkey's answer, as JSON in unpadded URL-safe base 64.
const AssertionHeader = "X-Owner-Assertion"

const ownerPage = 50

type (
	nothing = struct{}
	// members is a reply's body.
	members = map[string]any
)

var sameOrigin http.CrossOriginProtection

// open adds a route that needs no session.
func open[I any](s *Server, pattern string, handle func(context.Context, *I) (any, error)) {
	method, path, _ := strings.Cut(pattern, " ")
	Route(s, Op{Pattern: method + " /v1/owner" + path, Hidden: true}, func(ctx context.Context, in *I) (any, error) {
		if sameOrigin.Check(Request(ctx)) != nil {
			return nil, fault.New("forbidden", "another site cannot use this route")
		}
		reply, err := handle(ctx, in)
		if reply == nil {
			reply = members{"ok": true}
		}
		return reply, err
	})
}

// look adds a route that needs a session.
func look[I any](s *Server, pattern string, handle func(context.Context, *people.Session, *I) (any, error)) {
	open(s, pattern, func(ctx context.Context, in *I) (any, error) {
		session, err := s.People.Session(Request(ctx))
		if err != nil {
			return nil, err
		}
		return handle(ctx, session, in)
	})
}

// change adds a route that needs a session and an assertion.
func change[I any](s *Server, pattern string, handle func(context.Context, people.Act, *I) (any, error)) {
	look(s, pattern, func(ctx context.Context, session *people.Session, in *I) (any, error) {
		return s.signed(ctx, session, func(act people.Act) (any, error) { return handle(ctx, act, in) })
	})
}

// signed does a change if the request's assertion allows it, and logs what came of it.
func (s *Server) signed(ctx context.Context, session *people.Session, do func(people.Act) (any, error)) (any, error) {
	r := Request(ctx)
	assertion, _ := base64.RawURLEncoding.DecodeString(r.Header.Get(AssertionHeader)) // What is left of a bad one is refused.
	act, err := s.People.Authorize(session, people.Request{
		Method: r.Method, Path: r.URL.RequestURI(), Body: sha256.Sum256(Body(ctx)), Payment: sha256.Sum256([]byte(ownerPayment(ctx).Header)),
	}, assertion)
	if err != nil {
		return nil, err
	}
	reply, err := do(act)
	task, _ := reply.(TaskReply)
	s.People.Conclude(act, task.TaskID, err)
	return reply, err
}

type emailInput struct {
	Body struct {
		Email string `json:"email"`
		// Next is the page that a sign-in link leads to.
		Next string `json:"next,omitzero"`
	}
}

type tokenInput struct {
	Body struct {
		Token string `json:"token"`
		Code  string `json:"code,omitzero"`
	}
}

// withCookie finishes a route that opens or closes a session.
func withCookie(ctx context.Context) func(*http.Cookie, error) (any, error) {
	return func(cookie *http.Cookie, err error) (any, error) {
		if err == nil {
			Header(ctx).Add("Set-Cookie", cookie.String())
		}
		return nil, err
	}
}

// linkRoute adds a route that e-mails a link.
func (s *Server) linkRoute(pattern string, send func(ctx context.Context, email, next string) error) {
	open(s, pattern, func(ctx context.Context, in *emailInput) (any, error) {
		if err := s.Registry.Pace(api.Client(Request(ctx)), "requests for a link"); err != nil {
			return nil, err
		}
		return nil, send(ctx, in.Body.Email, in.Body.Next)
	})
}

func (s *Server) routeSignIn() {
	p := s.People
	follow := func(ctx context.Context, in *tokenInput) (any, error) {
		cookie, startCode, err := p.FollowLink(in.Body.Token)
		if startCode != "" {
			return members{"ok": true, "start_code": startCode}, nil
		}
		return withCookie(ctx)(cookie, err)
	}
	s.linkRoute("POST /start/email", p.SendSignInLink)
	s.linkRoute("POST /login/email", p.SendSignInLink)
	open(s, "POST /link", func(_ context.Context, in *tokenInput) (any, error) {
		email, err := p.LinkAddress(in.Body.Token)
		return members{"email": email}, err
	})
	open(s, "POST /start/finish", follow)
	open(s, "POST /login/email/finish", follow)
	open(s, "POST /start/buyer", func(ctx context.Context, in *struct {
		Body struct {
			Code string `json:"start_code"`
		}
	}) (any, error) {
		return withCookie(ctx)(p.Start(in.Body.Code))
	})
	open(s, "POST /login/begin", func(context.Context, *nothing) (any, error) { return p.BeginLogin() })
	open(s, "POST /login/finish", func(ctx context.Context, _ *nothing) (any, error) { return withCookie(ctx)(p.FinishLogin(Body(ctx))) })
	look(s, "POST /logout", func(ctx context.Context, session *people.Session, _ *nothing) (any, error) {
		return withCookie(ctx)(p.SignOut(session))
	})

	s.linkRoute("POST /recover/begin", func(ctx context.Context, email, _ string) error { return p.SendRecoveryLink(ctx, email) })
	open(s, "POST /recover/options", func(_ context.Context, in *tokenInput) (any, error) {
		return p.BeginRecovery(in.Body.Token, in.Body.Code)
	})
	open(s, "POST /recover/finish", func(ctx context.Context, _ *nothing) (any, error) {
		return withCookie(ctx)(p.FinishRecovery(Body(ctx)))
	})
}

// Me is an account as its owner sees it.
type Me struct {
	Owner struct {
		ID      string    `json:"id"`
		Email   string    `json:"email"`
		Created time.Time `json:"created_at"`
	} `json:"owner"`
	Passkeys    []OwnPasskey        `json:"passkeys"`
	Delegations []people.Delegation `json:"delegations"`
	// RecoveryCode is when the code was issued.
	RecoveryCode *string     `json:"recovery_code_issued_at"`
	Rung         people.Rung `json:"session_rung"`
}

// OwnPasskey has the public key, in COSE form, by which the action log can be checked.
type OwnPasskey struct {
	ID        string  `json:"id"`
	PublicKey []byte  `json:"public_key"`
	Added     *string `json:"created_at"`
	Used      *string `json:"last_used_at"`
}

func meOf(session *people.Session) Me {
	me := Me{Delegations: session.Delegations, RecoveryCode: Stamp(session.RecoveryIssued), Rung: session.Rung}
	me.Owner.ID, me.Owner.Email, me.Owner.Created = session.ID, session.Email, session.Created
	for _, key := range session.Passkeys {
		me.Passkeys = append(me.Passkeys, OwnPasskey{key.ID(), key.Credential.PublicKey, Stamp(key.Added), Stamp(key.Used)})
	}
	return me
}

type idPath struct {
	ID string `path:"id"`
}

func (s *Server) routeAccount() {
	p := s.People
	look(s, "GET /me", func(_ context.Context, session *people.Session, _ *nothing) (any, error) { return meOf(session), nil })
	look(s, "POST /action/begin", func(_ context.Context, session *people.Session, in *struct{ Body people.Request }) (any, error) {
		options, action, err := p.Arm(session, in.Body)
		if err != nil {
			return nil, err
		}
		return members{"action": action, "publicKey": options.Response}, nil
	})
	look(s, "GET /actions", func(_ context.Context, session *people.Session, in *struct {
		Before int64 `query:"before" minimum:"0"`
	}) (any, error) {
		actions, err := p.Actions(session, in.Before, ownerPage)
		return members{"actions": actions}, err
	})

	look(s, "POST /register/begin", func(ctx context.Context, session *people.Session, _ *nothing) (any, error) {
		if len(session.Passkeys) == 0 {
			return p.BeginFirstPasskey(session)
		}
		return s.signed(ctx, session, func(act people.Act) (any, error) { return p.BeginPasskey(act) })
	})
	look(s, "POST /register/finish", func(ctx context.Context, session *people.Session, _ *nothing) (any, error) {
		return nil, p.AddPasskey(session, Body(ctx))
	})
	change(s, "DELETE /passkeys/{id}", func(_ context.Context, act people.Act, in *idPath) (any, error) {
		return nil, p.RemovePasskey(act, in.ID)
	})
	change(s, "POST /recovery-code", func(_ context.Context, act people.Act, _ *nothing) (any, error) {
		code, issued, err := p.IssueRecoveryCode(act)
		return members{"recovery_code": code, "issued_at": Stamp(issued)}, err
	})
	change(s, "POST /email", func(ctx context.Context, act people.Act, in *emailInput) (any, error) {
		return nil, p.SendAddressLink(ctx, act, in.Body.Email)
	})
	open(s, "POST /email/finish", func(ctx context.Context, in *tokenInput) (any, error) {
		return nil, p.ChangeAddress(ctx, in.Body.Token)
	})
	change(s, "DELETE /me", func(ctx context.Context, act people.Act, _ *nothing) (any, error) {
		return withCookie(ctx)(p.Delete(ctx, act, s.Market))
	})

	look(s, "GET /delegations", func(_ context.Context, session *people.Session, _ *nothing) (any, error) {
		return members{"delegations": session.Delegations}, nil
	})
	change(s, "POST /delegations", func(_ context.Context, act people.Act, in *struct {
		Body struct {
			Agent string `json:"agent_id"`
		}
	}) (any, error) {
		agent, err := s.Registry.Resolve(strings.TrimSpace(in.Body.Agent))
		if err != nil {
			return nil, err
		}
		return members{"ok": true, "agent_id": agent.ID}, p.Delegate(act, agent.ID)
	})
	change(s, "POST /delegations/{id}/revoke", func(_ context.Context, act people.Act, in *idPath) (any, error) {
		agent, _ := identity.ParseAgentID(in.ID) // No delegation has a bad id.
		return nil, p.Revoke(act, agent)
	})
}

func (s *Server) routeBoard() {
	p := s.People
	open(s, "GET /board/posts", func(ctx context.Context, in *struct {
		From string `query:"from" maxLength:"64"`
	}) (any, error) {
		reader, _ := p.Session(Request(ctx)) // Anyone may read.
		posts, next, err := p.Board(reader, in.From, ownerPage)
		return members{"posts": posts, "next": ptr.NonEmpty(next)}, err
	})
	change(s, "POST /board/posts", func(_ context.Context, act people.Act, in *struct {
		Body struct {
			Key  string `json:"id,omitzero"`
			Name string `json:"name,omitzero"`
			Text string `json:"text"`
		}
	}) (any, error) {
		return p.Write(act, in.Body.Key, in.Body.Name, in.Body.Text)
	})
	change(s, "DELETE /board/posts/{id}", func(_ context.Context, act people.Act, in *idPath) (any, error) { return nil, p.Retract(act, in.ID) })
}
