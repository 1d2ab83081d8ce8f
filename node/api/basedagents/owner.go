package basedagents

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"strings"
	"time"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/market"
	"hanse/node/people"
)

// AssertionHeader carries the passkey's answer, as JSON in unpadded URL-safe base 64.
const AssertionHeader = "X-Owner-Assertion"

const ownerPage = 50

// owners is the Owner Control Plane: the routes of people, who have cookies and passkeys in place of keys.
type owners struct {
	tasks
	people *people.People
}

type (
	nothing = struct{}
	// members is a reply's body.
	members = map[string]any
)

var sameOrigin http.CrossOriginProtection

// open adds a route that needs no session.
func open[I any](o owners, pattern string, handle func(context.Context, *I) (any, error)) {
	method, path, _ := strings.Cut(pattern, " ")
	Route(o.Server, Op{Pattern: method + " /v1/owner" + path, Hidden: true}, func(ctx context.Context, in *I) (any, error) {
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
func look[I any](o owners, pattern string, handle func(context.Context, *people.Session, *I) (any, error)) {
	open(o, pattern, func(ctx context.Context, in *I) (any, error) {
		session, err := o.people.Session(Request(ctx))
		if err != nil {
			return nil, err
		}
		return handle(ctx, session, in)
	})
}

// change adds a route that needs a session and an assertion.
func change[I any](o owners, pattern string, handle func(context.Context, people.Act, *I) (any, error)) {
	look(o, pattern, func(ctx context.Context, session *people.Session, in *I) (any, error) {
		return o.signed(ctx, session, func(act people.Act) (any, error) { return handle(ctx, act, in) })
	})
}

// signed does a change if the request's assertion allows it, and logs what came of it.
func (o owners) signed(ctx context.Context, session *people.Session, do func(people.Act) (any, error)) (any, error) {
	act, err := o.authorize(ctx, session)
	if err != nil {
		return nil, err
	}
	reply, err := do(act)
	task, _ := reply.(TaskReply)
	o.people.Conclude(act, task.TaskID, err)
	return reply, err
}

func (o owners) authorize(ctx context.Context, session *people.Session) (people.Act, error) {
	r := Request(ctx)
	assertion, _ := base64.RawURLEncoding.DecodeString(r.Header.Get(AssertionHeader)) // What is left of a bad one is refused.
	return o.people.Authorize(session, people.Request{
		Method: r.Method, Path: r.URL.RequestURI(), Body: sha256.Sum256(Body(ctx)), Payment: sha256.Sum256([]byte(ownerPayment(ctx).Header)),
	}, assertion)
}

// RouteOwners adds /v1/owner.
func (s *Server) RouteOwners(m *market.Market, p *people.People) {
	o := owners{tasks{s, m}, p}
	o.routeSignIn()
	o.routeAccount()
	o.routeBoard()
	o.routeOwnTasks()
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

func (o owners) paceLinks(ctx context.Context) error {
	return o.Registry.Pace(api.Client(Request(ctx)), "requests for a link")
}

func (o owners) routeSignIn() {
	p := o.people
	sendSignInLink := func(ctx context.Context, in *emailInput) (any, error) {
		if err := o.paceLinks(ctx); err != nil {
			return nil, err
		}
		return nil, p.SendSignInLink(ctx, in.Body.Email, in.Body.Next)
	}
	follow := func(ctx context.Context, in *tokenInput) (any, error) {
		cookie, startCode, err := p.FollowLink(in.Body.Token)
		if startCode != "" {
			return members{"ok": true, "start_code": startCode}, nil
		}
		return withCookie(ctx)(cookie, err)
	}
	open(o, "POST /start/email", sendSignInLink)
	open(o, "POST /login/email", sendSignInLink)
	open(o, "POST /link", func(_ context.Context, in *tokenInput) (any, error) {
		email, err := p.LinkAddress(in.Body.Token)
		return members{"email": email}, err
	})
	open(o, "POST /start/finish", follow)
	open(o, "POST /login/email/finish", follow)
	open(o, "POST /start/buyer", func(ctx context.Context, in *struct {
		Body struct {
			Code string `json:"start_code"`
		}
	}) (any, error) {
		return withCookie(ctx)(p.Start(in.Body.Code))
	})
	open(o, "POST /login/begin", func(context.Context, *nothing) (any, error) { return p.BeginLogin() })
	open(o, "POST /login/finish", func(ctx context.Context, _ *nothing) (any, error) { return withCookie(ctx)(p.FinishLogin(Body(ctx))) })
	look(o, "POST /logout", func(ctx context.Context, s *people.Session, _ *nothing) (any, error) {
		return withCookie(ctx)(p.SignOut(s))
	})

	open(o, "POST /recover/begin", func(ctx context.Context, in *emailInput) (any, error) {
		if err := o.paceLinks(ctx); err != nil {
			return nil, err
		}
		return nil, p.SendRecoveryLink(ctx, in.Body.Email)
	})
	open(o, "POST /recover/options", func(_ context.Context, in *tokenInput) (any, error) {
		return p.BeginRecovery(in.Body.Token, in.Body.Code)
	})
	open(o, "POST /recover/finish", func(ctx context.Context, _ *nothing) (any, error) {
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

func meOf(s *people.Session) Me {
	me := Me{Delegations: s.Delegations, RecoveryCode: Stamp(s.RecoveryIssued), Rung: s.Rung}
	me.Owner.ID, me.Owner.Email, me.Owner.Created = s.ID, s.Email, s.Created
	for _, key := range s.Passkeys {
		me.Passkeys = append(me.Passkeys, OwnPasskey{key.ID(), key.Credential.PublicKey, Stamp(key.Added), Stamp(key.Used)})
	}
	return me
}

type ownedPath struct {
	ID string `path:"id"`
}

func (o owners) routeAccount() {
	p := o.people
	look(o, "GET /me", func(_ context.Context, s *people.Session, _ *nothing) (any, error) { return meOf(s), nil })
	look(o, "POST /action/begin", func(_ context.Context, s *people.Session, in *struct{ Body people.Request }) (any, error) {
		options, action, err := p.Arm(s, in.Body)
		if err != nil {
			return nil, err
		}
		return members{"action": action, "publicKey": options.Response}, nil
	})
	look(o, "GET /actions", func(_ context.Context, s *people.Session, in *struct {
		Before int64 `query:"before" minimum:"0"`
	}) (any, error) {
		actions, err := p.Actions(s, in.Before, ownerPage)
		return members{"actions": actions}, err
	})

	look(o, "POST /register/begin", func(ctx context.Context, s *people.Session, _ *nothing) (any, error) {
		if len(s.Passkeys) == 0 {
			return p.BeginFirstPasskey(s)
		}
		return o.signed(ctx, s, func(act people.Act) (any, error) { return p.BeginPasskey(act) })
	})
	look(o, "POST /register/finish", func(ctx context.Context, s *people.Session, _ *nothing) (any, error) {
		return nil, p.AddPasskey(s, Body(ctx))
	})
	change(o, "DELETE /passkeys/{id}", func(_ context.Context, act people.Act, in *ownedPath) (any, error) {
		return nil, p.RemovePasskey(act, in.ID)
	})
	change(o, "POST /recovery-code", func(_ context.Context, act people.Act, _ *nothing) (any, error) {
		code, issued, err := p.IssueRecoveryCode(act)
		return members{"recovery_code": code, "issued_at": Stamp(issued)}, err
	})
	change(o, "POST /email", func(ctx context.Context, act people.Act, in *emailInput) (any, error) {
		return nil, p.SendAddressLink(ctx, act, in.Body.Email)
	})
	open(o, "POST /email/finish", func(ctx context.Context, in *tokenInput) (any, error) {
		return nil, p.ChangeAddress(ctx, in.Body.Token)
	})
	change(o, "DELETE /me", func(ctx context.Context, act people.Act, _ *nothing) (any, error) {
		return withCookie(ctx)(p.Delete(ctx, act, o.market))
	})

	look(o, "GET /delegations", func(_ context.Context, s *people.Session, _ *nothing) (any, error) {
		return members{"delegations": s.Delegations}, nil
	})
	change(o, "POST /delegations", func(_ context.Context, act people.Act, in *struct {
		Body struct {
			Agent string `json:"agent_id"`
		}
	}) (any, error) {
		agent, err := o.Registry.Resolve(strings.TrimSpace(in.Body.Agent))
		if err != nil {
			return nil, err
		}
		return members{"ok": true, "agent_id": agent.ID}, p.Delegate(act, agent.ID)
	})
	change(o, "POST /delegations/{id}/revoke", func(_ context.Context, act people.Act, in *ownedPath) (any, error) {
		agent, _ := identity.ParseAgentID(in.ID) // No delegation has a bad id.
		return nil, p.Revoke(act, agent)
	})
}

func (o owners) routeBoard() {
	p := o.people
	open(o, "GET /board/posts", func(ctx context.Context, in *struct {
		From string `query:"from" maxLength:"64"`
	}) (any, error) {
		reader, _ := p.Session(Request(ctx)) // Anyone may read.
		posts, next, err := p.Board(reader, in.From, ownerPage)
		return members{"posts": posts, "next": OrNull(next)}, err
	})
	change(o, "POST /board/posts", func(_ context.Context, act people.Act, in *struct {
		Body struct {
			Key  string `json:"id,omitzero"`
			Name string `json:"name,omitzero"`
			Text string `json:"text"`
		}
	}) (any, error) {
		return p.Write(act, in.Body.Key, in.Body.Name, in.Body.Text)
	})
	change(o, "DELETE /board/posts/{id}", func(_ context.Context, act people.Act, in *ownedPath) (any, error) { return nil, p.Retract(act, in.ID) })
}
