package console

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"hanse/ledger/identity"
	"hanse/node/api/native"
)

const chainsPerPage = 100

type chainsPage struct {
	native.Overview
	// Count is of all chains, and Next is the offset of the following page, if there is one.
	Count, Next int
}

// whole reads a number from the query, and gives zero for anything else.
func whole(r *http.Request, name string) int {
	n, err := strconv.ParseUint(r.URL.Query().Get(name), 10, 31)
	if err != nil {
		return 0
	}
	return int(n)
}

func (c *Console) chains(r *http.Request) (page, error) {
	held, err := get[native.Overview](r.Context(), c, "/v1/node/ledger")
	o := chainsPage{Overview: held, Count: len(held.Chains)}
	offset := min(whole(r, "offset"), o.Count)
	o.Chains = o.Chains[offset:]
	if len(o.Chains) > chainsPerPage {
		o.Chains, o.Next = o.Chains[:chainsPerPage], offset+chainsPerPage
	}
	return page{Template: "chains", Live: true, Title: "Ledger", Section: "ledger", Data: o}, err
}

type entriesPage struct {
	native.Entries
	Query  native.EntryQuery
	Epochs []uint32
	// Name is the agent's, on a page of one agent's entries.
	Name string
}

// Epoch is the one that the page shows.
func (p entriesPage) Epoch() uint32 {
	if shown := p.Entries.Entries; len(shown) > 0 {
		return shown[0].Epoch
	}
	return p.Query.Epoch
}

// entries shows one chain or, under an agent's path, what that agent did on its home's.
func (c *Console) entries(r *http.Request) (page, error) {
	shown := page{Template: "entries", Title: "Ledger", Section: "ledger", Live: true}
	p := entriesPage{Query: native.EntryQuery{Epoch: uint32(whole(r, "epoch")), To: uint64(whole(r, "to")), Limit: pageSize}}
	var err error
	if agent := r.PathValue("agent"); agent != "" {
		p.Query.Agent, err = identity.ParseAgentID(agent)
		p.Name = cmp.Or(c.Name(p.Query.Agent), short(agent))
	} else {
		err = p.Query.Node.UnmarshalText([]byte(r.PathValue("node")))
	}
	if err != nil {
		return shown, errNoPage
	}
	if p.Entries, err = native.Do[native.Entries](r.Context(), c.API, http.MethodPost, "/v1/node/ledger/entries", p.Query); err != nil {
		return shown, err
	}
	slices.Reverse(p.Entries.Entries)
	held, err := get[native.Overview](r.Context(), c, "/v1/node/ledger")
	for _, chain := range held.Chains {
		if chain.Node == p.Node {
			p.Epochs = chain.Epochs
		}
	}
	shown.Data = p
	return shown, err
}

// phrase is a piece of a sentence. One that is an id has its page in Link.
type phrase struct{ Text, Link, Name string }

var mention = regexp.MustCompile(`\b(ag_|task_|12D3Koo)[0-9A-Za-z]{30,}\b`)

// Phrases cuts an entry's sentence at the agents, tasks and nodes that it names.
func (c *Console) Phrases(sentence string) (phrases []phrase) {
	start := 0
	for _, at := range mention.FindAllStringIndex(sentence, -1) {
		id := phrase{Text: sentence[at[0]:at[1]]}
		agent, err := identity.ParseAgentID(id.Text)
		switch {
		case err == nil:
			id.Link, id.Name = root+"agents/"+id.Text, cut(mostOfAName, c.Name(agent))
		case strings.HasPrefix(id.Text, "task_"):
			id.Link = root + "tasks/" + id.Text
		default:
			id.Link = root + "ledger/" + id.Text
		}
		phrases = append(phrases, phrase{Text: sentence[start:at[0]]}, id)
		start = at[1]
	}
	return append(phrases, phrase{Text: sentence[start:]})
}
