package reconcile

import (
	"context"
	"path/filepath"
	"runtime"
	"sync/atomic"

	"holdfast/internal/durable"
	"holdfast/internal/manifest"
	"holdfast/internal/release"
	"holdfast/reconcile/internal/txn"
)

// A quiet converge is about a third each parsing the manifest, reading the live
// files and reading the templates. So another core reads the live files during
// the parse, and the templates during the plan.

// aheadLimit is the largest file worth reading ahead, and aheadWindow how many templates may wait.
const (
	aheadLimit  = 256 << 10
	aheadWindow = 32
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
	a := &ahead[T]{make(map[string]*atomic.Pointer[T], len(keys)), new(T), stop}
	slots := make([]atomic.Pointer[T], len(keys))
	for i, key := range keys {
		a.slots[key] = &slots[i]
	}
	go func() {
		for _, key := range keys {
			if slot := a.slots[key]; slot.Load() == nil && ctx.Err() == nil {
				if got := read(ctx, key); got != nil && !slot.CompareAndSwap(nil, got) {
					drop(got)
				}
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
func (c *converge) readLiveAhead() {
	c.manifestSum, _ = release.HashFile(filepath.Join(c.Release, manifest.FileName)) // the parse reports what is wrong
	if c.manifestSum == "" || c.manifestSum != c.installed.Manifest {
		return
	}
	targets := make([]string, 0, len(c.installed.Entries))
	for _, e := range c.installed.Entries {
		if txn.OnDisk(e.driver()) && !e.Stays {
			targets = append(targets, e.Target)
		}
	}
	places := places{host: c.host}
	c.liveAhead = readAhead(targets, func(ctx context.Context, target string) *txn.State {
		if real, err := places.resolve(target); err != nil || real != target {
			return nil
		}
		if state, err := txn.ReadSmall(ctx, c.host.Path(target), aheadLimit); err == nil {
			return &state
		}
		return nil
	}, func(*txn.State) {})
}

// live returns a target's live state.
func (p *plan) live(ctx context.Context, driver, target string) (txn.State, error) {
	if state := p.liveAhead.take(target); state != nil {
		return *state, nil
	}
	return txn.Read(ctx, p.sys, driver, target)
}

// readTemplatesAhead starts on the templates that the plan is sure to come to.
func (p *plan) readTemplatesAhead() (end func()) {
	names := make([]string, 0, len(p.manifest.Surfaces))
	for _, s := range p.manifest.Surfaces {
		if s.Kind == manifest.RenderFromState && s.IsWired() && s.When == nil {
			names = append(names, s.Template)
		}
	}
	free := make(chan *[]byte, aheadWindow)
	for range aheadWindow {
		free <- new([]byte)
	}
	templates := readAhead(names, func(ctx context.Context, name string) (buf *[]byte) {
		select {
		case buf = <-free:
		case <-ctx.Done():
			return nil
		}
		var err error
		if *buf, err = durable.ReadInto(*buf, p.release.Dir+"/"+name, aheadLimit); err != nil {
			free <- buf
			return nil
		}
		return buf
	}, func(buf *[]byte) { free <- buf })
	p.in.Swap = func(name string, spare *[]byte) bool {
		buf := templates.take(name)
		if buf != nil {
			*spare, *buf = *buf, *spare
			free <- buf
		}
		return buf != nil
	}
	return templates.end
}
