package link

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"

	"hanse/dht/manifest"
	"hanse/node/call/inference"
)

const (
	eventStream = "text/event-stream"
	// longestChunk bounds one line of a model's stream, and what may come before its first output.
	longestChunk = 1 << 20
	// spareChunks is how far a stream may run past what its ceiling pays for.
	spareChunks = 16
)

// chunks reads a model's stream as events that hold only chunks, of which the last has the usage that is charged.
type chunks struct {
	*modelCall
	body  io.Closer
	lines *bufio.Scanner
	// ready is what Read gives next, and then end.
	ready bytes.Buffer
	end   error
	// first is the chunk whose id and time the closing ones repeat.
	first []byte
	// served and known are the model's member as the server writes it, and as the buyer is to see it.
	served, known []byte
}

func (c *modelCall) stream(reply Reply) (Reply, error) {
	s := &chunks{modelCall: c, body: reply.Body, lines: bufio.NewScanner(reply.Body)}
	s.lines.Buffer(nil, longestChunk)
	if manifest.BaseType(reply.Type) != eventStream {
		s.end = &Failure{Code: "bad_output", Message: "the model's server did not stream"}
	}
	for s.end == nil && c.tally.Empty() && s.ready.Len() < longestChunk {
		s.next()
	}
	if s.end != nil && !errors.Is(s.end, io.EOF) {
		return Reply{}, errors.Join(s.end, s.body.Close())
	}
	return Reply{Type: eventStream, Body: s, units: func() string { return c.cost.Atomic() }}, nil
}

func (s *chunks) Read(p []byte) (int, error) {
	for s.ready.Len() == 0 && s.end == nil {
		s.next()
	}
	if s.ready.Len() == 0 {
		return 0, s.end
	}
	return s.ready.Read(p)
}

func (s *chunks) Close() error {
	s.release()
	return s.body.Close()
}

// next takes in one line.
func (s *chunks) next() {
	if !s.lines.Scan() {
		s.end = s.finish(s.lines.Err())
		return
	}
	chunk, ok := inference.ChunkIn(s.lines.Bytes())
	if !ok {
		return
	}
	part, err := s.count(chunk)
	switch {
	// The last line of a broken stream is half of one.
	case err != nil && s.cutShort() != nil:
	case err != nil:
		s.end = err
	case part.Choices:
		s.write(chunk)
	}
	// Some member that the node does not know may have lifted the server's limit.
	if s.ceiling > 0 && s.end == nil && s.tally.Pieces > s.request.OutputPaid(s.capability.Model, s.ceiling)+spareChunks {
		s.stop(errCutOff)
		s.end = s.finish(nil)
	}
}

func (s *chunks) write(chunk []byte) {
	if s.first == nil {
		s.first = bytes.Clone(chunk)
		s.learnName(chunk)
	}
	before, after, named := bytes.Cut(chunk, s.served)
	s.ready.WriteString("data: ")
	s.ready.Write(before)
	if named {
		s.ready.Write(s.known)
		s.ready.Write(after)
	}
	s.ready.WriteString("\n\n")
}

// learnName finds how the server names the model, which can be a path on the seller's disk.
func (s *chunks) learnName(chunk []byte) {
	const member = `"model":`
	var named struct {
		Model jsontext.Value `json:"model"`
	}
	if json.Unmarshal(chunk, &named) != nil || named.Model == nil {
		return
	}
	s.served = []byte(member + string(named.Model))
	if !bytes.Contains(chunk, s.served) {
		s.served = []byte(member + " " + string(named.Model))
	}
	s.known = []byte(member + `"` + s.capability.ModelName() + `"`)
}

// finish closes the stream. One that this node cut short is paid for as far as it went.
func (s *chunks) finish(broken error) error {
	cut := s.cutShort()
	switch {
	case cut != nil && s.tally.Empty():
		return cut
	case cut != nil && !s.tally.Finished:
		if err := s.closeWith(map[string]any{"choices": jsontext.Value(`[{"index":0,"delta":{},"finish_reason":"length"}]`), "usage": nil}); err != nil {
			return err
		}
	case cut != nil:
	case broken != nil:
		return broken
	case !s.tally.Finished:
		return &Failure{Code: "service_failed", Message: "the model's stream ended before its reply did"}
	}
	usage, err := s.bill()
	if err == nil {
		err = s.closeWith(map[string]any{"choices": []any{}, "usage": usage})
	}
	if err != nil {
		return err
	}
	return io.EOF
}

func (s *chunks) closeWith(members map[string]any) error {
	chunk, err := inference.WithMembers(s.first, members)
	s.write(chunk)
	return err
}
