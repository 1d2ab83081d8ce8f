package mcp

import (
	"errors"

	"hanse/node/api"
)

// events keeps what fits in one reply of a stream.
type events struct {
	from int
	each func(api.Event)
	// read is set once the whole stream has come, and full when a reply can hold no more.
	read, full  bool
	kept        []api.Event
	count, size int
}

var errFull = errors.New("the reply is full")

func (e *events) take(next api.Event) error {
	const overhead = len(`{"data":""},`)
	if e.count >= e.from {
		e.size += len(next.Name) + len(next.Data) + overhead
		e.full = e.size > longestText && len(e.kept) > 0
		if e.full {
			return errFull
		}
		e.kept = append(e.kept, next)
		e.each(next)
	}
	e.count++
	return nil
}

func (e *events) addTo(r reply) reply {
	if e.count == 0 {
		return r
	}
	r.quote("events", e.kept)
	r.tell("next_event", max(e.count, e.from))
	delete(r.facts, "next")
	if !e.read {
		r.tell("next", "There is more. Use get_call with this id, and with next_event as events_from. Do not call again.")
	}
	return r
}
