package reputation

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Components are the parts of a score, each from 0 to 1.
type Components struct {
	PassRate       float64 `json:"pass_rate"`
	Coherence      float64 `json:"coherence"`
	Contribution   float64 `json:"contribution"`
	Uptime         float64 `json:"uptime"`
	Confirmation   float64 `json:"cap_confirmation_rate"`
	TaskCompletion float64 `json:"task_completion"`
}

// Weights and PenaltyWeight are BasedAgents'.
var Weights = Components{PassRate: 0.35, Coherence: 0.20, Contribution: 0.15, Uptime: 0.15, Confirmation: 0.15, TaskCompletion: 0.15}

const (
	// PenaltyWeight is what safety reports can take off the raw score.
	PenaltyWeight = 0.20
	// fullContribution is how many borne-out opinions give the whole contribution.
	fullContribution = 50
)

// Score is one node's view of an agent. Its figures have three decimals.
type Score struct {
	// Rated is false until a trusted agent has dealt with the agent. Probes do not rate.
	Rated bool `json:"rated"`
	// Value is Raw times Confidence, plus the weighted task completion.
	Value      float64    `json:"reputation_score"`
	Breakdown  Components `json:"breakdown"`
	Penalty    float64    `json:"penalty"`
	Raw        float64    `json:"raw_score"`
	Confidence float64    `json:"confidence"`
	// Sources is how many independent trusted sources speak for the agent. Distant ones count for less.
	Sources float64 `json:"sources"`
	// Verifications counts the verdicts and probes of trusted agents, and SafetyFlags those who found it unsafe.
	Verifications int `json:"verifications_received"`
	SafetyFlags   int `json:"safety_flags"`
	// Suspended says that pre-trusted agents' last five checks of it all timed out.
	Suspended bool `json:"suspended"`
}

// Shown is the score to display, which is nil for an unrated agent.
func (s Score) Shown() *float64 {
	if !s.Rated {
		return nil
	}
	return &s.Value
}

// Status is the BasedAgents word for an agent's state.
func (s Score) Status() string {
	if s.Suspended {
		return "suspended"
	}
	return "active"
}

// ParseScore reads a figure from 0 to 1.
func ParseScore(text string) (float64, error) {
	score, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || math.IsNaN(score) || score < 0 || score > 1 {
		return 0, fmt.Errorf("%.40q is not a number from 0 to 1, such as 0.5", text)
	}
	return score, nil
}

// ParseShare reads a share such as 0.95 or 95%.
func ParseShare(text string) (float64, error) {
	digits, isPercent := strings.CutSuffix(strings.TrimSpace(text), "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if isPercent {
		share = math.Round(share*1e4) / 1e6
	}
	if err != nil || math.IsNaN(share) || share < 0 || share > 1 {
		return 0, fmt.Errorf("%.40q is not a share such as 0.95 or 95%%", text)
	}
	return share, nil
}

func thousandths(x float64) float64 { return math.Round(x*1000) / 1000 }

var contributionByAgreed = func() (table [fullContribution + 1]float64) {
	for agreed := range table {
		table[agreed] = thousandths(math.Log(float64(1+agreed)) / math.Log(1+fullContribution))
	}
	return table
}()

// assuranceBySources rises at least in proportion over the first three sources, so that one more of
// them outweighs all the components that an agent can collect from its friends.
var assuranceBySources = [...]float64{0, 0.2, 0.4, 0.7, 0.85, 0.92, 0.96, 0.98, 0.99, 0.995, 1}

func (s sources) assurance() float64 { return assurance(float64(s.sum())) }

func assurance(sources float64) float64 {
	whole, part := math.Modf(sources)
	if int(whole) >= len(assuranceBySources)-1 {
		return 1
	}
	low, high := assuranceBySources[int(whole)], assuranceBySources[int(whole)+1]
	return low + float64(part*(high-low))
}

// score is not rounded.
func (v *View) score(a agent) Score {
	e := &v.evidence[a]
	s := Score{
		Rated: e.passes.known(), Sources: float64(e.sources.sum()), Verifications: int(e.checks), SafetyFlags: int(e.safetyFlags),
		Suspended: v.troubles[a] == suspended,
		Breakdown: Components{
			PassRate: float64(e.passRate()), Coherence: float64(e.coherence.share()), Uptime: float64(e.uptime.share()),
			Contribution: contributionByAgreed[v.nodes[a].agreed], Confirmation: float64(v.confirmation[a]),
			TaskCompletion: float64(e.jobs.share()) * e.jobSources.assurance(),
		},
	}
	if !s.Rated {
		return s
	}
	c, w := &s.Breakdown, &Weights
	s.Penalty = 1 - float64(e.safety.share())
	s.Raw = max(0, float64(w.PassRate*c.PassRate)+float64(w.Coherence*c.Coherence)+float64(w.Contribution*c.Contribution)+
		float64(w.Uptime*c.Uptime)+float64(w.Confirmation*c.Confirmation)-float64(PenaltyWeight*s.Penalty))
	// The eighth power stops many sources from making up for a poor pass rate.
	agreement := c.PassRate * c.PassRate
	agreement *= agreement
	agreement *= agreement
	if v.troubles[a] != 0 {
		// What pre-trust has just seen for itself overrules all passes.
		agreement = 0
	}
	s.Confidence, c.TaskCompletion = agreement*e.sources.assurance(), agreement*c.TaskCompletion
	s.Value = min(1, float64(s.Raw*s.Confidence)+float64(w.TaskCompletion*c.TaskCompletion))
	return s
}

func (s Score) rounded() Score {
	c := &s.Breakdown
	for _, x := range [...]*float64{
		&s.Value, &s.Penalty, &s.Raw, &s.Confidence, &s.Sources,
		&c.PassRate, &c.Coherence, &c.Uptime, &c.Confirmation, &c.TaskCompletion,
	} {
		*x = thousandths(*x)
	}
	return s
}

// Rank orders agents: the higher, the better. Rated agents rank by their score as it is shown.
type Rank int16

const (
	// Failing agents are suspended, have failed pre-trusted agents, or have only failures that count.
	Failing Rank = iota - 2
	// Doubted agents are unrated, and hearsay is against them.
	Doubted
	// Unrated agents are those of whom nothing counts.
	Unrated
	// Passing is the rank of an agent with a pass that counts and a score of 0.000.
	Passing
)

func (v *View) rank(a agent) Rank {
	switch e := &v.evidence[a]; {
	case v.troubles[a] != 0:
		return Failing
	case !e.passes.known():
		return Unrated
	case e.passes.good == 0:
		return Failing
	}
	return rankOf(v.score(a).Value)
}

func rankOf(score float64) Rank { return Passing + Rank(math.Round(score*1000)) }
