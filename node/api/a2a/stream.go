package a2a

import (
	"context"
	"io"
	"iter"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"hanse/internal/work"
	"hanse/node/api"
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

// eventsOf makes a chunk of each of a service's server-sent events. Without a stream, they are only the call's file.
func (s *stream) eventsOf(task a2a.TaskInfo) io.Writer {
	if s == nil {
		return io.Discard
	}
	s.begin(task)
	seen := 0
	return &api.Events{Limit: longestChunk, Each: func(e api.Event) error {
		seen++
		if seen > s.chunks {
			artifact := &a2a.Artifact{ID: "events", Name: "events", Parts: a2a.ContentParts{a2a.NewTextPart(e.Data)}}
			s.send(&a2a.TaskArtifactUpdateEvent{TaskID: task.TaskID, ContextID: task.ContextID, Artifact: artifact, Append: s.chunks > 0}, nil)
			s.chunks++
		}
		return nil
	}}
}

// longestChunk bounds what is held of one event. The file has all of it.
const longestChunk = 1 << 20
