package feed

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync/atomic"
	"time"

	"holdfast/internal/base/config"
	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/fetch"
)

const (
	probeLimit = 10 * time.Second
	// silentTime is how long a commit waits for a server that has accepted the connection and sends nothing.
	silentTime = time.Second
	// restartTime is how long a feed that has just answered may be away, as its server is while it restarts.
	restartTime = 5 * time.Second
	probeGap    = 250 * time.Millisecond
)

// Answers asks the host's feed once, on a new connection, and fails unless some answer comes.
func Answers(ctx context.Context, host layout.Layout) error {
	p := ask(ctx, host)
	<-p.done
	return p.err
}

// Reachable returns a function to call before and after a commit. It fails if the host's
// feed does not answer on a new connection. Any answer will do, since a 429 or a 503 came
// through the firewall too. But an index that was served and is now missing or forbidden
// means a wrong channel, path or token, and that fails as well.
//
// A hung server does not hold up the commit. The first request stays open meanwhile,
// and for as long as that gets no answer, it is enough that the host can still connect.
func Reachable(host layout.Layout) func(context.Context) error {
	r := &reachability{host: host}
	return r.check
}

// reachability is what the calls of one Reachable have found so far.
type reachability struct {
	host  layout.Layout
	first *probe
	// answered is set if the last call reached the server, and served if any call got the index.
	answered, served bool
}

// refusedStatuses are the answers that a wrong channel, path or token gets.
var refusedStatuses = []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusGone}

func (r *reachability) check(ctx context.Context) error {
	began := time.Now()
	p := ask(ctx, r.host)
	if r.first == nil {
		r.first = p
	}
	if p.route != r.first.route {
		<-r.first.done // a server that is only slow must get to refuse a wrong channel or token
	}
	for {
		if r.first.silent() && p.silent() {
			r.answered = true
			return nil
		}
		<-p.done
		mayBeRestarting := r.answered && time.Since(began) < restartTime
		if p.err == nil || !mayBeRestarting || ctx.Err() != nil {
			break
		}
		time.Sleep(probeGap)
		p = ask(ctx, r.host)
	}
	r.answered = p.err == nil
	if slices.Contains(refusedStatuses, p.status) {
		<-r.first.done
		if r.served || r.first.status == http.StatusOK {
			return fmt.Errorf("the feed now answers %d %s for this host's index", p.status, http.StatusText(p.status))
		}
	}
	if p.status == http.StatusOK {
		r.served = true
	}
	return p.err
}

// probe is one request for the host's index.
type probe struct {
	// route holds the settings that the request was made with.
	route string
	// waiting is set from when the server accepts the connection until it answers or hangs up.
	waiting atomic.Bool
	// status and err may be read once done is closed.
	done   chan struct{}
	status int
	err    error
}

// silent reports whether the server has accepted the connection, and has sent no answer so far.
func (p *probe) silent() bool { return p.waiting.Load() }

// ask begins a probe, and returns when that has ended or has waited silentTime for a server that it
// is connected to. It reads the configuration anew, since the release that is being judged may have
// written it. A host with no feed, or with a file:// one, cannot be cut off.
func ask(ctx context.Context, host layout.Layout) *probe {
	p := &probe{done: make(chan struct{})}
	cfg, findings := config.Load(host)
	var r *fetch.Client
	p.err = report.Err(findings)
	if p.err == nil && cfg.Feed != nil {
		r, p.err = fetch.ForFeed(host, *cfg.Feed)
	}
	if r == nil || r.Feed.Scheme == "file" {
		close(p.done)
		return p
	}
	p.route = fmt.Sprint(*cfg.Feed)
	for _, file := range []string{cfg.Feed.TokenFile, cfg.Feed.CAFile} {
		if file != "" {
			text, _ := durable.ReadFile(host.Path(host.HostPath(file)), indexLimit) // ForFeed has just read it
			p.route += string(text)
		}
	}
	report.Step(ctx, "asking whether the feed answers", probeLimit)
	impatient, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		// Only the first connection counts: a redirect to a second server is an answer.
		ConnectDone: func(_, _ string, err error) {
			if err == nil && !connected.Swap(true) {
				p.waiting.Store(true)
				time.AfterFunc(silentTime, giveUp)
			}
		},
		GotFirstResponseByte: func() { p.waiting.Store(false) },
	})
	ctx, cancel := context.WithTimeoutCause(ctx, probeLimit, fmt.Errorf("no answer within %s", probeLimit))
	go func() {
		defer close(p.done)
		defer cancel()
		err := r.Probe(ctx, r.Feed.JoinPath(cfg.Feed.Channel+indexSuffix))
		if ctx.Err() == nil {
			p.waiting.Store(false)
		}
		p.status = fetch.Status(err)
		if err == nil {
			p.status = http.StatusOK
		} else if p.status == 0 {
			p.err = fmt.Errorf("cannot reach the feed at %s: %w", fetch.Shown(r.Feed), err)
		}
	}()
	select {
	case <-p.done:
	case <-impatient.Done():
	}
	return p
}
