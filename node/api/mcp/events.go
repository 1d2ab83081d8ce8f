package mcp

import (
	"bytes"
	"errors"
	"strings"
)

// event is one server-sent event.
type event struct {
	Name string `json:"event,omitempty"`
	Data string `json:"data"`
	// Cut marks data that was longer than a reply may be. read_result has all of it.
	Cut bool `json:"cut,omitzero"`
}

// events parses a stream as it is written, and keeps what fits in one reply.
type events struct {
	from int
	each func(event)
	// read is set once the whole stream has come, and full when a reply can hold no more.
	read, full bool

	kept        []event
	count, size int

	line    []byte
	afterCR bool
	current event
	hasData bool
}

var errFull = errors.New("the reply is full")

func (e *events) Write(p []byte) (int, error) {
	for _, b := range p {
		endsCRLF := b == '\n' && e.afterCR
		e.afterCR = b == '\r'
		switch {
		case endsCRLF:
		case b == '\r' || b == '\n':
			e.endLine()
			if e.full {
				return 0, errFull
			}
		case len(e.line)+len(e.current.Data) < longestText:
			e.line = append(e.line, b)
		default:
			e.current.Cut = true
		}
	}
	return len(p), nil
}

func (e *events) endLine() {
	name, value, _ := bytes.Cut(e.line, []byte(":"))
	switch text := strings.TrimPrefix(string(value), " "); {
	case string(name) == "event":
		e.current.Name = text
	case string(name) == "data" && e.hasData:
		e.current.Data += "\n" + text
	case string(name) == "data":
		e.current.Data, e.hasData = text, true
	case len(e.line) == 0:
		e.dispatch()
	}
	e.line = e.line[:0]
}

func (e *events) dispatch() {
	const overhead = len(`{"data":""},`)
	next, hasData := e.current, e.hasData
	e.current, e.hasData = event{}, false
	if !hasData {
		return
	}
	if e.count >= e.from {
		e.size += len(next.Name) + len(next.Data) + overhead
		e.full = e.size > longestText && len(e.kept) > 0
		if e.full {
			return
		}
		e.kept = append(e.kept, next)
		e.each(next)
	}
	e.count++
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
