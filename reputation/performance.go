package reputation

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"hanse/ledger/identity"
)

// Performance is what the agents that this node trusts saw of a seller. A nil figure is unknown.
type Performance struct {
	// Success is the share of calls and jobs that succeeded, weighted by trust, and Calls is their number.
	Success *float64 `json:"success_rate"`
	Calls   int      `json:"calls"`
	// Rejected counts further calls, whose input the seller refused.
	Rejected int `json:"rejected"`
	// Sources is how many independent trusted sources have dealt with it.
	Sources int `json:"sources"`
	// LatencyMillis is the typical time of a good call.
	LatencyMillis *int64 `json:"latency_ms"`
	// Uptime is the share of calls and probes that it answered.
	Uptime *float64 `json:"uptime"`
}

// SuccessText is such as "98% of 44", or "-".
func (p Performance) SuccessText() string {
	if p.Success == nil {
		return "-"
	}
	return fmt.Sprintf("%s of %d", percent(*p.Success), p.Calls)
}

// LatencyText is such as "120ms", or "-".
func (p Performance) LatencyText() string {
	if p.LatencyMillis == nil {
		return "-"
	}
	latency := time.Duration(*p.LatencyMillis) * time.Millisecond
	if latency > time.Second {
		latency = latency.Round(time.Second / 10)
	}
	return latency.String()
}

// UptimeText is such as "99%", or "-".
func (p Performance) UptimeText() string {
	if p.Uptime == nil {
		return "-"
	}
	return percent(*p.Uptime)
}

// percent rounds down, so that only a flawless record shows 100%.
func percent(share float64) string { return fmt.Sprintf("%d%%", int(math.Round(share*1000))/10) }

// Summary gives the known figures as one phrase.
func (p Performance) Summary() string {
	parts := []string{"no trusted calls yet"}
	if p.Success != nil {
		parts[0] = fmt.Sprintf("%s of %s succeeded", percent(*p.Success), counted(p.Calls, "call"))
	}
	if p.Rejected > 0 {
		parts = append(parts, counted(p.Rejected, "input")+" rejected")
	}
	if p.Sources > 0 {
		parts = append(parts, counted(p.Sources, "independent source"))
	}
	if p.LatencyMillis != nil {
		parts = append(parts, "typically "+p.LatencyText())
	}
	if p.Uptime != nil {
		parts = append(parts, "up "+p.UptimeText())
	}
	return strings.Join(parts, ", ")
}

func counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// Performance takes time in proportion to the number of agents that have spoken of this one, once for each View.
func (v *View) Performance(id identity.AgentID) Performance { return v.history(id).Performance }

// history is a seller's Performance, and what else the order of offers depends on.
type history struct {
	Performance
	passRate float32
	// passes is in calls, with decay. A pin or a verdict is worth ten.
	passes float32
	// unpriced is the part of passes whose value is not known, and worth is the value of the rest, less that of failures.
	unpriced, worth float32
	// rejects is the share of its calls that it rejected.
	rejects float32
	// run is the most good calls in a row that end a pre-trusted buyer's record, and mended is that for one who also saw it fail.
	run, mended float32
	// refused says that a pre-trusted agent has itself rated it a failure, or unsafe.
	refused bool
}

var noHistory history

func (v *View) history(id identity.AgentID) *history {
	target, ok := v.find(id)
	if !ok {
		return &noHistory
	}
	known, ok := v.histories.Load(target)
	if !ok {
		known, _ = v.histories.LoadOrStore(target, v.readHistory(target))
	}
	return known.(*history)
}

// fullWeightCalls is the number of calls beyond which an author's figures weigh no more.
const fullWeightCalls = 100

func (v *View) readHistory(target agent) *history {
	h, e := &history{}, &v.evidence[target]
	if v.nodes[target].parent == nobody {
		// Being pre-trusted stands in for a pin.
		h.passes, h.unpriced = verdictCalls, verdictCalls
	}
	var success, acceptance ratio
	var latencies []sample
	branches := map[agent]bool{}
	for _, d := range v.dealingsWith(target) {
		h.add(&d, v.nodes[d.author].parent == nobody)
		if d.rates() {
			branches[v.branchOf(d.author)] = true
		}
		if calls := d.calls.total(); calls > 0 {
			w := d.trust * min(calls, fullWeightCalls)
			success.add(d.calls.share(), weight{w, w})
		}
		if asked := d.calls.total() + d.rejections; asked > 0 {
			w := d.trust * min(asked, fullWeightCalls)
			acceptance.add(d.calls.total()/asked, weight{w, w})
		}
		for _, s := range d.latencies {
			latencies = append(latencies, sample{s.value, s.weight * d.trust})
		}
	}
	if t := v.troubles[target]; h.refused || t == failing || t == suspended {
		h.mended = 0
	}
	h.passRate, h.Sources = e.passRate(), len(branches)
	h.Success, h.Uptime, h.LatencyMillis = success.shown(), e.uptime.shown(), median(latencies)
	if voice := v.nodes[target].voice; voice != heard && voice != unreached && success.known() {
		// Whoever vouched for it was wrong once already, so only calls speak for it.
		h.passRate = min(h.passRate, success.share())
	}
	if acceptance.known() {
		h.rejects = 1 - acceptance.share()
	}
	return h
}

func (h *history) add(d *dealings, preTrusted bool) {
	h.Calls += d.callCount
	h.Rejected += d.rejectionCount
	h.passes += d.passed
	h.unpriced += d.unpriced
	h.worth += d.worth
	if !preTrusted {
		return
	}
	h.refused = h.refused || d.unsafe || d.ratedFail
	h.run = max(h.run, d.run)
	if d.calls.bad > 0 {
		h.mended = max(h.mended, d.run)
	}
}

func (r ratio) shown() *float64 {
	if !r.known() {
		return nil
	}
	return new(thousandths(float64(r.share())))
}

type sample struct{ value, weight float32 }

func median(samples []sample) *int64 {
	slices.SortStableFunc(samples, func(a, b sample) int { return cmp.Compare(a.value, b.value) })
	var total, below float32
	for _, s := range samples {
		total += s.weight
	}
	for _, s := range samples {
		below += s.weight
		if below >= total/2 {
			return new(int64(s.value))
		}
	}
	return nil
}
