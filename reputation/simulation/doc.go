// Package simulation holds seeded attacks on the real scoring code. It has only tests.
//
// Small versions always run. The tables in docs/internals/scores.md come from
//
//	go test ./reputation/simulation -v -full
package simulation
