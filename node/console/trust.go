package console

import (
	"cmp"
	"fmt"
	"slices"

	"hanse/ledger/identity"
	"hanse/node/trust"
	"hanse/reputation"
)

// The picture's measures, in pixels.
const (
	boxWidth, boxHeight = 136, 66
	columnStep, rowStep = 156, 78
	margin              = 4

	// mostDrawn is how many reports it follows back to pre-trust.
	mostDrawn = 8
	// mostOfAName fills the three lines of a box.
	mostOfAName = 40
)

// picture draws trust flowing from left to right: from pre-trust, along the strongest paths, to one agent.
type picture struct {
	Width, Height int
	Boxes         []box
	Arrows        []arrow
}

func (picture) BoxWidth() int  { return boxWidth }
func (picture) BoxHeight() int { return boxHeight }

type box struct {
	ID identity.AgentID
	// Class is root, voucher, ignored or target.
	Name, Class string
	X, Y        int
	column      int
}

type arrow struct {
	// Class is vouches, passed, failed or ignored.
	Path, Class, Says string
	Width             float64
	from, to          identity.AgentID
}

func drawTrust(w trust.Why, name string) picture {
	var p picture
	columns := 0
	place := func(id identity.AgentID, column int, class string) {
		if !slices.ContainsFunc(p.Boxes, func(b box) bool { return b.ID == id }) {
			p.Boxes, columns = append(p.Boxes, box{ID: id, Name: nameIn(w, id), Class: class, column: column}), max(columns, column+1)
		}
	}
	link := func(a arrow) {
		if !slices.ContainsFunc(p.Arrows, func(b arrow) bool { return b.from == a.from && b.to == a.to }) {
			p.Arrows = append(p.Arrows, a)
		}
	}
	follow := func(path []identity.AgentID) {
		for i, id := range path {
			if i == 0 {
				place(id, 0, "root")
				continue
			}
			place(id, i, "voucher")
			link(arrow{from: path[i-1], to: id, Class: "vouches", Width: 1.5, Says: "vouches for it"})
		}
	}
	var unheard []identity.AgentID
	for _, report := range w.Reports[:min(len(w.Reports), mostDrawn)] {
		if report.Author == w.Agent {
			continue
		}
		if report.Hearing == reputation.Counted && !slices.Contains(report.Through, w.Agent) {
			follow(append(slices.Clone(report.Through), report.Author))
		} else {
			unheard = append(unheard, report.Author)
		}
		link(arrow{from: report.Author, to: w.Agent, Class: classOf(report), Width: 1.5 + 3.5*report.Share, Says: report.Summary()})
	}
	for _, id := range unheard {
		place(id, max(0, columns-1), "ignored")
	}
	if len(p.Boxes) == 0 {
		return p
	}
	p.Boxes = append(p.Boxes, box{ID: w.Agent, Name: cut(mostOfAName, name), Class: "target", column: columns})
	p.layOut(columns + 1)
	return p
}

// nameIn does not let another agent pass for the operator by its name.
func nameIn(w trust.Why, id identity.AgentID) string {
	if id == w.Self {
		return "You"
	}
	return "“" + cut(mostOfAName, cmp.Or(w.Names[id], "unnamed")) + "”"
}

func classOf(report reputation.Testimonial) string {
	switch {
	case report.Hearing != reputation.Counted:
		return "ignored"
	case report.Unsafe, report.Verdict != "" && report.Verdict != reputation.Pass, report.Calls.Failed+report.Jobs.Failed > report.Calls.Passed+report.Jobs.Passed:
		return "failed"
	}
	return "passed"
}

// layOut gives each path its own rows, so that no arrow runs behind a box.
func (p *picture) layOut(columns int) {
	at, target := map[identity.AgentID]*box{}, &p.Boxes[len(p.Boxes)-1]
	for i := range p.Boxes {
		at[p.Boxes[i].ID] = &p.Boxes[i]
	}
	rows := 0
	var arrange func(b *box)
	arrange = func(b *box) {
		first := rows
		b.X, b.Y = margin+b.column*columnStep, margin+rows*rowStep
		if slices.ContainsFunc(p.Arrows, func(a arrow) bool { return a.from == b.ID && a.to == target.ID }) {
			rows++
		}
		for _, a := range p.Arrows {
			if a.from == b.ID && a.to != target.ID {
				arrange(at[a.to])
			}
		}
		rows = max(rows, first+1)
	}
	for i := range p.Boxes {
		if b := &p.Boxes[i]; b.Class == "root" || b.Class == "ignored" {
			arrange(b)
		}
	}
	p.Width, p.Height = 2*margin+(columns-1)*columnStep+boxWidth, 2*margin+(rows-1)*rowStep+boxHeight
	target.X, target.Y = margin+target.column*columnStep, (p.Height-boxHeight)/2
	for i, a := range p.Arrows {
		from, to := at[a.from], at[a.to]
		// It runs level until the last gap, and bends there.
		bend, fromY, toY := to.X-columnStep+boxWidth, from.Y+boxHeight/2, to.Y+boxHeight/2
		middle := (bend + to.X) / 2
		p.Arrows[i].Path = fmt.Sprintf("M%d %dH%dC%d %d %d %d %d %d", from.X+boxWidth, fromY, bend, middle, fromY, middle, toY, to.X, toY)
	}
}
