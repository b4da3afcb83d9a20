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

	"holdfast/internal/base/durable"
	"holdfast/internal/base/filehash"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/host/boot"
	"holdfast/internal/host/snapshot"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/control"
	"holdfast/supervisor/internal/live"
	"holdfast/supervisor/internal/loop/trial"
	"holdfast/supervisor/internal/uplink"
)

const (
	// lockWait gives a supervisor that was just killed the time to exit.
	lockWait = 2 * time.Second
	// quietTime lets an editor finish saving.
	quietTime = 50 * time.Millisecond
	// A boot that has lasted longBoot does not count towards a reboot loop,
	// even if a slow download has kept the trial going.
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
	// FindData returns the data directory that an order names.
	FindData func(string) (*snapshot.Data, error)
}

// Run supervises the host until ctx ends or another program should.
func Run(ctx context.Context, o Options) error {
	unlock, err := lock(ctx, o.Host)
	if err != nil {
		return err
	}
	defer unlock()
	filehash.RememberSmallFiles()
	s := newSupervisor(o)
	ctx, stop := s.start(ctx, o)
	defer stop()
	notify(daemon.SdNotifyReady)
	for ctx.Err() == nil && s.trial.State != trial.Failed {
		if stays := s.turn(ctx); !stays {
			break
		}
	}
	if s.trial.State == trial.Failed {
		return ErrFailed
	}
	if ctx.Err() != nil {
		s.out.infof("stopping", "stopping")
	}
	// An orderly stop does not count as a failed start.
	s.markers.clearCount(ctx)
	if time.Since(s.out.status.Started) > longBoot {
		s.markers.forgetBoots()
	}
	return nil
}

// turn does what is due, and then waits. It returns false if another program should run.
func (s *supervisor) turn(ctx context.Context) bool {
	s.look(ctx)
	if s.trial.State == trial.Failed {
		return false
	}
	why, pending := s.markers.successor()
	if why != "" {
		s.out.infof("standing-aside", "standing aside: %s", why)
		return false
	}
	if s.convergeDue() {
		ended := s.converge(ctx, false)
		if !ended || s.trial.State == trial.Failed {
			return true
		}
		s.look(ctx) // the release may have written config.yaml
	}
	if due(s.trial.Health.Due) {
		if ended := s.examine(ctx); !ended {
			return true
		}
	}
	if s.trial.State != trial.Failed {
		s.attendBoot(ctx)
		s.publish()
		s.wait(ctx, pending)
	}
	return true
}

func (s *supervisor) convergeDue() bool {
	if s.trial.State == trial.Starting {
		return true
	}
	prompted := s.inputs.disturbed() && due(s.inputs.cooldownEnds())
	return prompted || due(s.converges.next)
}

func due(t time.Time) bool { return !time.Now().Before(t) }

// wait returns when there may be something to do.
// pending means that a change which cannot be watched is expected soon.
func (s *supervisor) wait(ctx context.Context, pending bool) {
	wake := []time.Time{s.converges.next, s.trial.Wake(time.Now(), s.rules())}
	if s.inputs.asked {
		wake = append(wake, s.inputs.cooldownEnds())
	}
	if s.trial.State == trial.Paused {
		wake = append(wake, s.markers.state.PausedUntil)
	}
	if pending {
		s.recheck = backOff(s.recheck, quietTime, recheckLimit)
		wake = append(wake, time.Now().Add(s.recheck))
	}
	delay := max(0, time.Until(slices.MinFunc(wake, time.Time.Compare)))
	s.watchdog.begin("waiting", delay)
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	case <-s.news:
	case <-s.hangup:
		s.inputs.asked = true
		s.inputs.rapidChanges = 0
		proc.Ring(s.sender.nudge)
	case <-s.inputs.watcher.touched:
		s.recheck = 0
		time.Sleep(quietTime)
	case serve := <-s.requests:
		serve(ctx)
	}
}

// ask has the loop converge for the control socket or an order, between its own converges.
// It works until running ends. change may be nil.
func (s *supervisor) ask(running, client context.Context, change edit) (r reconcile.Result, event int64, err error) {
	served := make(chan struct{})
	s.askers.Add(1)
	admitted := sync.OnceFunc(func() { s.askers.Add(-1) })
	defer admitted()
	request := func(ctx context.Context) {
		admitted()
		r, event, err = s.serve(ctx, change)
		s.publish() // the client may ask for the status next
		close(served)
	}
	select {
	case s.requests <- request:
		<-served
		return r, event, err
	case <-running.Done():
	case <-client.Done():
	}
	return r, 0, control.ErrStopping
}

// lock makes this the host's one supervisor. A failure here does not count against the version.
func lock(ctx context.Context, host layout.Layout) (unlock func(), err error) {
	waiting, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	if unlock, err = durable.Lock(waiting, host.Run("supervisor.lock")); err == nil {
		return unlock, nil
	}
	store := versions.On(host)
	launch := versions.Launch{Store: store, Log: func(string, ...any) {}}
	launch.Uncount(context.WithoutCancel(ctx), store.Owner(os.Args[0]))
	<-waiting.Done() // so that the init system's restarts are not a busy loop
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("a supervisor is already running on this host")
		return nil, report.Hint(err, "see it with: holdfast status")
	}
	return nil, err
}

func newSupervisor(o Options) *supervisor {
	out := &publisher{host: o.Host, troubles: map[string]report.Finding{}}
	markers := newMarkerStore(os.Args[0], out)
	out.logger = logger(markers.self.Name)
	out.status = live.Status{PID: os.Getpid(), Version: markers.self.Name, Started: time.Now()}
	w, err := newWatcher()
	out.note("watcher", "watch files, so a change waits for the interval", err)
	news := make(chan struct{}, 1)
	return &supervisor{
		host:      o.Host,
		out:       out,
		markers:   markers,
		trial:     trial.New(),
		boot:      bootWatch{deadline: !o.Host.Rooted() && boot.IsTry()},
		inputs:    tracker{out: out, watcher: w, program: markers.path},
		converges: convergeLog{out: out},
		poller:    poller{news: news, nudge: make(chan struct{}, 1)},
		sender:    sender{nudge: make(chan struct{}, 1)},
		uplink:    uplink.New(o.Host, o.Program, news),
		hangup:    make(chan os.Signal, 1),
		requests:  make(chan func(context.Context)),
		news:      news,
	}
}

// start starts all that runs beside the loop, and returns the loop's context.
func (s *supervisor) start(ctx context.Context, o Options) (_ context.Context, stop func()) {
	signal.Notify(s.hangup, syscall.SIGHUP)
	s.watchdog.begin("starting", stepLimit)
	uplink.FollowInvitation(ctx, o.Host)
	// Work beside the loop must not feed the loop's watchdog, so its context has none.
	beside, cancel := context.WithCancel(ctx)
	converge := func(client context.Context, set map[string]string) (reconcile.Result, int64, error) {
		return s.ask(beside, client, setting(set))
	}
	api := control.API{Host: o.Host, Status: o.Status, Check: o.Check, Converge: converge}
	closeSocket, err := api.Serve(beside)
	s.out.note("control-socket", "serve the control socket", err)
	desk := s.newDesk(o)
	var running sync.WaitGroup
	running.Go(func() { desk.Run(beside) })
	running.Go(func() { s.poller.run(beside, o.Host, s.uplink, s.out.logger) })
	running.Go(func() { s.sender.run(beside, o.Host, s.news) })
	running.Go(func() { s.uplink.Run(beside) })
	// The watchdog outlives ctx, because a stop may first have to undo a commit.
	watched, unwatch := context.WithCancel(context.WithoutCancel(ctx))
	go s.watchdog.feed(watched, s.out.logger)

	s.out.infof("started", "started version %s", cmp.Or(s.markers.self.Name, "none, from "+s.markers.path))
	s.keepEvidenceOfCrash()
	s.look(ctx)
	s.publish()
	return report.WithSteps(ctx, s.watchdog.begin), func() {
		s.watchdog.begin("stopping", stepLimit)
		cancel()
		closeSocket()
		s.inputs.watcher.close()
		running.Wait()
		unwatch()
	}
}
