package reconcile

import (
	"context"
	"runtime"
	"sync/atomic"

	"holdfast/internal/manifest"
	"holdfast/reconcile/internal/txn"
)

// ahead holds the live state of rendered files, by target. A quiet converge is
// half templates and half live files, so another core reads the one while the
// plan renders the other. The plan never waits: what is not here yet, or could
// not be read, it reads itself.
type ahead map[string]*atomic.Pointer[txn.State]

// readAhead starts on the files that the plan is sure to compare.
func (p *plan) readAhead() (stop func()) {
	if runtime.GOMAXPROCS(0) == 1 || p.render != nil {
		return func() {}
	}
	states := make([]atomic.Pointer[txn.State], len(p.manifest.Surfaces))
	targets := make([]string, 0, len(states))
	p.ahead = make(ahead, len(states))
	for _, s := range p.manifest.Surfaces {
		if s.Kind != manifest.RenderFromState || !s.IsWired() || s.When != nil {
			continue
		}
		// Where a link leads is not known to be allowed until the surface's turn.
		if target, err := p.places.resolve(s.Out); err == nil && target == s.Out {
			p.ahead[target], targets = &states[len(targets)], append(targets, target)
		}
	}
	// Not the plan's context: work beside the plan must not feed the watchdog.
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for i := 0; i < len(targets) && ctx.Err() == nil; i++ {
			if states[i].Load() != nil {
				continue
			}
			if state, err := txn.ReadFile(ctx, p.host.Path(targets[i])); err == nil {
				states[i].Store(&state)
			}
		}
	}()
	return stop
}

// passed stands in for a state that the plan has asked for.
var passed txn.State

// live returns a target's live state.
func (p *plan) live(ctx context.Context, driver, target string) (txn.State, error) {
	if slot := p.ahead[target]; slot != nil {
		if state := slot.Swap(&passed); state != nil && state != &passed {
			return *state, nil
		}
	}
	return txn.Read(ctx, p.sys, driver, target)
}
