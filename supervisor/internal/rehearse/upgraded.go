package rehearse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"holdfast/internal/base/proc"
	"holdfast/internal/versions"
	"holdfast/supervisor/internal/rehearse/state"
)

// forcedReason is why the trial of the scenario rollback fails.
const forcedReason = "holdfast test has failed this trial on purpose"

// seeded is a host that runs an earlier release, and has had the seed script run on it.
type seeded struct {
	*host
	from *source
	// failure is set if it did not get that far, and otherwise state is.
	failure error
	state   *state.State
}

func (r *rehearsal) seeded(ctx context.Context, title string, from *source) (*seeded, error) {
	h, err := r.newHost(ctx, title)
	if err != nil {
		return nil, err
	}
	s := &seeded{host: h, from: from}
	s.failure, err = splitFailure(ctx, s.prepare(ctx))
	return s, err
}

func (h *seeded) prepare(ctx context.Context) (err error) {
	summary := fmt.Sprintf("the earlier release, %s, does not pass its own trial", cmp.Or(h.from.label, "an empty one"))
	if err := h.pass(ctx, h.from, summary); err != nil {
		return err
	}
	if h.state, err = h.take(ctx); err != nil || h.r.Seed == "" {
		return err
	}
	if err := h.script(ctx, "seed", "seed"); err != nil {
		return err
	}
	after, err := h.take(ctx)
	if err != nil {
		return err
	}
	h.reader.Credit(state.Maker{Role: state.BySeed, Name: "the seed script"}, h.state, after)
	h.state = after
	return nil
}

func (h *seeded) declared() declared { return declared{h.from, h.r.release} }

// onUpgradedHost runs upgrade and same.
func (r *rehearsal) onUpgradedHost(ctx context.Context, place int) error {
	from := r.earlier[place]
	s := series{r: r, place: place, from: from.label, began: time.Now()}
	h, err := r.seeded(ctx, Upgrade, from)
	if err != nil {
		return err
	}
	s.host = h.host
	failure := h.failure
	if failure == nil {
		if failure, err = splitFailure(ctx, h.pass(ctx, r.release, "the upgrade does not pass its trial")); err != nil {
			return err
		}
	}
	// The verify script may write, so it comes after this.
	var upgraded *state.State
	if failure == nil && r.results.wants(Same) {
		if upgraded, err = h.take(ctx); err != nil {
			return err
		}
	}
	s.run(ctx, Upgrade, "from "+cmp.Or(from.label, "an empty release"), func() error {
		if failure != nil {
			return failure
		}
		return h.verify(ctx, Upgrade)
	})
	s.run(ctx, Same, "the upgraded host equals the fresh one", func() error {
		if failure != nil {
			return blockedBy(Upgrade, failure)
		}
		fresh, err := r.fresh()
		if err != nil {
			return err
		}
		if fresh.failure != nil {
			return blockedBy(Install, fresh.failure)
		}
		differences := state.Compare(state.Same, fresh.state, upgraded, h.state, h.declared())
		// Without an earlier release, both upgraded hosts are as good as fresh, which mostly spares a further one.
		if r.second != nil && differences.MayVary() {
			if second := <-r.second; second != nil {
				differences.Excuse(upgraded, second)
			}
		}
		return r.compare("the upgraded host differs from the fresh one", differences)
	})
	return s.end()
}

// onRolledBackHost runs rollback and again.
func (r *rehearsal) onRolledBackHost(ctx context.Context, place int) error {
	from := r.earlier[place]
	s := series{r: r, place: place, from: from.label, began: time.Now()}
	defer r.offerSecond(nil)
	h, err := r.seeded(ctx, Rollback, from)
	if err != nil {
		return err
	}
	s.host = h.host
	failure := h.failure
	if failure == nil {
		if failure, err = splitFailure(ctx, h.failTrial(ctx)); err != nil {
			return err
		}
	}
	afterFailedTrial := func(scenario func(context.Context) error) func() error {
		return func() error {
			if failure != nil {
				return blockedBy(Upgrade, failure)
			}
			return scenario(ctx)
		}
	}
	s.run(ctx, Rollback, "the host is as it was after a failed trial", afterFailedTrial(h.rolledBack))
	s.run(ctx, Again, "the upgrade passes after its rollback", afterFailedTrial(h.again))
	return s.end()
}

// offerSecond hands a state to the scenario same, unless that has one already or wants none.
func (r *rehearsal) offerSecond(s *state.State) {
	select {
	case r.second <- s:
	default:
	}
}

// failTrial lets the release come to the end of its trial, fails it there, and waits for the rollback.
func (h *seeded) failTrial(ctx context.Context) error {
	release := h.r.release
	var cut atomic.Pointer[error]
	h.atLastMoment(func(version string) error {
		if version != release.version {
			return nil
		}
		if h.r.second != nil && cut.Load() == nil {
			if last, err := h.take(ctx); err == nil {
				h.r.offerSecond(last)
			}
		}
		cut.Store(new(h.cutOff(ctx)))
		return errors.New(forcedReason)
	})
	defer h.atLastMoment(nil)
	v, err := h.try(ctx, release)
	switch {
	case err != nil:
		return err
	case v.Passed:
		return fails("the trial cannot be failed, since "+release.label+" runs with a program older than holdfast test",
			"rehearse the release's directory, or build the bundle with this program")
	case cut.Load() == nil:
		return h.explain("the trial fails before its last moment", release, v)
	case *cut.Load() != nil:
		return *cut.Load()
	}
	h.progress("rolling back")
	// If the release has needed a newer program, the host keeps that program for the earlier release.
	return h.awaitRest(ctx, h.from.version, versions.BridgeName(release.version))
}

func (h *seeded) rolledBack(ctx context.Context) error {
	problems, err := h.stayHealthy(ctx, h.from)
	if err != nil {
		return err
	}
	summary := "the host is not as it was"
	if len(problems) > 0 {
		summary = "the earlier release is not healthy after the rollback"
	}
	broken, err := h.brokenPromises(ctx)
	if err != nil {
		return err
	}
	now, err := h.take(ctx)
	if err != nil {
		return err
	}
	differences := state.Compare(state.Restored, h.state, now, nil, h.declared())
	if err := h.r.compare(summary, differences, slices.Concat(problems, broken)...); err != nil {
		return err
	}
	return h.verify(ctx, Rollback)
}

// brokenPromises names the data whose readable_by is untrue. holdfast has then gone back to the snapshot,
// and so the host is healthy, but a real one would have lost what was written during the trial.
func (h *seeded) brokenPromises(ctx context.Context) (lines []string, err error) {
	var list struct {
		Data []struct {
			Out    string `json:"out"`
			Schema int64  `json:"schema"`
		} `json:"data"`
	}
	if len(h.from.needs.Data) == 0 {
		return nil, nil
	}
	if err := h.ask(ctx, &list, "data", "list"); err != nil {
		return nil, err
	}
	schemas := map[string]int64{}
	for _, data := range list.Data {
		schemas[data.Out] = data.Schema
	}
	for _, now := range h.r.release.needs.Data {
		for _, was := range h.from.needs.Data {
			dir := now.Dirs[0]
			promised := was.Dirs[0] == dir && now.ReadableBy <= was.Schema && was.Schema < now.Schema
			if promised && schemas[dir] == was.Schema {
				const text = "%s (%s) has readable_by: %d, but the release with schema %d fails on it, " +
					"so its snapshot had to be restored"
				lines = append(lines, fmt.Sprintf(text, dir, now.ID, now.ReadableBy, was.Schema))
			}
		}
	}
	return lines, nil
}

func (h *seeded) again(ctx context.Context) error {
	h.lastCompared.Store(true)
	if err := h.reconnect(ctx); err != nil {
		return err
	}
	if err := h.Run(ctx, proc.Command{Args: []string{"holdfast", "retry", h.r.release.version}}); err != nil {
		return err
	}
	if err := h.pass(ctx, h.r.release, "the upgrade does not pass after its rollback"); err != nil {
		return err
	}
	return h.verify(ctx, Again)
}
