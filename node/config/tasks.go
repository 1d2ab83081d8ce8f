package config

import (
	"errors"
	"fmt"
	"time"

	"hanse/internal/money"
	"hanse/ledger/identity"
)

// HouseRole is the role of a node that holds other people's bounties.
const HouseRole = "house"

// Tasks is the task market.
type Tasks struct {
	Houses         []string `toml:"houses" comment:"The peer ids of the houses that this node trusts with bounties, best first. Empty follows the network file."`
	MinBounty      Dollars  `toml:"min_bounty" comment:"The least and the most that a bounty posted or held here may be, in USD."`
	MinHumanBounty Dollars  `toml:"min_human_bounty"`
	MaxBounty      Dollars  `toml:"max_bounty"`
	PerHour        int      `toml:"per_hour" comment:"How many tasks each agent here may post in an hour, and how many it may claim. 0 lifts the limit."`
	ClaimWindow    Duration `toml:"claim_window" comment:"The terms of tasks posted here: the time to deliver, the time before a delivery is accepted automatically, and the time before an open dispute is refunded. They can only be shortened."`
	ReviewWindow   Duration `toml:"review_window"`
	DisputeWindow  Duration `toml:"dispute_window"`
	JudgeCommand   string   `toml:"judge_command" comment:"A shell command that rules on the cases of this node's operator. It reads a case as JSON, and prints {\"ruling\": \"pay\" or \"refund\", \"reason\": TEXT}."`
}

// House is for a node with the house role.
type House struct {
	Paused          bool     `toml:"paused" comment:"Take no new deposits. Releases and refunds go on. \"hanse house pause\" does the same without a restart."`
	MinJob          Dollars  `toml:"min_job" comment:"The least price of an escrowed call, in USD. The house pays the gas of two transfers for each."`
	DepositsPerHour int      `toml:"deposits_per_hour" comment:"How many deposits each other node may bring in an hour. 0 lifts the limit."`
	Judge           bool     `toml:"judge" comment:"Offer this node's operator as the judge of the tasks that name no other."`
	ContestWindow   Duration `toml:"contest_window" comment:"For a judged task: the time that its worker has to contest, and then its judge to rule."`
	RulingWindow    Duration `toml:"ruling_window"`
}

const week = 7 * 24 * time.Hour

var (
	defaultTasks = Tasks{
		MinBounty: Dollars{money.USD / 10}, MinHumanBounty: Dollars{money.USD / 10}, MaxBounty: Dollars{1000 * money.USD}, PerHour: 600,
		ClaimWindow: Duration{week}, ReviewWindow: Duration{week}, DisputeWindow: Duration{30 * 24 * time.Hour},
	}
	defaultHouse = House{MinJob: Dollars{money.USD / 100}, DepositsPerHour: 600, ContestWindow: Duration{3 * 24 * time.Hour}, RulingWindow: Duration{week}}
)

// HousesOr returns the houses that the operator named, or else the network's.
func (t Tasks) HousesOr(shared []identity.NodeKey) ([]identity.NodeKey, error) {
	if len(t.Houses) == 0 {
		return shared, nil
	}
	houses := make([]identity.NodeKey, len(t.Houses))
	for i, text := range t.Houses {
		if houses[i].UnmarshalText([]byte(text)) != nil {
			return nil, fmt.Errorf("%q is not a peer id such as `hanse status` shows", text)
		}
	}
	return houses, nil
}

func (t Tasks) validate(house House, check func(setting string, err error)) {
	_, err := t.HousesOr(nil)
	check("tasks.houses", err)
	check("tasks.claim_window", t.ClaimWindow.within(time.Second, defaultTasks.ClaimWindow.Duration))
	check("tasks.review_window", t.ReviewWindow.within(time.Second, defaultTasks.ReviewWindow.Duration))
	check("tasks.dispute_window", t.DisputeWindow.within(time.Second, defaultTasks.DisputeWindow.Duration))
	check("house.contest_window", house.ContestWindow.within(time.Second, defaultTasks.DisputeWindow.Duration))
	check("house.ruling_window", house.RulingWindow.within(time.Second, defaultTasks.DisputeWindow.Duration))
	if min(t.MinBounty.Amount, t.MinHumanBounty.Amount, house.MinJob.Amount) == 0 || max(t.MinBounty.Amount, t.MinHumanBounty.Amount) > t.MaxBounty.Amount {
		check("tasks.min_bounty, tasks.min_human_bounty, house.min_job", errors.New("must be above zero, and no more than tasks.max_bounty"))
	}
	if t.PerHour < 0 || house.DepositsPerHour < 0 {
		check("tasks.per_hour, house.deposits_per_hour", errors.New("must not be negative"))
	}
}
