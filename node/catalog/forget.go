package catalog

import "hanse/ledger/identity"

// Forget drops what is cached of an agent's listing, after it has proved out of date.
func (c Catalog) Forget(agent identity.AgentID) { c.Directory.Forget(agent) }
