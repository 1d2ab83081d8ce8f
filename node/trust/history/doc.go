// Package history tests the ledger, gossip and reputation together, over years of simulated time.
package history
