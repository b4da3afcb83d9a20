// Package loop is the supervisor: it converges the host to its own version's
// release, puts that version on trial, and stands aside for a successor.
//
// One goroutine decides everything, and alone touches the supervisor's fields.
// The feed, on_event, the socket and the watchdog run beside it, so that none of
// them can delay a converge.
package loop

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"holdfast/internal/config"
	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/control"
	"holdfast/supervisor/internal/live"
)

const (
	// stepLimit is the deadline of work that announces none of its own.
	stepLimit = 20 * time.Second
	// lockWait outlasts the exit of a supervisor that was just killed.
	lockWait = 2 * time.Second
)

// ErrFailed says that this version has failed its trial. The reason has been logged.
var ErrFailed = errors.New("the trial has failed")

// Options is what the supervisor takes from the commands.
type Options struct {
	Host layout.Layout
	// Status and Check answer the control socket.
	Status func() any
	Check  func(context.Context) any
	// Deliver adds a signed bundle as a version.
	Deliver func(ctx context.Context, path string) error
}

type supervisor struct {
	Options
	self  program
	store versions.Store
	log   logger
	dog   watchdog

	watcher  *watcher
	poller   *poller
	sender   *sender
	hangup   chan os.Signal
	requests chan request
	// news rings when the poller or the sender has some.
	news chan struct{}

	// What look last saw.
	markers        versions.State
	paused         bool
	rollbacks      int
	config         config.Config
	configFindings []report.Finding
	// Until there has been a good configuration, configErr says why not.
	configured bool
	configErr  error

	schedule
	outcome
	trial
	published
}

// Run supervises the host until ctx ends or another program should.
func Run(ctx context.Context, o Options) error {
	s := &supervisor{Options: o, store: versions.On(o.Host)}
	unlock, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	ctx, stop := s.start(ctx)
	defer stop()
	if err := s.run(ctx); err != nil {
		return err
	}
	// An orderly stop is no failed start.
	s.clearCount(ctx)
	return nil
}

// lock makes this the host's one supervisor. Failing at that is no fault of the version's.
func (s *supervisor) lock(ctx context.Context) (unlock func(), err error) {
	waiting, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	if unlock, err = durable.Lock(waiting, s.Host.Run("supervisor.lock")); err == nil {
		return unlock, nil
	}
	versions.Launch{Store: s.store, Log: func(string, ...any) {}}.Uncount(context.WithoutCancel(ctx), s.store.Owner(os.Args[0]))
	<-waiting.Done() // so that the init system's restarts are not a busy loop
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, report.Hint(errors.New("a supervisor is already running on this host"), "see it with: holdfast status")
	}
	return nil, err
}

func (s *supervisor) run(ctx context.Context) error {
	notify(daemon.SdNotifyReady)
	for ctx.Err() == nil {
		s.look(ctx)
		if why := s.successor(); why != "" {
			s.log.infof("standing-aside", "standing aside: %s", why)
			return nil
		}
		if s.due() {
			s.converge(ctx, true)
			s.look(ctx) // the release may have written config.yaml
		}
		if err := s.judge(ctx); err != nil {
			return err
		}
		if ctx.Err() != nil {
			break // an interrupted converge is no news
		}
		s.publish()
		s.wait(ctx)
	}
	s.log.infof("stopping", "stopping")
	return nil
}

// start starts all that runs beside the loop, and returns the loop's context.
func (s *supervisor) start(ctx context.Context) (_ context.Context, stop func()) {
	s.troubles = map[string]report.Finding{}
	s.identify()
	s.log = newLogger(s.self.Name)
	s.status = live.Status{PID: os.Getpid(), Version: s.self.Name, Started: time.Now()}
	s.hangup, s.requests, s.news = make(chan os.Signal, 1), make(chan request), make(chan struct{}, 1)
	signal.Notify(s.hangup, syscall.SIGHUP)
	s.poller, s.sender = newPoller(s.Options, s.log, s.news), newSender(s.Host, s.news)
	s.dog.begin("starting", stepLimit)

	var err error
	s.watcher, err = newWatcher()
	s.trouble("watcher", "watch files, so a change waits for the interval", err)
	// Steps announced beside the loop must not feed its watchdog, so these get a context without it.
	beside, cancel := context.WithCancel(ctx)
	closeSocket, err := control.API{Host: s.Host, Status: s.Status, Check: s.Check, Converge: s.asker(beside)}.Serve(beside)
	s.trouble("control-socket", "serve the control socket", err)
	var running sync.WaitGroup
	running.Go(func() { s.poller.run(beside) })
	running.Go(func() { s.sender.run(beside) })
	// A stop may have to undo a commit first, and is watched meanwhile.
	watched, unwatch := context.WithCancel(context.WithoutCancel(ctx))
	go s.dog.feed(watched, s.log)

	s.log.infof("started", "started %s", s.self)
	s.look(ctx)
	s.publish()
	return report.WithSteps(ctx, s.dog.begin), func() {
		s.dog.begin("stopping", stepLimit)
		cancel()
		closeSocket()
		s.watcher.close()
		running.Wait()
		unwatch()
	}
}
