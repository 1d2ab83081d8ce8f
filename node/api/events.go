package api

import "bytes"

// Event is one server-sent event.
type Event struct {
	Name string `json:"event,omitempty"`
	Data string `json:"data"`
	// Cut marks data that was longer than its reader's limit. The call's file has all of it.
	Cut bool `json:"cut,omitzero"`
}

// Events parses a stream of server-sent events as it is written.
type Events struct {
	// Limit bounds what is held of one event.
	Limit int
	// Each is given every event that has data. Its error fails the Write.
	Each func(Event) error

	current Event
	// data has a line break after each of its lines.
	line, data []byte
	afterCR    bool
}

func (e *Events) Write(p []byte) (int, error) {
	for _, b := range p {
		endsCRLF := b == '\n' && e.afterCR
		e.afterCR = b == '\r'
		switch {
		case endsCRLF:
		case b == '\r' || b == '\n':
			if err := e.endLine(); err != nil {
				return 0, err
			}
		case len(e.line)+len(e.data) < e.Limit:
			e.line = append(e.line, b)
		default:
			e.current.Cut = true
		}
	}
	return len(p), nil
}

func (e *Events) endLine() (err error) {
	name, value, _ := bytes.Cut(e.line, []byte(":"))
	switch value := bytes.TrimPrefix(value, []byte(" ")); {
	case string(name) == "event":
		e.current.Name = string(value)
	case string(name) == "data":
		e.data = append(append(e.data, value...), '\n')
	case len(e.line) == 0:
		if len(e.data) > 0 {
			e.current.Data = string(e.data[:len(e.data)-1])
			err = e.Each(e.current)
		}
		e.current, e.data = Event{}, nil
	}
	e.line = e.line[:0]
	return err
}
