package a2a

import (
	"bytes"
	"context"
	"io"
	"iter"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"hanse/internal/work"
)

type events = iter.Seq2[a2a.Event, error]

// SendStreamingMessage is SendMessage, with the service's events as chunks of an artifact.
func (x *exchange) SendStreamingMessage(ctx context.Context, sent *a2a.SendMessageRequest) events {
	return x.streamOf(ctx, func() (a2a.SendMessageResult, error) { return x.SendMessage(ctx, sent) })
}

// SubscribeToTask follows a task again from its start.
func (x *exchange) SubscribeToTask(ctx context.Context, asked *a2a.SubscribeToTaskRequest) events {
	return x.streamOf(ctx, func() (a2a.SendMessageResult, error) { return x.GetTask(ctx, &a2a.GetTaskRequest{ID: asked.ID}) })
}

// streamOf sends the task as working, its artifacts, and last the state in which it ended or waits for payment.
func (x *exchange) streamOf(ctx context.Context, run func() (a2a.SendMessageResult, error)) events {
	return func(yield func(a2a.Event, error) bool) {
		x.stream = &stream{yield: yield}
		result, err := run()
		task, _ := result.(*a2a.Task)
		for err == nil && task.Status.State == a2a.TaskStateWorking {
			x.stream.begin(task.TaskInfo())
			if err = work.Sleep(ctx, time.Second); err == nil {
				task, err = x.GetTask(ctx, &a2a.GetTaskRequest{ID: task.ID})
			}
		}
		if err != nil {
			x.stream.send(nil, err)
			return
		}
		x.stream.begin(task.TaskInfo())
		for _, artifact := range task.Artifacts {
			x.stream.send(&a2a.TaskArtifactUpdateEvent{TaskID: task.ID, ContextID: task.ContextID, Artifact: artifact, LastChunk: true}, nil)
		}
		x.stream.send(&a2a.TaskStatusUpdateEvent{TaskID: task.ID, ContextID: task.ContextID, Status: task.Status, Metadata: task.Metadata}, nil)
	}
}

// stream is the events of one reply.
type stream struct {
	yield          func(a2a.Event, error) bool
	begun, stopped bool
	// chunks counts the service's events that were sent, which a repeated request brings again.
	chunks int
}

func (s *stream) send(event a2a.Event, err error) {
	s.stopped = s.stopped || !s.yield(event, err)
}

func (s *stream) begin(task a2a.TaskInfo) {
	if !s.begun {
		s.begun = true
		s.send(&a2a.Task{ID: task.TaskID, ContextID: task.ContextID, Status: a2a.TaskStatus{State: a2a.TaskStateWorking}}, nil)
	}
}

// eventsOf is where a service's server-sent events go. Without a stream, they are only the call's file.
func (s *stream) eventsOf(task a2a.TaskInfo) io.Writer {
	if s == nil {
		return io.Discard
	}
	s.begin(task)
	return &chunker{stream: s, task: task}
}

// chunker makes a chunk of each event's data.
type chunker struct {
	*stream
	task a2a.TaskInfo
	line []byte
	data [][]byte
	size int
	seen int
}

// longestChunk bounds what is held of one event. The file has all of it.
const longestChunk = 1 << 20

func (c *chunker) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		c.line = append(c.line, piece[:min(len(piece), longestChunk-len(c.line))]...)
		if bytes.HasSuffix(piece, []byte("\n")) {
			c.take(bytes.TrimRight(c.line, "\r\n"))
			c.line = nil
		}
	}
	return len(p), nil
}

func (c *chunker) take(line []byte) {
	if data, isData := bytes.CutPrefix(line, []byte("data:")); isData && c.size < longestChunk {
		c.data, c.size = append(c.data, bytes.TrimPrefix(data, []byte(" "))), c.size+len(line)
	}
	if len(line) > 0 || c.data == nil {
		return
	}
	text := string(bytes.Join(c.data, []byte("\n")))
	c.data, c.size = nil, 0
	c.seen++
	if c.seen > c.chunks {
		artifact := &a2a.Artifact{ID: "events", Name: "events", Parts: a2a.ContentParts{a2a.NewTextPart(text)}}
		c.send(&a2a.TaskArtifactUpdateEvent{TaskID: c.task.TaskID, ContextID: c.task.ContextID, Artifact: artifact, Append: c.chunks > 0}, nil)
		c.chunks++
	}
}
