package console

import (
	"encoding/json/jsontext"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"hanse/node/api/taskview"
	"hanse/node/market"
	"hanse/node/market/task"
	"hanse/node/people"
	"hanse/reputation"
)

type taskPage struct {
	taskLine
	// Again is true after a form that was sent more than once.
	Mine, Again bool
	bountyWords
	RevisionsLeft int
	// Deliveries are newest first, and have their content only for those who may read it.
	Deliveries []delivery
	Worker     string
	Standing   reputation.Score
	Backed     bool
	Can        struct{ Fund, Review, Revise, Dispute, Cancel, Pay bool }
}

func (c *Console) task(r *http.Request, s *people.Session) (page, error) {
	shown := page{Template: "task", Section: "board", Live: true}
	// An e-mail links here for the poster, who must be signed in to review.
	if s == nil && r.URL.Query().Has("mine") {
		return shown, people.ErrSignedOut
	}
	id, err := task.ParseID(r.PathValue("id"))
	if err != nil {
		return shown, err
	}
	file, err := c.Market.Get(r.Context(), id)
	if err != nil {
		return shown, err
	}
	mine := s != nil && c.Market.Owns(s.ID, &file.Task)
	if mine && !file.Stale && file.Task.Deliveries > 0 {
		if file, err = c.Market.Content(r.Context(), market.Human(s.ID), id); err != nil {
			return shown, err
		}
	}
	t, p := &file.Task, taskPage{taskLine: c.lineOf(file), Mine: mine, Deliveries: c.deliveriesOf(file), Again: mine && r.URL.Query().Has("again")}
	p.bountyWords, p.RevisionsLeft = wordsForBounty(p.View, taskview.PaymentViewOf(file, p.View)), task.MaxRevisions-p.RevisionCount
	if t.Worker != nil {
		p.Worker, p.Standing, p.Backed = c.Name(t.Worker.Agent), c.Score(t.Worker.Agent), c.People.Backed(t.Worker.Agent)
	}
	if mine {
		// These choose the buttons. The task's host decides.
		can, disputed := &p.Can, t.Status == task.Submitted && t.Dispute != nil
		can.Review, can.Pay = t.Status == task.Submitted, t.PaymentDue()
		can.Revise, can.Dispute = can.Review && p.RevisionsLeft > 0, can.Review && !disputed
		can.Fund = t.Status == task.Open && p.Escrow != nil && p.Escrow.Status == "unfunded"
		funding := p.Escrow != nil && p.Escrow.Status == "funding"
		can.Cancel = t.Status == task.Open && !funding || t.Status == task.Claimed || disputed
		shown.Section = "tasks"
	}
	shown.Title, shown.Data = p.Title, p
	return shown, nil
}

// publicTask shows the operator a task as anyone sees it.
func (c *Console) publicTask(r *http.Request) (page, error) {
	shown, err := c.task(r, nil)
	shown.Section = "ledger"
	return shown, err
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
	file := &attachment{to: w, name: fmt.Sprint("delivery-", d.Number, extension)}
	_, _ = io.WriteString(file, text) // A browser that has gone cannot be told.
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
