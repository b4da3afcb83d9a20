package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"holdfast/internal/testkit"
)

// scenario is one run to break, from a host that is ready for it.
type scenario struct {
	name, release string
	ready         host
	allowed       []map[string]string
	steps         []string
}

func scenarios(t *testing.T, f fixture) []scenario {
	// Killed with every file swapped and the service on them, just short of the end.
	interrupted := f.ready.copyTo(t, t.TempDir())
	steps := f.ready.copyTo(t, t.TempDir()).converge(f.release("new")).steps
	last := slices.IndexFunc(steps, func(step string) bool { return strings.HasSuffix(step, "done.json\n") })
	if !interrupted.converge(f.release("new"), fmt.Sprintf("HOLDFAST_FAULT=%d:kill", last+1)).killed {
		t.Fatal("the converge was not interrupted")
	}
	all := []scenario{
		{name: "converge", release: f.release("new"), ready: f.ready, allowed: []map[string]string{f.old, f.new}},
		{name: "undo", release: f.release("sick"), ready: f.ready, allowed: []map[string]string{f.old}},
		{name: "recovery", ready: interrupted, allowed: []map[string]string{f.old}},
	}
	for i, s := range all {
		if all[i].steps = s.ready.copyTo(t, t.TempDir()).converge(s.release).steps; len(all[i].steps) < 20 {
			t.Fatalf("%s: found only the steps %q", s.name, all[i].steps)
		}
		t.Logf("%s: %d steps", s.name, len(all[i].steps))
	}
	return all
}

func TestFaultAtEveryStep(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	var injected atomic.Int64
	t.Cleanup(func() { t.Logf("%d faults injected", injected.Load()) })
	for _, s := range scenarios(t, f) {
		// The last form is a disk that stays full.
		for i, form := range []string{"%d:kill", "%d:ENOSPC", "%d:EIO", "%d+:ENOSPC"} {
			for n, step := range s.steps {
				if !testkit.InShare(i*len(s.steps)+n, 29) {
					continue
				}
				fault := fmt.Sprintf(form, n+1)
				t.Run(s.name+" "+fault, func(t *testing.T) {
					t.Parallel()
					h := s.ready.copyTo(t, t.TempDir())
					o := h.converge(s.release, "HOLDFAST_FAULT="+fault)
					if len(o.steps) <= n || o.killed != (i == 0) {
						t.Fatalf("%s was not broken", step)
					}
					injected.Add(1)
					allowed := s.allowed
					if s.name == "converge" && !o.killed {
						// What it says is what it did.
						if allowed = allowed[:1]; o.OK {
							allowed = s.allowed[1:]
						}
					}
					if s.name != "undo" && o.Blame == "release" {
						t.Errorf("at %sthe release was blamed: %s", step, o.Error)
					}
					if what := h.broken(allowed...); what != "" {
						t.Fatalf("at %s%s\n%s", step, what, o.Error)
					}
					h.goesOn(f)
				})
			}
		}
	}
}

// onExt4 returns a copy of the host on a loop device, and the function that cuts
// its power. The service comes up again on whatever files it finds.
func (h host) onExt4(t *testing.T) (host, func(late bool)) {
	mount, cut := testkit.Ext4(t)
	on := h.copyTo(t, filepath.Join(mount, "root"))
	testkit.Shell(t, `sync -f "$1"`, mount)
	return on, func(late bool) {
		cut(late)
		on.restartService()
	}
}

func TestPowerCutAtEveryStep(t *testing.T) {
	testkit.Need(t, "mkfs.ext4", "xfs_io")
	if !testkit.InOwnMounts(t) {
		return
	}
	f := newFixture(t)
	var cuts atomic.Int64
	t.Cleanup(func() { t.Logf("%d power cuts", cuts.Load()) })
	for _, s := range scenarios(t, f) {
		for i, late := range []bool{false, true} {
			// The last cut comes after the end.
			for n := 0; n <= len(s.steps); n++ {
				if !testkit.InShare(i*len(s.steps)+n, 47) {
					continue
				}
				t.Run(fmt.Sprint(s.name, " before step ", n+1, ", late=", late), func(t *testing.T) {
					t.Parallel()
					h, cut := s.ready.onExt4(t)
					o, allowed := h.converge(s.release, fmt.Sprintf("HOLDFAST_FAULT=%d:kill", n+1)), s.allowed
					if o.killed != (n < len(s.steps)) {
						t.Fatal("the kill did not come where it should")
					} else if o.OK {
						allowed = allowed[len(allowed)-1:]
					}
					cut(late)
					cuts.Add(1)
					if what := h.broken(allowed...); what != "" {
						t.Fatal(what)
					}
					h.goesOn(f)
				})
			}
		}
	}
}

// The power cuts prove something only if they notice a missing sync.
func TestPowerCutNoticesAMissingSync(t *testing.T) {
	testkit.Need(t, "mkfs.ext4", "xfs_io")
	if !testkit.InOwnMounts(t) {
		return
	}
	f := newFixture(t)
	// The cut comes as soon as the engine has said that it is done. On ext4 the
	// sync of the history, which follows, would carry all else to the disk.
	steps := f.ready.copyTo(t, t.TempDir()).converge(f.release("new")).steps
	end := slices.IndexFunc(steps, func(step string) bool {
		return strings.HasPrefix(step, "remove ") && strings.HasSuffix(step, "done.json\n")
	})
	// Saving a directory syncs its whole filesystem, which would hide the lack of any other sync.
	for _, skip := range []string{"nothing", "sync,sync-filesystem", "sync-dir,sync-filesystem"} {
		t.Run("without "+skip, func(t *testing.T) {
			// The kernel may happen to write everything out just before a cut.
			noticed := slices.ContainsFunc([]int{1, 2, 3}, func(int) bool {
				h, cut := f.ready.onExt4(t)
				if !h.converge(f.release("new"), "HOLDFAST_FAULT_SKIP="+skip, fmt.Sprintf("HOLDFAST_FAULT=%d:kill", end+2)).killed {
					t.Fatal("the converge was not killed")
				}
				cut(false)
				return h.broken(f.new) != ""
			})
			if noticed != (skip != "nothing") {
				t.Errorf("a loss was noticed: %v", noticed)
			}
		})
	}
}

func TestReleasedProgramsHaveNoInjection(t *testing.T) {
	t.Parallel()
	for _, pkg := range []string{"holdfast/supervisor", "holdfast/launcher"} {
		for tags, want := range map[string]bool{"": false, "faults": true} {
			program, err := os.ReadFile(testkit.Build(t, pkg, strings.Fields(tags)...))
			if err != nil || strings.Contains(string(program), "HOLDFAST_FAULT") != want {
				t.Errorf("%s with the tags %q: %v", pkg, tags, err)
			}
		}
	}
}
