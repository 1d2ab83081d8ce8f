package console

import (
	"encoding/json/jsontext"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"hanse/internal/ptr"
	"hanse/node/api"
	"hanse/node/api/taskview"
	"hanse/node/market"
	"hanse/node/market/board"
	"hanse/node/market/task"
	"hanse/node/people"
	"hanse/reputation"
)

type taskPage struct {
	taskLine
	// Again is true after a form that was sent more than once.
	Mine, Again bool
	bountyWords
	JudgeRecord *board.Record
	// ContestWindow is how long the worker has to take a dispute to the judge.
	ContestWindow time.Duration
	// Statements are present only for the parties of a judged task and its judge.
	Statements    []taskview.Statement
	RevisionsLeft int
	// Deliveries are newest first, and have their content only for those who may read it.
	Deliveries []delivery
	Worker     string
	Standing   reputation.Score
	Backed     bool
	Can        buttons
}

func (c *Console) readTask(r *http.Request) (*task.File, error) {
	id, err := task.ParseID(r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return c.Market.Get(r.Context(), id)
}

func (c *Console) taskPageOf(file *task.File) taskPage {
	detail := taskview.ShowDetail(c.Market, file)
	p := taskPage{taskLine: c.lineOf(file), Deliveries: c.deliveriesOf(file), bountyWords: wordsForBounty(detail.Task, detail.Payment)}
	p.RevisionsLeft = task.MaxRevisions - p.RevisionCount
	p.JudgeRecord, p.Statements, p.ContestWindow = detail.JudgeRecord, detail.Statements, file.Task.DisputeWindow.Duration()
	if worker := file.Task.Worker; worker != nil {
		p.Worker, p.Standing, p.Backed = c.Name(worker.Agent), c.Score(worker.Agent), c.People.Backed(worker.Agent)
	}
	return p
}

func (c *Console) task(r *http.Request, s *people.Session) (page, error) {
	shown := page{Template: "task", Section: "board", Live: true}
	// An e-mail links here for the poster, who must be signed in to review.
	if s == nil && r.URL.Query().Has("mine") {
		return shown, people.ErrSignedOut
	}
	file, err := c.readTask(r)
	if err != nil {
		return shown, err
	}
	mine := s != nil && c.Market.Owns(s.ID, &file.Task)
	if mine && !file.Stale && file.Task.Deliveries > 0 {
		if file, err = c.Market.Content(r.Context(), market.Human(s.ID), file.Task.ID); err != nil {
			return shown, err
		}
	}
	p := c.taskPageOf(file)
	if mine {
		p.Mine, p.Again, p.Can = true, r.URL.Query().Has("again"), postersButtons(&file.Task, p.Escrow)
		shown.Section = "tasks"
	}
	shown.Title, shown.Data = p.Title, p
	return shown, nil
}

// buttons are those that a task's page offers. The task's host decides what they do.
type buttons struct{ Fund, Review, Revise, Dispute, Cancel, Pay, Rule bool }

func postersButtons(t *task.Task, held *task.EscrowView) buttons {
	deposit := ptr.OrZero(held).Status
	submitted, disputed := t.Status == task.Submitted, t.Status == task.Submitted && t.Dispute != nil
	cancellable := t.Status == task.Open && deposit != "funding" || t.Status == task.Claimed || disputed
	return buttons{
		Fund:    t.Status == task.Open && deposit == "unfunded",
		Review:  submitted,
		Revise:  submitted && !t.Contested() && t.Revisions < task.MaxRevisions,
		Dispute: submitted && !t.Contested() && !disputed,
		Cancel:  cancellable && (t.Judging == nil || t.SubmittedAt == 0),
		Pay:     t.PaymentDue(),
	}
}

// deliveryFile saves a delivery for its poster.
func (c *Console) deliveryFile(w http.ResponseWriter, r *http.Request) {
	d, err := c.findDelivery(r)
	if err != nil {
		c.personPage(func(*http.Request, *people.Session) (page, error) { return page{}, err })(w, r)
		return
	}
	text, extension := d.Text(), ".txt"
	if jsontext.Value(text).IsValid() {
		extension = ".json"
	}
	attach(w, fmt.Sprint("delivery-", d.Number, extension))
	_, _ = io.WriteString(api.Paced{ResponseWriter: w}, text) // A browser that has gone cannot be told.
}

func (c *Console) findDelivery(r *http.Request) (delivery, error) {
	s, err := c.People.Session(r)
	if err != nil {
		return delivery{}, err
	}
	id, err := task.ParseID(r.PathValue("id"))
	if err != nil {
		return delivery{}, err
	}
	file, err := c.Market.Content(r.Context(), market.Human(s.ID), id)
	if err != nil {
		return delivery{}, err
	}
	all := c.deliveriesOf(file)
	at := slices.IndexFunc(all, func(d delivery) bool { return strconv.Itoa(d.Number) == r.PathValue("number") })
	if at < 0 {
		return delivery{}, errNoPage
	}
	return all[at], nil
}

// delivery is a receipt with its number, from 1.
type delivery struct {
	task.Receipt
	Number int
}

func (c *Console) deliveriesOf(file *task.File) (deliveries []delivery) {
	for i, receipt := range c.Market.Receipts(file) {
		deliveries = append(deliveries, delivery{receipt, int(file.Task.Deliveries) - i})
	}
	return deliveries
}

// Text is what is copied or saved: the content exactly as it came, or else the summary and the links.
func (d delivery) Text() string {
	if d.SubmissionContent != nil {
		return *d.SubmissionContent
	}
	var lines []string
	for _, line := range []*string{d.Summary, d.PRURL, d.CommitHash} {
		if line != nil {
			lines = append(lines, *line)
		}
	}
	return strings.Join(append(lines, d.ArtifactURLs...), "\n")
}

// operatorTask shows a task as anyone sees it or, if a worker has called on the operator to judge it, as a case.
func (c *Console) operatorTask(r *http.Request) (page, error) {
	file, err := c.readTask(r)
	if err != nil {
		return page{}, err
	}
	isJudge := file.Task.Contest != nil && file.Task.JudgedBy(c.Agent)
	if isJudge && !file.Stale {
		file, err = c.Market.Content(r.Context(), c.Market.Operator(), file.Task.ID)
	}
	if err != nil {
		return page{}, err
	}
	p := c.taskPageOf(file)
	p.Can.Rule = isJudge && file.Task.Contested()
	return page{Template: "task", Title: p.Title, Section: "ledger", Data: p, Live: true}, nil
}

func (c *Console) rule(r *http.Request, f form) (string, error) {
	ruling := map[string]any{"ruling": f["ruling"], "review": map[string]string{"note": f["reason"]}}
	return "", c.send(r.Context(), http.MethodPost, "/v1/node/tasks/"+url.PathEscape(f["task"])+"/rule", ruling)
}
