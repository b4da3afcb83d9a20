// Package loop is the supervisor: it converges the host to its own version's
// release, puts that version on trial, and exits when another should run.
//
// The package trial makes the decisions, and this one does the I/O, on one
// goroutine. The feed, on_event, the socket and the watchdog run beside it, so
// that none of them can delay a converge.
package loop

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"holdfast/internal/bundle"
	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/control"
	"holdfast/supervisor/internal/live"
	"holdfast/supervisor/internal/loop/trial"
	"holdfast/supervisor/internal/uplink"
)

const (
	// lockWait outlasts the exit of a supervisor that was just killed.
	lockWait = 2 * time.Second
	// quietTime lets an editor finish saving.
	quietTime = 50 * time.Millisecond
	// A boot that has lasted longBoot is no part of a reboot loop, although a slow download may keep the trial going.
	longBoot = 10 * time.Minute
	// recheckLimit bounds the time between looks for a change that cannot be watched.
	recheckLimit = 5 * time.Second
)

// ErrFailed says that this version has failed its trial. The reason has been logged.
var ErrFailed = errors.New("the trial has failed")

// Options is what the supervisor takes from the commands.
type Options struct {
	Host layout.Layout
	// Program is this program's version.
	Program string
	// Status and Check answer the control socket.
	Status func() any
	Check  func(context.Context) any
	// Deliver adds a verified bundle as a version.
	Deliver func(context.Context, *bundle.Bundle) error
}

// loop is a supervisor and what wakes it.
type loop struct {
	supervisor
	hangup   chan os.Signal
	requests requests
	// news is signalled by the poller and the sender.
	news    chan struct{}
	recheck time.Duration
}

// Run supervises the host until ctx ends or another program should.
func Run(ctx context.Context, o Options) error {
	unlock, err := lock(ctx, o.Host)
	if err != nil {
		return err
	}
	defer unlock()
	l := newLoop(o)
	ctx, stop := l.start(ctx, o)
	defer stop()
	if err := l.run(ctx); err != nil {
		return err
	}
	// An orderly stop does not count as a failed start.
	l.markers.clearCount(ctx)
	if time.Since(l.out.status.Started) > longBoot {
		l.markers.forgetBoots()
	}
	return nil
}

func (l *loop) run(ctx context.Context) error {
	notify(daemon.SdNotifyReady)
	for ctx.Err() == nil && l.trial.State != trial.Failed {
		if l.look(ctx); l.trial.State == trial.Failed {
			break
		}
		why, pending := l.markers.successor()
		if why != "" {
			l.out.log.infof("standing-aside", "standing aside: %s", why)
			return nil
		}
		if l.trial.State == trial.Starting || l.inputs.disturbed() && due(l.inputs.truceEnds()) || due(l.ledger.next) {
			if !l.converge(ctx, false) || l.trial.State == trial.Failed {
				continue
			}
			l.look(ctx) // the release may have written config.yaml
		}
		if due(l.trial.Health.Due) && !l.examine(ctx) || l.trial.State == trial.Failed {
			continue
		}
		l.publish()
		l.wait(ctx, pending)
	}
	if l.trial.State == trial.Failed {
		return ErrFailed
	}
	l.out.log.infof("stopping", "stopping")
	return nil
}

func due(t time.Time) bool { return !time.Now().Before(t) }

// wait returns when there may be something to do. With pending, it does not wait long.
func (l *loop) wait(ctx context.Context, pending bool) {
	wake := []time.Time{l.ledger.next, l.trial.Wake(time.Now(), l.rules())}
	if l.inputs.asked {
		wake = append(wake, l.inputs.truceEnds())
	}
	if l.trial.State == trial.Paused {
		wake = append(wake, l.markers.state.PausedUntil)
	}
	if pending {
		l.recheck = backOff(l.recheck, quietTime, recheckLimit)
		wake = append(wake, time.Now().Add(l.recheck))
	}
	delay := max(0, time.Until(slices.MinFunc(wake, time.Time.Compare)))
	l.dog.begin("waiting", delay)
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	case <-l.news:
	case <-l.hangup:
		l.inputs.asked, l.inputs.fights = true, 0
		ring(l.sender.retry)
	case <-l.inputs.watcher.touched:
		l.recheck = 0
		time.Sleep(quietTime)
	case r := <-l.requests:
		a := l.serve(ctx, r.set)
		l.publish() // the client may ask for the status next
		r.answer <- a
	}
}

// lock makes this the host's one supervisor. A failure here does not count against the version.
func lock(ctx context.Context, host layout.Layout) (unlock func(), err error) {
	waiting, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	if unlock, err = durable.Lock(waiting, host.Run("supervisor.lock")); err == nil {
		return unlock, nil
	}
	store := versions.On(host)
	versions.Launch{Store: store, Log: func(string, ...any) {}}.Uncount(context.WithoutCancel(ctx), store.Owner(os.Args[0]))
	<-waiting.Done() // so that the init system's restarts are not a busy loop
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, report.Hint(errors.New("a supervisor is already running on this host"), "see it with: holdfast status")
	}
	return nil, err
}

func newLoop(o Options) *loop {
	l := &loop{hangup: make(chan os.Signal, 1), requests: make(requests), news: make(chan struct{}, 1)}
	t := troubles{}
	k := newKeeper(o.Host, os.Args[0], t)
	w, err := newWatcher()
	t.note("watcher", "watch files, so a change waits for the interval", err)
	l.supervisor = supervisor{
		host: o.Host, troubles: t, markers: k, trial: trial.New(),
		inputs: tracker{host: o.Host, watcher: w, troubles: t, program: k.path},
		ledger: ledger{host: o.Host, version: k.self.Name, out: &l.out, troubles: t},
		out:    publisher{host: o.Host, log: k.log, troubles: t, status: live.Status{PID: os.Getpid(), Version: k.self.Name, Started: time.Now()}},
		poller: newPoller(o.Host, o.Deliver, k.log, l.news), sender: newSender(o.Host, l.news), uplink: uplink.New(o.Host, o.Program, l.news),
	}
	l.poller.client.Admit = l.uplink.Admit
	return l
}

// start starts all that runs beside the loop, and returns the loop's context.
func (l *loop) start(ctx context.Context, o Options) (_ context.Context, stop func()) {
	signal.Notify(l.hangup, syscall.SIGHUP)
	l.dog.begin("starting", stepLimit)
	// Work beside the loop must not feed the loop's watchdog, so its context has none.
	beside, cancel := context.WithCancel(ctx)
	closeSocket, err := control.API{Host: o.Host, Status: o.Status, Check: o.Check, Converge: l.requests.asker(beside)}.Serve(beside)
	l.troubles.note("control-socket", "serve the control socket", err)
	var running sync.WaitGroup
	running.Go(func() { l.poller.run(beside) })
	running.Go(func() { l.sender.run(beside) })
	running.Go(func() { l.uplink.Run(beside) })
	// The watchdog outlives ctx, because a stop may first have to undo a commit.
	watched, unwatch := context.WithCancel(context.WithoutCancel(ctx))
	go l.dog.feed(watched, l.out.log)

	l.out.log.infof("started", "started version %s", cmp.Or(l.markers.self.Name, "none, from "+l.markers.path))
	l.look(ctx)
	l.publish()
	return report.WithSteps(ctx, l.dog.begin), func() {
		l.dog.begin("stopping", stepLimit)
		cancel()
		closeSocket()
		l.inputs.watcher.close()
		running.Wait()
		unwatch()
	}
}
