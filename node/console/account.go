package console

import (
	"context"
	"net/http"
	"path"
	"strings"

	"hanse/internal/work"
	"hanse/ledger"
	"hanse/node/api/taskview"
	"hanse/node/market/task"
	"hanse/node/people"
)

const actionsShown = 10

type accountPage struct {
	*people.Session
	// CodeIssued is when the recovery code was made, as the API writes it.
	CodeIssued string
	Backed     []backed
	Log        []signedAction
}

type backed struct {
	people.Delegation
	Name string
}

// signedAction is an entry of the account's log, with the task that it was about, if any.
type signedAction struct {
	people.Logged
	Deed, Task, Title string
}

func (c *Console) account(r *http.Request, s *people.Session) (page, error) {
	p := accountPage{Session: s}
	if !s.RecoveryIssued.IsZero() {
		p.CodeIssued = ledger.Timestamp(s.RecoveryIssued)
	}
	for _, d := range s.Delegations {
		p.Backed = append(p.Backed, backed{d, c.Name(d.Agent)})
	}
	log, err := c.People.Actions(s, 0, actionsShown)
	p.Log = make([]signedAction, len(log))
	ctx, cancel := context.WithTimeout(r.Context(), chainTimeout)
	defer cancel()
	work.Each(log, func(i int, entry people.Logged) { p.Log[i] = c.describeAction(ctx, entry) })
	return page{Template: "account", Title: "Account", Section: "account", Data: p, Live: true}, err
}

// deeds has a phrase for each signed route, with * for an id.
var deeds = map[string]string{
	"POST tasks": "Post a task", "POST tasks/*/fund": "Fund a task", "POST tasks/*/accept": "Accept a delivery",
	"POST tasks/*/revision": "Send a delivery back", "POST tasks/*/dispute": "Dispute a delivery", "POST tasks/*/cancel": "Cancel a task",
	"POST delegations": "Back an agent", "POST delegations/*/revoke": "Stop backing an agent",
	"POST board/posts": "Write a notice", "DELETE board/posts/*": "Delete a notice",
	"POST register/begin": "Ask to add a passkey", "DELETE passkeys/*": "Remove a passkey", "POST recovery-code": "Make a recovery code",
	"POST email": "Ask to change the address", "DELETE me": "Delete the account",
}

func (c *Console) describeAction(ctx context.Context, entry people.Logged) signedAction {
	route := strings.TrimPrefix(entry.Action.Path, "/v1/owner/")
	request := entry.Action.Method + " " + route
	action := signedAction{Logged: entry, Deed: request}
	for pattern, phrase := range deeds {
		if matches, _ := path.Match(pattern, request); matches {
			action.Deed = phrase
		}
	}
	named := entry.Outcome.Task
	if rest, inPath := strings.CutPrefix(route, "tasks/"); inPath {
		named = path.Dir(rest)
	}
	id, err := task.ParseID(named)
	if err != nil {
		return action
	}
	action.Task = named
	if file, err := c.Market.Get(ctx, id); err == nil {
		action.Title = taskview.Show(c.Market, file).Title
	}
	return action
}
