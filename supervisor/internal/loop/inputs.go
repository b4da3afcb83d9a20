package loop

import (
	"context"
	"maps"
	"slices"
	"time"

	"holdfast/internal/base/config"
	"holdfast/internal/base/report"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/events"
	"holdfast/supervisor/internal/uplink"
)

const (
	// After rapidLimit converges in quick succession, another program must be
	// writing a managed file. Each further converge then waits for the cooldown.
	rapidLimit = 30
	cooldown   = 10 * time.Second
)

// tracker notices when someone else changes what a converge reads or writes.
type tracker struct {
	out     *publisher
	watcher *watcher
	// program is the running program's path, and source is the checkout if that is the release.
	program, source string
	managed         []string
	// seen is the inputs and the managed files as the last converge knew them.
	seen stamps
	// asked is set by whatever calls for a converge at once.
	asked bool
	// rapidChanges counts the converges that changed something in quick succession, up to lastChange.
	rapidChanges int
	lastChange   time.Time
}

// inputs returns the files and the trees that a converge reads and may write.
func (t *tracker) inputs() (files, trees []string) { return t.inputsWith(t.managed) }

func (t *tracker) inputsWith(managed []string) (files, trees []string) {
	host := t.out.host
	files = append([]string{host.Etc(config.FileName), host.Etc("state.env"), host.Etc("vars.yaml")}, managed...)
	trees = []string{host.Etc("overrides"), host.Etc("secrets"), host.Etc("generated"), host.Etc("identities")}
	if t.source != "" {
		trees = append(trees, t.source)
	}
	return files, trees
}

func (t *tracker) watch() {
	host := t.out.host
	files, trees := t.inputs()
	// A change to these wakes the loop, but does not by itself cause a converge.
	state := []string{"known-good", "rollback-pinned", "hold", "paused-until", "failed/*", undoneFile, events.FileName}
	for _, name := range state {
		files = append(files, host.State(name))
	}
	files = append(files, host.Versions("*"), t.program)
	files = append(files, host.Etc(config.EnrolmentName), host.Etc(uplink.InvitationName))
	err := t.watcher.watch(files, trees)
	t.out.note("watch", "watch every file, so a change may wait for the interval", err)
}

// disturbed reports whether someone else has changed something since the last converge.
func (t *tracker) disturbed() bool {
	t.asked = t.asked || !maps.Equal(t.seen, takeStamps(t.inputs()))
	return t.asked
}

// cooldownEnds returns the earliest time at which a change may cause a converge.
func (t *tracker) cooldownEnds() time.Time {
	if t.rapidChanges < rapidLimit {
		return time.Time{}
	}
	return t.lastChange.Add(cooldown)
}

// apply runs the engine, or during a pause only its check. The caller has just set seen.
// What someone else has changed meanwhile, and not the engine, asks for another converge.
func (t *tracker) apply(ctx context.Context, o reconcile.Options, paused bool) (r reconcile.Result, err error) {
	if paused {
		r = reconcile.Check(ctx, o)
	} else {
		r, err = reconcile.Apply(ctx, o)
	}
	was := t.managed
	same := slices.Equal(r.Paths, was)
	if !same && (err == nil || len(r.Paths) > 0) {
		t.managed = r.Paths
		t.watch()
	}
	if same && (len(r.Changes) == 0 || paused) {
		return r, err
	}
	// A managed file that has a new stamp is assumed to be the engine's work.
	after := takeStamps(t.inputs())
	for _, path := range slices.Concat(was, t.managed) {
		if now, watched := after[path]; watched {
			t.seen[path] = now
		} else {
			delete(t.seen, path)
		}
	}
	if err != nil || paused {
		return r, err
	}
	// An edit may have followed the repair by a moment, and only the content can show that.
	report.Step(ctx, "checking the converge", stepLimit)
	inputsMoved := !maps.Equal(t.seen, after)
	o.Set = nil
	o.SetSecrets = nil
	o.RestoreData = nil
	plan, planErr := reconcile.Plan(ctx, o)
	missed := slices.ContainsFunc(plan.Changes, func(c reconcile.Change) bool { return c.Drift || inputsMoved })
	t.seen = after
	if missed || (inputsMoved && planErr != nil) {
		t.asked = true
	}
	if len(r.Changes) > 0 {
		t.countChange()
	}
	return r, nil
}

// countChange follows a converge that changed something. A quiet time before it begins the count anew.
func (t *tracker) countChange() {
	t.rapidChanges++
	quiet := time.Second
	if t.rapidChanges >= rapidLimit {
		quiet = 2 * cooldown
	}
	if time.Since(t.lastChange) > quiet {
		t.rapidChanges = 0
	}
	t.lastChange = time.Now()
}
