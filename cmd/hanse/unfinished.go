package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"hanse/node/call"
)

// pickUpWithin is how long the same command, run again, takes up a call that it was stopped in.
const pickUpWithin = 24 * time.Hour

// nameCall gives an id to an order that has none. The id stays in the node's folder until done is
// told to forget it, so a command that is killed and run again does not pay a second time. Commands that run at the
// same time get different ids.
func (c *cli) nameCall(order *call.Order) (done func(forget bool)) {
	order.ID = call.NewID()
	folder := filepath.Join(c.dir, "unfinished")
	asked := fmt.Appendf(nil, "%q %q %s", order.Target, order.Capability, order.Input)
	if call.IsURL(order.Target) {
		asked = []byte(order.Hash())
	}
	path := filepath.Join(folder, fmt.Sprintf("%x", sha256.Sum256(asked)))
	_ = os.Mkdir(folder, 0o700) // Without it there is no lock, and the call is simply a new one.
	lock := flock.New(path + ".lock")
	if held, _ := lock.TryLock(); !held {
		return func(bool) {}
	}
	info, missing := os.Stat(path)
	if id, err := os.ReadFile(path); missing == nil && err == nil && len(id) > 0 && time.Since(info.ModTime()) < pickUpWithin {
		order.ID = string(id)
		c.note("Picking up the call %s, which this command was stopped in; run it once more for a new one.", order.ID)
	} else {
		_ = os.WriteFile(path, []byte(order.ID), 0o600)
	}
	return func(forget bool) {
		if forget {
			_, _ = os.Remove(path), os.Remove(lock.Path())
		}
		_ = lock.Close()
	}
}
