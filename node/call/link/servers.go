package link

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"hanse/internal/work"
)

// restartAfter is how long a failed start is remembered, so that a broken command is not run in a loop.
const restartAfter = time.Second

// Servers keeps one session with each MCP server that is in use. Health checks count as use, so a
// server ends soon after its service is withdrawn or replaced.
type Servers struct {
	idle     time.Duration
	sessions *work.Group

	mu   sync.Mutex
	open map[serverKey]*server
}

type serverKey struct{ target, dir, launch, keys string }

type server struct {
	// ready closes once session or err is set.
	ready   chan struct{}
	session *mcpSession
	err     error
	end     context.CancelFunc

	// Servers.mu guards these.
	users int
	timer *time.Timer
}

// NewServers ends a server that nothing has used for idle.
func NewServers(idle time.Duration) *Servers {
	return &Servers{idle: idle, sessions: work.NewGroup(), open: map[serverKey]*server{}}
}

// Close ends every server, and waits for them.
func (p *Servers) Close() { p.sessions.Close() }

var errStarting = errors.New("the MCP server is still starting")

// use calls do with the spec's server, and says whether it is the only user. A start outlives ctx.
func (p *Servers) use(ctx context.Context, spec Spec, do func(s *server, alone bool) error) error {
	key := serverKey{spec.MCP, spec.Dir, spec.Launch, fmt.Sprint(spec.Headers, spec.Query, spec.Env)}
	p.mu.Lock()
	s := p.open[key]
	if s == nil {
		s = p.start(key, spec)
	}
	s.users++
	alone := s.users == 1
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		s.users--
		s.timer.Reset(p.idle)
	}()
	select {
	case <-s.ready:
	case <-ctx.Done():
		return errStarting
	}
	if s.err != nil {
		return s.err
	}
	return do(s, alone)
}

// start needs mu.
func (p *Servers) start(key serverKey, spec Spec) *server {
	life, end := context.WithCancel(p.sessions.Life)
	s := &server{ready: make(chan struct{}), end: end}
	forget := func() {
		if p.open[key] == s {
			delete(p.open, key)
		}
	}
	s.timer = time.AfterFunc(p.idle, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if s.users == 0 {
			forget()
			end()
		}
	})
	p.open[key] = s
	started := p.sessions.Go(func(context.Context) {
		defer end()
		s.session, s.err = connectMCP(life, spec)
		close(s.ready)
		if s.err == nil {
			defer s.session.close()
			go func() {
				_ = s.session.Wait() // However it ended, the next use starts another.
				end()
			}()
		} else {
			time.AfterFunc(restartAfter, end)
		}
		<-life.Done()
		p.mu.Lock()
		defer p.mu.Unlock()
		forget()
	})
	if !started {
		s.err = life.Err()
		close(s.ready)
	}
	return s
}
