package call

import (
	"context"
	"io"
	"sync"
	"time"

	"hanse/internal/work"
	"hanse/node/call/files"
)

// Feed lets callers follow a call while it runs.
type Feed struct {
	streaming, ended chan struct{}
	events           *files.Draft
	streamedAt       time.Time
	stream, end      sync.Once
	wanted           context.Context
	hangUp           context.CancelFunc
}

// NewFeed returns the feed of a call that has just begun.
func NewFeed() *Feed {
	f := &Feed{streaming: make(chan struct{}), ended: make(chan struct{})}
	f.wanted, f.hangUp = context.WithCancel(context.Background())
	return f
}

// HangUp says that the caller wants no more. A model then stops, and any other service goes on.
func (f *Feed) HangUp() { f.hangUp() }

// Wanted ends with HangUp.
func (f *Feed) Wanted() context.Context { return f.wanted }

// HungUp does not wait.
func (f *Feed) HungUp() bool { return f.wanted.Err() != nil }

// Stream says that the call's events are being written to a draft. Only the first counts.
func (f *Feed) Stream(events *files.Draft) {
	f.stream.Do(func() {
		f.events, f.streamedAt = events, time.Now()
		close(f.streaming)
	})
}

// StreamedAt is when the events began. Ask once they have.
func (f *Feed) StreamedAt() time.Time { return f.streamedAt }

// End says that the answer can be had. It may be called twice.
func (f *Feed) End() { f.end.Do(func() { close(f.ended) }) }

// Streaming closes with Stream.
func (f *Feed) Streaming() <-chan struct{} { return f.streaming }

// Ended closes with End.
func (f *Feed) Ended() <-chan struct{} { return f.ended }

// HasEnded does not wait.
func (f *Feed) HasEnded() bool { return work.IsClosed(f.ended) }

// IsStreaming does not wait.
func (f *Feed) IsStreaming() bool { return work.IsClosed(f.streaming) }

// Follow waits for the call to stream or end, and returns its events or nil.
func (f *Feed) Follow(ctx context.Context) io.ReadCloser {
	select {
	case <-f.streaming:
	case <-f.ended:
	case <-ctx.Done():
	}
	if !f.IsStreaming() {
		return nil
	}
	events, err := f.events.Follow(ctx)
	if err != nil {
		return nil
	}
	return events
}

// Wait returns when the call or ctx has ended.
func (f *Feed) Wait(ctx context.Context) {
	select {
	case <-f.ended:
	case <-ctx.Done():
	}
}
