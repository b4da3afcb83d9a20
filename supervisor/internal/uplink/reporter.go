package uplink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"time"

	"holdfast/internal/base/config"
	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/feed"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/release/secret"
	"holdfast/supervisor/internal/events"
	"holdfast/supervisor/internal/inventory"
	"holdfast/supervisor/internal/orders"
)

const (
	// troubleCode is the code of the finding that the supervisor makes of Err.
	troubleCode = "supervisor-fleet"
	// gap is the least time between two reports, whatever happens and whatever the server asks.
	gap        = 200 * time.Millisecond
	firstRetry = time.Second
	// admitLimit is how long a poll of the feed waits for the server, unless the link is known to be slower.
	admitLimit = 5 * time.Second
	// stuckAfter is a number of intervals that outlasts the longest wait between failing polls.
	stuckAfter = 10
)

var errNotEnrolled = errors.New("this host is not enrolled with a fleet server")

// Reporter sends one host's reports. For a host that is not enrolled, it does nothing.
type Reporter struct {
	host    layout.Layout
	program string
	// news is signalled when the error that Err returns has changed.
	news chan<- struct{}
	wake chan struct{}
	// desk is nil for a command.
	desk *orders.Desk

	mu       sync.Mutex
	view     View
	interval time.Duration
	// enrolErr is from the invitation file, and err from the last report.
	enrolErr, err error
	took          time.Duration
	// newest is the first version that was asked for in this poll, which asks for the newest first.
	newest string
	// byHand is set for an operator's command.
	byHand bool

	// turn is a lock that is held during a call. It guards the fields below.
	turn      chan struct{}
	enrolment config.Enrolment
	client    *fleet.Client
	sent      fleet.Status
	inventory inventory.Reader
	// due is when the next report goes, even if nothing has happened.
	due time.Time
	// period is the time between reports, and retry the wait after the last failure.
	period, retry time.Duration
	// unsaved is the id of the last event that the server has, if the host could not store that id.
	unsaved int64
	// feedFailing is since when polls have failed although the server answers.
	feedFailing time.Time
}

// New returns a reporter that names the given version of the program. news may be nil.
func New(host layout.Layout, program string, news chan<- struct{}) *Reporter {
	return &Reporter{
		host:    host,
		program: program,
		news:    news,
		wake:    make(chan struct{}, 1),
		turn:    make(chan struct{}, 1),
	}
}

// Tell gives the reporter the host's latest state. It never waits.
func (r *Reporter) Tell(v View, cfg *config.Feed) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.view = v
	r.interval = config.DefaultFeedInterval
	if cfg != nil {
		r.interval = cfg.Interval
	}
	proc.Ring(r.wake)
}

// BeginPoll says that the requests which follow are those of a new poll.
func (r *Reporter) BeginPoll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.newest = ""
}

// ByHand makes r speak for an operator's command, which waits for the version newest.
func (r *Reporter) ByHand(newest string) *Reporter {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byHand = true
	r.newest = newest
	r.view.Status.Feed.Waiting = ""
	return r
}

// Err returns why the last call to the server failed.
func (r *Reporter) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return cmp.Or(r.enrolErr, r.err)
}

func (r *Reporter) note(field *error, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if fmt.Sprint(*field) != fmt.Sprint(err) {
		proc.Ring(r.news)
	}
	*field = err
}

// Run reports at each interval, and at once when something happens, until ctx ends.
func (r *Reporter) Run(ctx context.Context) {
	var timer <-chan time.Time
	var enrolAt time.Time
	var enrolRetry time.Duration
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
		case <-timer:
		}
		r.mu.Lock()
		interval := r.interval
		r.mu.Unlock()
		// A new machine's first poll waits its turn here, and so finds the host enrolled.
		r.turn <- struct{}{}
		if !time.Now().Before(enrolAt) {
			e, _ := config.LoadEnrolment(r.host)
			err := enrolFromImage(ctx, r.host, e.Used)
			r.note(&r.enrolErr, err)
			if err == nil {
				enrolRetry = 0
				enrolAt = time.Time{}
			} else {
				enrolRetry = min(max(firstRetry, 2*enrolRetry), interval)
				enrolAt = time.Now().Add(vary(enrolRetry))
			}
		}
		_, _ = r.call(ctx, nil) // Err gives its error
		times := slices.DeleteFunc([]time.Time{r.due, enrolAt}, time.Time.IsZero)
		<-r.turn
		timer = nil
		if len(times) > 0 {
			timer = time.After(time.Until(slices.MinFunc(times, time.Time.Compare)))
			select {
			case <-ctx.Done():
			case <-time.After(gap):
			}
		}
	}
}

// vary shortens a wait at random, or hosts that started together would report together for ever.
func vary(d time.Duration) time.Duration { return d - rand.N(d/5+1) }

// Admit is the feed client's hook. If the server is down, or the host has none, the answer is no.
func (r *Reporter) Admit(ctx context.Context, release feed.Release, downloaded bool) bool {
	return r.Ask(ctx, release, downloaded) == nil
}

// Ask is Admit with the reason for a no.
func (r *Reporter) Ask(ctx context.Context, release feed.Release, downloaded bool) error {
	r.mu.Lock()
	down := r.err
	limit := max(admitLimit, 2*r.took)
	r.newest = cmp.Or(r.newest, release.Version)
	r.mu.Unlock()
	// A revocation may be next in the feed, so polls do not wait for a server that is known to be down.
	if down != nil {
		return down
	}
	return r.send(ctx, &fleet.Ask{Version: release.Version, Downloaded: downloaded}, limit)
}

// send reports at once, and returns an error unless the server grants ask, which may be nil.
func (r *Reporter) send(ctx context.Context, ask *fleet.Ask, limit time.Duration) error {
	if ask != nil && orders.Held(r.host) {
		return notAdmitted{orders.ErrHeld.Error()}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer within %s", limit.Round(time.Second)))
	defer cancel()
	select {
	case r.turn <- struct{}{}:
		defer func() {
			<-r.turn
			proc.Ring(r.wake)
		}()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	r.due = time.Time{}
	answer, err := r.call(ctx, ask)
	if err == nil && ask != nil && !answer.Admitted {
		return notAdmitted{cmp.Or(answer.Why, "the server has not admitted this host")}
	}
	return err
}

// connect brings the client into line with the enrolment, which a command may have changed.
func (r *Reporter) connect() error {
	e, _ := config.LoadEnrolment(r.host) // the configuration's findings tell of a damaged one
	if r.client != nil && reflect.DeepEqual(e, r.enrolment) {
		return nil
	}
	r.client = nil
	r.due = time.Time{}
	r.retry = 0
	if e.Credential == "" {
		return nil
	}
	c := identify(r.host)
	c.Server = e.Server
	c.Credential = e.Credential
	c.Name = e.Name
	var ca []byte
	var err error
	if e.CAFile != "" {
		ca, err = durable.ReadFile(r.host.Path(e.CAFile), fleet.InvitationLimit)
		if err != nil {
			return err
		}
	}
	c.Transport, err = fleet.Transport(ca)
	if err != nil {
		return err
	}
	r.enrolment = e
	r.client = c
	return nil
}

// call sends a report if there is something to ask or to tell, or one is due. The caller holds the turn.
func (r *Reporter) call(ctx context.Context, ask *fleet.Ask) (answer fleet.Answer, err error) {
	err = r.connect()
	if r.client == nil {
		r.note(&r.err, err)
		return answer, cmp.Or(err, errNotEnrolled)
	}
	r.mu.Lock()
	view := r.view
	interval := r.interval
	newest := r.newest
	byHand := r.byHand
	r.mu.Unlock()
	began := time.Now()
	if view.Status.Feed.Error == "" || r.retry > 0 {
		r.feedFailing = began
	}
	// An order's result is read first, so that the status beside it shows what the order has done.
	out := fleet.Report{Interval: interval.Seconds(), Ask: ask}
	fromDesk := r.desk != nil && r.desk.Fill(&out, r.client.Credential)
	standing := view.standing(r.host)
	standing.Feed.Stuck = standing.Feed.Stuck || began.Sub(r.feedFailing) > stuckAfter*interval
	waiting := r.unreported()
	happened := fromDesk || len(waiting) > 0 || !reflect.DeepEqual(standing, r.sent) || interval < r.period
	if ask == nil && began.Before(r.due) && (r.retry > 0 || !happened) {
		return answer, nil
	}
	out.Status = standing
	out.Events = waiting
	out.Program = r.program
	out.Facts = r.inventory.Facts(r.host)
	out.Recipient, _ = secret.HostRecipient(ctx, r.host) // the rest is worth telling without it
	if ask != nil {
		ask.Undelivered = view.Status.Feed.Undelivered == ask.Version
		ask.ByHand = ask.ByHand || byHand
		// A host that is refused a release goes on to ask for older ones, but it still waits for the newest.
		out.Feed.Waiting = cmp.Or(standing.Feed.Waiting, newest, ask.Version)
		out.Feed.Why = string(feed.NotAdmitted)
		out.Feed.Stuck = false
	}
	answer, taken, err := r.client.Report(ctx, out)
	if refusal, ok := errors.AsType[*fleet.Refusal](err); ok && refusal.Status == http.StatusUnauthorized {
		const next = "enrol it again with: holdfast enrol FILE\nor have it leave the fleet by deleting %s"
		err = report.Hint(err, next, r.host.Etc(config.EnrolmentName))
	}
	r.note(&r.err, err)
	if err != nil {
		r.scheduleRetry(interval)
		return answer, err
	}
	r.sent = standing
	r.scheduleNext(interval, answer)
	r.mu.Lock()
	r.took = time.Since(began)
	r.mu.Unlock()
	r.acknowledge(waiting, taken)
	r.ordersAnswered(ctx, out, answer)
	// A request for a place has a deadline of its own, so the list waits for the next report.
	if answer.SendPackages && ask == nil {
		r.sendPackages(ctx)
	}
	return answer, nil
}

func (r *Reporter) scheduleRetry(interval time.Duration) {
	r.period = min(cmp.Or(r.period, interval), interval)
	r.retry = min(max(firstRetry, 2*r.retry), r.period)
	r.due = time.Now().Add(vary(r.retry))
}

// scheduleNext follows an answer, which may ask for the next report sooner than the interval.
func (r *Reporter) scheduleNext(interval time.Duration, answer fleet.Answer) {
	r.retry = 0
	r.period = interval
	if answer.Next > 0 && answer.Next < interval.Seconds() {
		r.period = max(gap, time.Duration(answer.Next*float64(time.Second)))
	}
	r.due = time.Now().Add(vary(r.period))
}

// acknowledge notes that the server has taken that many of the waiting events, and has the rest sent at once.
func (r *Reporter) acknowledge(waiting []fleet.Event, taken int) {
	if taken > 0 {
		r.unsaved = waiting[taken-1].ID
		if err := events.Reported(r.host, r.unsaved); err == nil {
			r.unsaved = 0
		}
	}
	if taken < len(waiting) {
		proc.Ring(r.wake)
	}
}

// unreported returns the events that the server does not have.
func (r *Reporter) unreported() (list []fleet.Event) {
	for _, e := range events.Unreported(r.host) {
		if e.ID > r.unsaved {
			list = append(list, fleet.Event{
				ID:      e.ID,
				Time:    e.Time,
				Kind:    string(e.Kind),
				Version: e.Version,
				Message: e.Message,
			})
		}
	}
	return list
}
