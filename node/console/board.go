package console

import (
	"net/http"

	"hanse/node/market/board"
	"hanse/node/market/task"
	"hanse/node/people"
)

const openTasksShown = 10

type boardPage struct {
	Posts []people.Post
	Next  string
	// Tasks is for the public, and Accounts for the operator.
	Tasks    []taskLine
	Accounts int
}

func (c *Console) board(r *http.Request, reader *people.Session) (_ page, err error) {
	var p boardPage
	p.Posts, p.Next, err = c.People.Board(reader, r.URL.Query().Get("from"), pageSize)
	p.Tasks = c.linesOf(c.Market.List(r.Context(), board.Filter{Status: task.Open.String(), Limit: openTasksShown}))
	return page{Template: "board", Title: "Board", Section: "board", Data: p, Live: true}, err
}

func (c *Console) moderation(r *http.Request) (_ page, err error) {
	var p boardPage
	if p.Posts, p.Next, err = c.People.Board(nil, r.URL.Query().Get("from"), pageSize); err == nil {
		p.Accounts, err = c.People.Accounts()
	}
	return page{Template: "moderation", Live: true, Title: "People", Section: "people", Data: p}, err
}

func (c *Console) moderate(_ *http.Request, f form) (string, error) {
	return "", c.People.Moderate(f["post"])
}
