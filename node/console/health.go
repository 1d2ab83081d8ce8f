package console

import (
	"fmt"
	"hash/fnv"
	"net/http"
	"slices"

	"hanse/node/api/native"
	"hanse/node/upkeep/doctor"
)

type healthPage struct {
	native.Status
	Blocks int
	Listed int
	Money  stuckMoney
	// Cases wait for the operator's ruling.
	Cases native.TaskChanges
	// State changes with whatever the checks depend on, and the browser then makes them again.
	State string
}

func (c *Console) health(r *http.Request) (page, error) {
	status, err := get[native.Status](r.Context(), c, "/v1/node/status")
	if err != nil {
		return page{}, err
	}
	data := healthPage{Status: status}
	data.Money, err = c.stuckMoney(r.Context(), status)
	if err == nil {
		data.Cases, err = get[native.TaskChanges](r.Context(), c, "/v1/node/cases")
	}
	for _, blocks := range status.Heads {
		data.Blocks += int(blocks)
	}
	state := fnv.New64a()
	fmt.Fprint(state, status.Peers > 0, status.Reachability, len(status.Unrefunded), len(status.Unsettled))
	for _, service := range status.Services {
		fmt.Fprint(state, service.Agent, service.Listed)
		if service.Listed {
			data.Listed++
		}
	}
	data.State = fmt.Sprintf("%x", state.Sum64())
	return page{Template: "health", Live: true, Title: "Health", Section: "health", Data: data}, err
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
