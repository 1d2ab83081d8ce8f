package registry

import (
	"crypto/rand"
	"fmt"
	"strings"
	"time"
)

const (
	funnelPrefix = "registry/funnel/"
	funnelKept   = 90 * 24 * time.Hour
	maxFunnelID  = 64
)

// FunnelCount is how often a step of the task funnel was taken, and in how many funnels.
type FunnelCount struct {
	Count    int `json:"count"`
	Distinct int `json:"distinct_funnels"`
}

func funnelKey(t time.Time) string {
	return fmt.Sprintf("%s%016x", funnelPrefix, max(t.UnixMilli(), 0))
}

// ReportFunnel counts a step that only a client can see.
func (r *Registry) ReportFunnel(client, event, funnel string) error {
	var p Problems
	p.OneOf("event", event, "task_cta_click", "task_composer_view")
	p.Text("funnel_id", funnel, maxFunnelID)
	if err := p.Err(); err != nil {
		return err
	}
	if err := r.Pace(client, "funnel events"); err != nil {
		return err
	}
	return r.Store.SetFor(funnelKey(r.Now())+rand.Text()[:8], []byte(event+"\n"+funnel), funnelKept)
}

// Funnel counts the reported steps since a time.
func (r *Registry) Funnel(since time.Time) (map[string]FunnelCount, error) {
	counts, seen := map[string]FunnelCount{}, map[[2]string]bool{}
	return counts, r.Store.Scan(funnelPrefix, funnelKey(since), func(_ string, value []byte) error {
		event, funnel, _ := strings.Cut(string(value), "\n")
		count := counts[event]
		count.Count++
		if funnel != "" && !seen[[2]string{event, funnel}] {
			seen[[2]string{event, funnel}] = true
			count.Distinct++
		}
		counts[event] = count
		return nil
	})
}
