package inbox

import (
	"cmp"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/registry"
)

const (
	// maxLetter holds the longest message with every character escaped.
	maxLetter = 72 << 10
	// What one agent is sent: by one node, and in all.
	lettersPerHourFromNode = 100
	lettersPerDay          = 2000
)

// Draft is the body of a request to send a message or a reply.
type Draft struct {
	Type        string `json:"type,omitzero" doc:"message (the default) or task_request."`
	Subject     string `json:"subject,omitzero" doc:"Up to 200 characters. A reply may leave it out."`
	Body        string `json:"body" doc:"Up to 10,000 characters."`
	CallbackURL string `json:"callback_url,omitzero" doc:"Passed on to the recipient, and never fetched by a node."`
}

// letter is a message as its sender signed it, so no node on the way can write or alter one.
type letter struct {
	From    identity.AgentID `json:"from"`
	Request identity.Request `json:"request"`
	Body    []byte           `json:"body"`
	// Line and Name are for a home that has not heard of the sender yet.
	Line []byte `json:"line"`
	Name string `json:"name"`
}

func (l *letter) id() string { return newID("msg_", append(l.Request.Text(), l.From[:]...)) }

// open reads the message out of the signed request, whose path names its recipient or its parent.
func (in *Inbox) open(l *letter) (m Message, err error) {
	var draft Draft
	var p registry.Problems
	if len(l.Body) > maxLetter || json.Unmarshal(l.Body, &draft) != nil {
		p.Add("", "a message is a JSON object of at most %d bytes", maxLetter)
		return m, p.Err()
	}
	draft.Type = cmp.Or(draft.Type, "message")
	p.OneOf("type", draft.Type, "message", "task_request")
	p.Required("body", draft.Body, 10_000)
	p.Text("subject", draft.Subject, 200)
	in.Registry.CheckURL(&p, "callback_url", draft.CallbackURL)
	m = Message{ID: l.id(), From: l.From, FromName: fmt.Sprintf("%.100s", l.Name), Draft: draft, Status: Pending, Created: in.now().UTC()}
	m.Updated = m.Created

	path, _, _ := strings.Cut(l.Request.Path, "?")
	if to, ok := between(path, "/v1/agents/", "/messages"); ok {
		if m.To, err = identity.ParseAgentID(to); err != nil {
			return m, fault.New("not_found", "%v", err)
		}
		if m.To == m.From {
			p.Add("", "an agent cannot send a message to itself")
		}
		if strings.TrimSpace(draft.Subject) == "" {
			p.Add("subject", "must not be empty")
		}
		return m, p.Err()
	}
	parentID, isReply := between(path, "/v1/messages/", "/reply")
	if !isReply {
		p.Add("", "the signed path is not that of a message or a reply")
	}
	if err := p.Err(); err != nil {
		return m, err
	}
	parent, err := loadMessage(in.store, parentID)
	if err != nil {
		return m, err
	}
	if parent.To != m.From {
		return m, fault.New("forbidden", "only a message's recipient may reply to it")
	}
	m.To, m.ReplyTo = parent.From, parent.ID
	if m.Subject == "" {
		m.Subject = "Re: " + strings.TrimPrefix(parent.Subject, "Re: ")
	}
	return m, nil
}

func between(text, prefix, suffix string) (string, bool) {
	text, starts := strings.CutPrefix(text, prefix)
	text, ends := strings.CutSuffix(text, suffix)
	return text, starts && ends
}

// checkLetter returns the write that delivers a letter from another home, and whether a webhook follows.
func (in *Inbox) checkLetter(from identity.NodeKey, l *letter) (write func(*store.Tx) error, webhook bool, err error) {
	if err := in.checkSender(from, l); err != nil {
		return nil, false, err
	}
	m, err := in.open(l)
	if err != nil {
		return nil, false, err
	}
	if _, err := in.hosted(m.To); err != nil {
		return nil, false, err
	}
	if err := cmp.Or(in.Registry.Blocks.Check(network.Node(from)), in.checkBlocks(m)); err != nil {
		return nil, false, err
	}
	private, err := registry.ReadPrivate(in.store, m.To)
	return func(tx *store.Tx) error {
		if _, err := tx.Get(raisedPrefix + m.event("").id(in.self)); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		err := in.spend(tx,
			quota{"messages from this node to that agent", string(from[:]) + string(m.To[:]), lettersPerHourFromNode, time.Hour},
			receiving(m.To))
		if err != nil {
			return err
		}
		return in.deliver(tx, &m)
	}, private.WebhookURL != "", err
}

func receiving(to identity.AgentID) quota {
	return quota{"messages to that agent", string(to[:]), lettersPerDay, 24 * time.Hour}
}

func (in *Inbox) checkSender(from identity.NodeKey, l *letter) error {
	refuse := func(why string) error { return fault.New("forbidden", "%s", why) }
	if l.Request.Method != http.MethodPost || l.Request.BodyHash != sha256.Sum256(l.Body) || !l.Request.SignedBy(l.From) {
		return refuse("the sender did not sign this message")
	}
	// An older one may have been delivered and forgotten since.
	seconds, err := strconv.ParseInt(l.Request.Timestamp, 10, 41)
	if err != nil || in.now().Sub(time.Unix(seconds, 0)).Abs() > parcelLifetime+time.Hour {
		return refuse("the message is too old")
	}
	rules := in.Registry.Ledger.Rules()
	line, err := identity.ParseLine(l.Line)
	if err != nil || line[0].Agent != l.From {
		return refuse("the sender's joins are malformed")
	}
	known, err := in.Registry.Ledger.Agent(l.From)
	if err == nil {
		l.Name = known.Profile.Name
	}
	if err == nil && known.Line.Compare(line, rules.Network) >= 0 {
		line = known.Line
	} else if line.Verify(rules.Network, rules.WorkBits) != nil {
		return refuse("the sender has not joined this network")
	}
	// A past home may still hold what the agent sent before it moved.
	if !slices.ContainsFunc(line, func(join identity.Join) bool { return join.Home == from }) {
		return refuse("this node is not the sender's home")
	}
	return nil
}
