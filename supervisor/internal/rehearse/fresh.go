package rehearse

import (
	"context"
	"slices"
	"strings"
	"time"

	"holdfast/reconcile"
	"holdfast/supervisor/internal/rehearse/state"
)

// installed is a fresh host after the release's trial.
type installed struct {
	*host
	// failure is set if the trial did not pass, and otherwise state is.
	failure error
	state   *state.State
}

func (r *rehearsal) install(ctx context.Context, title string) (*installed, error) {
	h, err := r.newHost(ctx, title)
	if err != nil {
		return nil, err
	}
	fresh := &installed{host: h}
	fresh.failure, err = splitFailure(ctx, h.pass(ctx, r.release, "a fresh host does not pass its trial"))
	if err != nil || fresh.failure != nil {
		return fresh, err
	}
	fresh.state, err = h.take(ctx)
	return fresh, err
}

// onFreshHost runs install, quiet and boot.
func (r *rehearsal) onFreshHost(ctx context.Context) error {
	s := series{r: r, began: time.Now()}
	fresh, err := r.fresh()
	if err != nil {
		return err
	}
	s.host = fresh.host
	afterInstall := func(scenario func(context.Context, *installed) error) func() error {
		return func() error {
			if fresh.failure != nil {
				return blockedBy(Install, fresh.failure)
			}
			return scenario(ctx, fresh)
		}
	}
	s.run(ctx, Install, "a fresh host passes its trial", func() error { return fresh.failure })
	s.run(ctx, Quiet, "a second converge changes nothing", afterInstall(r.quiet))
	s.run(ctx, Boot, "healthy again after a reboot", afterInstall(r.reboot))
	return s.end()
}

func (r *rehearsal) quiet(ctx context.Context, h *installed) error {
	h.progress("converging again")
	var answer struct {
		reconcile.Result
		Error string `json:"error"`
	}
	if err := h.ask(ctx, &answer, "converge"); err != nil {
		return err
	}
	if answer.Error != "" {
		return fails("a second converge fails", answer.Error)
	}
	var lines []string
	for _, change := range answer.Changes {
		lines = append(lines, change.Path+" is changed again, by the surface "+change.Surface)
	}
	for _, action := range answer.Actions {
		lines = append(lines, "it runs "+action)
	}
	// The supervisor may have got there first. Its first converge was the install.
	if converges := h.takeChanges(); len(converges) > 1 {
		for _, target := range repaired(converges[1:]) {
			lines = append(lines, target+" had to be repaired since the install")
		}
	}
	if len(lines) > 0 {
		return fails("a second converge changes the host", lines...)
	}
	now, err := h.take(ctx)
	if err != nil {
		return err
	}
	changed := state.Compare(state.Unchanged, h.state, now, nil, declared{r.release})
	return r.compare("a second converge changes the host", changed)
}

// repaired lists what some converges have changed. It leaves out the kernel's settings,
// which the supervisor is meant to set after each boot.
func repaired(converges [][]string) []string {
	targets := slices.Compact(slices.Sorted(slices.Values(slices.Concat(converges...))))
	return slices.DeleteFunc(targets, isKernelSetting)
}

func isKernelSetting(target string) bool {
	subsystem, _, found := strings.Cut(target, ".")
	subsystems := []string{"net", "vm", "fs", "kernel", "user", "dev", "debug", "abi", "sunrpc"}
	return found && slices.Contains(subsystems, subsystem)
}

func (r *rehearsal) reboot(ctx context.Context, h *installed) error {
	h.progress("rebooting")
	h.takeChanges()
	if err := h.Reboot(ctx); err != nil {
		return lost(err)
	}
	if err := h.awaitRest(ctx, r.release.version); err != nil {
		return err
	}
	problems, err := h.stayHealthy(ctx, r.release)
	if err != nil {
		return err
	}
	for _, target := range repaired(h.takeChanges()) {
		problems = append(problems, target+" had to be repaired")
	}
	now, err := h.take(ctx)
	if err != nil {
		return err
	}
	stopped := state.Compare(state.StillRuns, h.state, now, nil, declared{r.release})
	return r.compare("not healthy after a reboot", stopped, problems...)
}
