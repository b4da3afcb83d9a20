// Package rehearse tries a release on throw-away hosts, as `holdfast test` does.
//
// One host installs the release fresh. For each earlier release, one host upgrades from it, and another has the
// upgrade failed at its last moment. They run side by side, with the real launcher and supervisor. The
// package box runs the hosts, and state compares them.
package rehearse

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/supervisor/internal/rehearse/box"
	"holdfast/supervisor/internal/rehearse/state"
)

// Options say what to rehearse.
type Options struct {
	// Release and each of From is a release's directory, or a bundle.
	Release string
	From    []string
	// Base is a suite, a directory or a tarball. Cache is where bases and packages are kept.
	Base, Cache string
	// Values go into each host's state.env, and Identities are the contents of age identity files.
	Values     map[string]string
	Identities [][]byte
	// Seed and Verify are the paths of scripts, each run of which may take ScriptTimeout.
	Seed, Verify  string
	ScriptTimeout time.Duration
	Settle        time.Duration
	// Only names the scenarios to run. If it is empty, all do.
	Only []string
	// Network gives the hosts a way out. Shell opens a shell in the first host that has failed.
	Network, Shell bool

	// Progress is told what is going on, and Done gets each scenario in order, as soon as its result is known.
	Progress func(string)
	Done     func(Scenario)
}

// Report is the result of a rehearsal.
type Report struct {
	Scenarios []Scenario `json:"scenarios"`
	// Notes say what a container could not rehearse.
	Notes []string `json:"notes"`
}

// OK reports whether every scenario holds.
func (r Report) OK() bool {
	return !slices.ContainsFunc(r.Scenarios, func(s Scenario) bool { return !s.OK })
}

// rehearsal is one run.
type rehearsal struct {
	Options
	place *box.Place
	base  box.Base
	disk  *state.Base
	// common is the directory that every host can read.
	common string
	// release is under test. earlier is never empty: without --from, it has an empty release.
	release *source
	earlier []*source
	results *results
	// fresh and twin each install the release on a host of its own, the first time that they are called.
	fresh, twin func() (*installed, error)
	// second, if it is not nil, gets the state of rollback's host at the last moment of its trial, or else nil.
	second chan *state.State

	mu    sync.Mutex
	notes []string
}

// Run rehearses a release. An error means that it could not, and says nothing about the release.
func Run(ctx context.Context, o Options) (_ Report, err error) {
	r := &rehearsal{Options: o}
	spec, err := box.ParseSpec(o.Base)
	if err != nil {
		return Report{}, err
	}
	if err := r.checkMachine(); err != nil {
		return Report{}, err
	}
	if r.place, err = box.Open(ctx, o.Cache); err != nil {
		return Report{}, err
	}
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = errors.New("interrupted")
		}
		err = r.place.Explain(err)
		o.Progress("removing the hosts")
		err = errors.Join(err, r.place.Close())
		o.Progress("")
	}()
	if err := r.prepare(ctx, spec); err != nil {
		return Report{}, err
	}
	if err := r.play(ctx); err != nil {
		return Report{}, err
	}
	if failed := r.results.firstFailure(); failed != nil && o.Shell {
		o.Progress("")
		const welcome = "This shell is in the host on which %s failed. The host goes when you leave it.\n"
		fmt.Fprintf(os.Stderr, welcome, failed.name)
		if err := failed.host.Shell(); err != nil {
			return Report{}, err
		}
	}
	slices.Sort(r.notes)
	return Report{Scenarios: r.results.done, Notes: append([]string{}, slices.Compact(r.notes)...)}, nil
}

func (r *rehearsal) checkMachine() error {
	if os.Geteuid() != 0 {
		return report.Hint(errors.New("only root can start the hosts of a rehearsal"), "run it with sudo")
	}
	if r.Network {
		return box.Need("slirp4netns", "slirp4netns")
	}
	return nil
}

func (r *rehearsal) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

func (r *rehearsal) sources() []*source { return append([]*source{r.release}, r.earlier...) }

// prepare gathers all that the hosts need. What is quick to refuse comes first.
func (r *rehearsal) prepare(ctx context.Context, spec box.Spec) (err error) {
	ctx = report.WithSteps(ctx, func(what string, _ time.Duration) {
		if what != "running a command" {
			r.Progress(what)
		}
	})
	r.common = filepath.Join(r.place.Dir, "common")
	if err := durable.MkdirAll(r.common, 0o755); err != nil {
		return err
	}
	if err := r.gatherScripts(); err != nil {
		return err
	}
	if err := r.gatherSources(ctx); err != nil {
		return err
	}
	if err := r.gatherPrograms(); err != nil {
		return err
	}
	if r.base, err = r.place.Base(ctx, spec, r.needsDocker()); err != nil {
		return err
	}
	r.disk = &state.Base{Dir: r.base.Dir}
	if err := r.survey(ctx); err != nil {
		return err
	}
	r.noteLimits()
	return r.fetchPackages(ctx)
}

// play runs the scenarios.
func (r *rehearsal) play(ctx context.Context) error {
	r.results = newResults(r.Only, len(r.earlier), r.Done)
	group, ctx := errgroup.WithContext(ctx)
	// A host waits for much of its time, so the three of a plain run always go together.
	group.SetLimit(max(3, runtime.NumCPU()))
	r.fresh = sync.OnceValues(func() (*installed, error) { return r.install(ctx, "install") })
	r.twin = sync.OnceValues(func() (*installed, error) { return r.install(ctx, "a second fresh host") })
	if len(r.From) == 0 && r.results.wants(Same) && r.results.wants(Rollback, Again) {
		r.second = make(chan *state.State, 1)
	}
	if r.results.wants(Install, Quiet, Boot, Same) {
		group.Go(func() error { return r.onFreshHost(ctx) })
	}
	for i := range r.earlier {
		if r.results.wants(Upgrade, Same) {
			group.Go(func() error { return r.onUpgradedHost(ctx, i) })
		}
		if r.results.wants(Rollback, Again) {
			group.Go(func() error { return r.onRolledBackHost(ctx, i) })
		}
	}
	return group.Wait()
}
