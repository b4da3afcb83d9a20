package plan

import (
	"context"
	"runtime"
	"sync/atomic"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/stack"
	"holdfast/internal/release/jinja"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/txn"
)

// A quiet converge is about a third each parsing the manifest, reading the live
// files and reading the templates. So another core reads the live files during
// the parse, and the templates during the plan.

// aheadLimit is the largest file worth reading ahead, and aheadWindow how many templates may wait.
const (
	aheadLimit  = 256 << 10
	aheadWindow = 32
	// parseAheadLimit is lower, since a parsed template can be a hundred times as large as its text.
	parseAheadLimit = 16 << 10
)

// ahead holds what another core has read, by key. Nobody waits for it: what is
// not here yet, or could not be read, the plan reads itself.
type ahead[T any] struct {
	slots map[string]*atomic.Pointer[T]
	// passed stands in a slot that the plan has come to.
	passed *T
	stop   func()
}

// readAhead starts to read the keys in order. What comes too late goes to drop.
func readAhead[T any](keys []string, read func(context.Context, string) *T, drop func(*T)) *ahead[T] {
	if runtime.GOMAXPROCS(0) == 1 {
		return nil
	}
	// Not the converge's context: work beside the plan must not feed the watchdog.
	ctx, stop := context.WithCancel(context.Background())
	a := &ahead[T]{slots: make(map[string]*atomic.Pointer[T], len(keys)), passed: new(T), stop: stop}
	slots := make([]atomic.Pointer[T], len(keys))
	for i, key := range keys {
		a.slots[key] = &slots[i]
	}
	go func() {
		stack.Grow()
		for _, key := range keys {
			slot := a.slots[key]
			if slot.Load() != nil || ctx.Err() != nil {
				continue
			}
			if got := read(ctx, key); got != nil && !slot.CompareAndSwap(nil, got) {
				drop(got)
			}
		}
	}()
	return a
}

// take returns what was read for key, once, or nil.
func (a *ahead[T]) take(key string) *T {
	if a == nil || a.slots[key] == nil {
		return nil
	}
	if got := a.slots[key].Swap(a.passed); got != a.passed {
		return got
	}
	return nil
}

// end stops the reading.
func (a *ahead[T]) end() {
	if a != nil {
		a.stop()
	}
}

// readLiveAhead starts on the recorded files, if the manifest is the one that
// they were recorded from. Another might call them unmanaged.
func readLiveAhead(host layout.Layout, installed *record.Record, manifestSum string) *ahead[txn.State] {
	if manifestSum != installed.Manifest {
		return nil
	}
	targets := make([]string, 0, len(installed.Entries))
	for i, e := range installed.Entries {
		// The files of a copied tree are read together with their sources.
		inTree := i > 0 && installed.Entries[i-1].Surface == e.Surface
		if e.Driver == "" && !e.Stays && !inTree {
			targets = append(targets, e.Target)
		}
	}
	places := driver.NewPlaces(host)
	return readAhead(targets, func(ctx context.Context, target string) *txn.State {
		if real, err := places.Resolve(target); err != nil || real != target {
			return nil
		}
		if state, err := driver.ReadSmall(ctx, host.Path(target), aheadLimit); err == nil {
			return &state
		}
		return nil
	}, func(*txn.State) {})
}

// readTemplatesAhead starts on the templates that the plan is sure to come to. It also parses those in Jinja.
func readTemplatesAhead(in *surface.Inputs) (end func()) {
	names := make([]string, 0, len(in.Release.Manifest.Surfaces))
	isJinja := map[string]bool{}
	for _, s := range in.Release.Manifest.Surfaces {
		if s.Template == "" || isJinja[s.Template] {
			continue
		}
		if !s.IsWired() || s.When != nil || manifest.KindOf(s).Wants == nil {
			continue
		}
		names = append(names, s.Template)
		if s.Syntax == manifest.Jinja {
			isJinja[s.Template] = true
		}
	}
	free := make(chan *surface.Template, aheadWindow)
	for range aheadWindow {
		free <- &surface.Template{}
	}
	templates := readAhead(names, func(ctx context.Context, name string) (t *surface.Template) {
		select {
		case t = <-free:
		case <-ctx.Done():
			return nil
		}
		var err error
		if t.Text, err = durable.ReadInto(t.Text, in.Release.Path(name), aheadLimit); err != nil {
			free <- t
			return nil
		}
		t.Parsed = nil
		if isJinja[name] && len(t.Text) <= parseAheadLimit {
			t.Parsed, _ = jinja.Parse(name, t.Text) // the plan finds the fault again
		}
		return t
	}, func(t *surface.Template) { free <- t })
	var spent []*surface.Template
	in.Swap = func(name string, spare *surface.Template) bool {
		t := templates.take(name)
		if t == nil {
			return false
		}
		*spare, *t = *t, *spare
		spent = append(spent, t)
		// Waking the other core takes longer than reading a template, so they go back in batches.
		if len(spent) == aheadWindow/2 {
			for _, t := range spent {
				free <- t
			}
			spent = spent[:0]
		}
		return true
	}
	return templates.end
}
