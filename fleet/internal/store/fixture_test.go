package store

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"holdfast/internal/feed"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

// TestStore runs one suite on both databases.
func TestStore(t *testing.T) {
	suite := maps.Clone(hostTests)
	maps.Copy(suite, rolloutTests)
	maps.Copy(suite, waveTests)
	maps.Copy(suite, orderTests)
	maps.Copy(suite, inventoryTests)
	maps.Copy(suite, aimTests)
	maps.Copy(suite, alertTests)
	run := func(t *testing.T, place func(*testing.T) string, open func(*testing.T, string) (*Store, error)) {
		for name, test := range suite {
			t.Run(name, func(t *testing.T) {
				where := place(t)
				test(newFixture(t, func() (*Store, error) { return open(t, where) }))
			})
		}
	}
	t.Run("sqlite", func(t *testing.T) {
		run(t, (*testing.T).TempDir, func(t *testing.T, dir string) (*Store, error) { return OpenSQLite(t.Context(), dir, true) })
	})
	t.Run("postgres", func(t *testing.T) {
		p := testkit.StartPostgres(t, "fsync=off")
		run(t, func(t *testing.T) string { return p.Database(t) }, func(t *testing.T, url string) (*Store, error) { return OpenPostgres(t.Context(), url) })
	})
}

// fixture is a store whose clock the test moves, and the index of its channel.
type fixture struct {
	*testing.T
	*Store
	open      func() (*Store, error)
	clock     atomic.Int64
	listening time.Time
	index     feed.Index
	rotations int
}

func newFixture(t *testing.T, open func() (*Store, error)) *fixture {
	f := &fixture{T: t, open: open}
	f.clock.Store(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli())
	f.Store, f.listening = f.another(), f.now()
	f.must(f.SetSetup(t.Context(), Setup{ServesFeed: true, Keys: []string{"key"}}))
	return f
}

func (f *fixture) now() time.Time { return time.UnixMilli(f.clock.Load()) }

// another opens the same database again, as a second server does.
func (f *fixture) another() *Store {
	s, err := f.open()
	f.must(err)
	s.Now = f.now
	f.Cleanup(s.Close)
	return s
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) refused(err error, status int, words string) {
	f.Helper()
	if r, ok := errors.AsType[*fleet.Refusal](err); !ok || r.Status != status || !strings.Contains(r.Message, words) {
		f.Fatalf("want a %d that says %q, got: %v", status, words, err)
	}
}

// after moves the clock, and lets the server do all that is then due.
func (f *fixture) after(d time.Duration) {
	f.Helper()
	f.clock.Add(d.Milliseconds())
	for range 4 {
		f.must(f.Tick(f.Context(), f.listening))
	}
}

// bakes is after, with a report from each of the hosts once the time has passed.
func (f *fixture) bakes(d time.Duration, hosts ...*host) {
	f.Helper()
	f.clock.Add(d.Milliseconds())
	for _, h := range hosts {
		h.tell()
	}
	f.after(0)
}

// invite returns the secret of an invitation that lasts an hour.
func (f *fixture) invite(uses int, labels map[string]string) string {
	f.Helper()
	made, err := f.Invite(f.Context(), "test", Invite{URL: "https://fleet.invalid", Channel: "stable", Labels: labels, Uses: int64(uses), Seconds: 3600})
	f.must(err)
	i, err := fleet.ParseInvitation(made.Line)
	f.must(err)
	return i.Secret
}

// host reports once a minute.
type host struct {
	f          *fixture
	store      *Store
	id         int64
	credential string
	fleet.Report
}

// hosts enrols some that run version 1, and has each report.
func (f *fixture) hosts(prefix string, n int, labels map[string]string) (all []*host) {
	f.Helper()
	secret := f.invite(n, labels)
	for i := range n {
		h := &host{f: f, store: f.Store, credential: fleet.NewSecret("hfh")}
		h.Report = fleet.Report{Machine: "m", Boot: "b", Interval: 60, Status: fleet.Status{Version: "1", State: "good"}}
		var err error
		h.Host, err = f.Enrol(f.Context(), fleet.Enrolment{Secret: secret, Credential: h.credential, Name: fmt.Sprint(prefix, i), Machine: "m"})
		f.must(err)
		h.id, err = f.HostID(f.Context(), h.credential)
		f.must(err)
		h.tell()
		all = append(all, h)
	}
	return all
}

func (h *host) send(r fleet.Report) (fleet.Answer, error) {
	in := &Incoming{HostID: h.id, Report: r}
	if err := in.Prepare(); err != nil {
		return in.Answer, err
	}
	err := h.store.Record(h.f.Context(), []*Incoming{in})
	return in.Answer, errors.Join(err, in.Refused)
}

func (h *host) tell() {
	h.f.Helper()
	h.Serial++
	_, err := h.send(h.Report)
	h.f.must(err)
}

func (h *host) ask(version string, downloaded bool) bool {
	h.Serial++
	r := h.Report
	r.Ask, r.Feed.Waiting = &fleet.Ask{Version: version, Downloaded: downloaded}, version
	answer, err := h.send(r)
	if err != nil {
		h.f.Error(err)
	}
	return answer.Admitted
}

func (h *host) begins(version string) bool { return h.ask(version, false) && h.ask(version, true) }

func (h *host) stands(s fleet.Status) {
	h.f.Helper()
	h.Status = s
	h.tell()
}

func (h *host) passes(version string) { h.stands(fleet.Status{Version: version, State: "good"}) }

func (h *host) fails(version, reason string) {
	h.stands(fleet.Status{Version: "1", State: "good", Failed: []fleet.Failure{{Version: version, Reason: reason}}})
}

// begin has each host ask for a version, and checks how many may begin.
func (f *fixture) begin(version string, want int, hosts ...*host) (begun []*host) {
	f.Helper()
	for _, h := range hosts {
		if h.begins(version) {
			begun = append(begun, h)
		}
	}
	if len(begun) != want {
		f.Fatalf("%d hosts began %s, want %d", len(begun), version, want)
	}
	return begun
}

const (
	bake     = time.Minute
	deadline = 30 * time.Minute
)

func (f *fixture) publish(version, sizes string, tolerate feed.Amount) {
	plan := &feed.Waves{Tolerate: tolerate, BakeSeconds: int64(bake.Seconds()), DeadlineSeconds: int64(deadline.Seconds())}
	for size := range strings.SplitSeq(sizes, ",") {
		plan.Sizes = append(plan.Sizes, feed.Amount(size))
	}
	f.index.Releases = append(f.index.Releases, feed.Release{Version: version, Waves: plan})
	f.republish()
}

func (f *fixture) republish() {
	f.index.Channel, f.index.Serial = "stable", f.index.Serial+1
	f.must(f.Follow(f.Context(), f.index, f.rotations))
}

// want checks a rollout's state, open wave, and admitted, passed and failed hosts.
func (f *fixture) want(version, want string) RolloutDetail {
	f.Helper()
	r, err := f.Rollout(f.Context(), "stable", version)
	f.must(err)
	if got := fmt.Sprintf("%s wave %d: %d admitted, %d passed, %d failed", r.State, r.Wave, r.Admitted, r.Passed, r.Failed); got != want {
		f.Fatalf("rollout of %s:\n got: %s (%s)\nwant: %s", version, got, r.Reason, want)
	}
	return r
}

func (f *fixture) names(filter Filter) string {
	f.Helper()
	hosts, err := f.Hosts(f.Context(), filter)
	f.must(err)
	var names []string
	for _, h := range hosts {
		names = append(names, h.Name)
	}
	return strings.Join(names, " ")
}

func equal[T comparable](f *fixture, what string, got, want T) {
	f.Helper()
	if got != want {
		f.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
