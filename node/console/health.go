package console

import (
	"net/http"
	"slices"

	"hanse/node/api/native"
	"hanse/node/upkeep/doctor"
)

type healthPage struct {
	native.Status
	Blocks uint64
	Listed int
}

func (c *Console) health(r *http.Request) (page, error) {
	status, err := get[native.Status](r.Context(), c, "/v1/node/status")
	data := healthPage{Status: status}
	for _, blocks := range status.Heads {
		data.Blocks += blocks
	}
	for _, service := range status.Services {
		if service.Listed {
			data.Listed++
		}
	}
	return page{Template: "health", Title: "Health", Section: "health", Data: data}, err
}

// checks asks peers and the chain, which can take seconds, so the health page loads it afterwards.
func (c *Console) checks(r *http.Request) (page, error) {
	report, err := get[doctor.Report](r.Context(), c, "/v1/node/doctor")
	worstFirst := []doctor.Level{doctor.Fail, doctor.Warn, doctor.OK}
	slices.SortStableFunc(report.Findings, func(a, b doctor.Finding) int {
		return slices.Index(worstFirst, a.Level) - slices.Index(worstFirst, b.Level)
	})
	return page{Template: "checks", Part: true, Data: report}, err
}
