package config

import (
	"time"

	"hanse/internal/money"
)

// Channels bounds what payment channels may tie up and cost.
type Channels struct {
	MaxLocked  Dollars  `toml:"max_locked" comment:"The most USD that this node keeps in its channels as a buyer, unspent. With 0 it buys without channels."`
	IdleAfter  Duration `toml:"idle_after" comment:"How long a deposit may lie unused before this node takes it back."`
	GasAdvance Dollars  `toml:"gas_advance" comment:"The most USD of gas a day that this node spends, as a seller, on channels that have not earned it back."`
}

var defaultChannels = Channels{MaxLocked: Dollars{5 * money.USD}, IdleAfter: Duration{time.Hour}, GasAdvance: Dollars{money.USD / 2}}
