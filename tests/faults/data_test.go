package faults

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"holdfast/internal/testkit"
)

// dataRelease has a file that says which schema it wants. Its migration changes, adds and removes files, and syncs none.
func dataRelease(schema, readableBy int, health string) map[string]string {
	return map[string]string{"t": fmt.Sprintln(schema), "manifest.yaml": fmt.Sprintf(`manifest_version: 1
surfaces:
  - {id: conf, kind: render_from_state, template: t, out: /etc/app/schema}
  - id: db
    kind: data
    out: /srv/db
    also: [/srv/wal]
    schema: %d
    readable_by: %d
    migrate: |
      set -e; cd "$HOLDFAST_DATA"
      echo "$HOLDFAST_FROM_SCHEMA to $HOLDFAST_TO_SCHEMA" >>migrations
      [ "$HOLDFAST_FROM_SCHEMA" = 0 ] || { mv old new; sed -i s/row/ROW/ tables/rows ../wal/log; }
health: {timeout: 1ms, checks: [{id: well, command: '%s'}]}
`, schema, readableBy, health)}
}

// acknowledged is a row that a health check writes, as a service would.
const acknowledged = "a-row-written-during-the-converge"

// dataHost is a root whose data is at /srv/db.
type dataHost struct {
	*testing.T
	root string
}

// dataScenario is one run to break. It may end in any of the outcomes, of which the last is the one that it aims at.
type dataScenario struct {
	name     string
	ready    dataHost
	args     []string
	outcomes []map[string]string
	steps    []string
}

func (h dataHost) run(args []string, env ...string) (ok, killed bool, printed string, steps []string) {
	h.Helper()
	log := filepath.Join(h.TempDir(), "steps")
	cmd := exec.CommandContext(h.Context(), testkit.Build(h, "holdfast/supervisor", "faults"), slices.Concat(args, []string{"--root", h.root})...)
	cmd.Env = slices.Concat(os.Environ(), env, []string{"HOLDFAST_FAULT_LOG=" + log})
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		h.Fatal(err)
	}
	text, _ := os.ReadFile(log)
	return err == nil, cmd.ProcessState.ExitCode() == -1, string(out), slices.Collect(strings.Lines(string(text)))
}

func (h dataHost) must(args ...string) {
	h.Helper()
	if ok, _, printed, _ := h.run(args); !ok {
		h.Fatalf("holdfast %q: %s", args, printed)
	}
}

func (h dataHost) copyTo(t *testing.T, root string) dataHost {
	testkit.Shell(t, `cp -aT "$1" "$2"`, h.root, root)
	return dataHost{t, root}
}

// seen is what a service would see: its file, its data, and who may enter the data's directory.
func (h dataHost) seen() map[string]string {
	files := testkit.ReadTree(h, filepath.Join(h.root, "srv/db"))
	files["wal"] = testkit.ReadTree(h, filepath.Join(h.root, "srv/wal"))["log"]
	files["wanted"] = testkit.ReadTree(h, filepath.Join(h.root, "etc/app"))["schema"]
	if info, err := os.Stat(filepath.Join(h.root, "srv/db")); err == nil {
		files["mode"] = info.Mode().String()
	}
	return files
}

// ends recovers the host, and fails unless it is then one of the outcomes and can go on to the new release.
func (h dataHost) ends(s dataScenario, newRelease string, outcomes []map[string]string) {
	h.Helper()
	h.must("converge")
	seen := h.seen()
	if !slices.ContainsFunc(outcomes, func(want map[string]string) bool { return fmt.Sprint(want) == fmt.Sprint(seen) }) {
		h.Fatalf("the service sees %q, want one of %q", seen, outcomes)
	}
	contents := slices.Collect(maps.Values(testkit.ReadTree(h, h.root)))
	if written := s.ready.seen()["since"]; written != "" && !slices.Contains(contents, written) {
		h.Fatal("what was written after the migration is lost")
	}
	if _, err := os.Stat(filepath.Join(h.root, "acknowledged")); err == nil && !slices.Contains(contents, acknowledged+"\n") {
		h.Fatal("what was written during the converge is lost")
	}
	// The record agrees with the data if the migration has run exactly once after this.
	h.must("converge", "--from", newRelease)
	if seen = h.seen(); seen["migrations"] != "0 to 1\n1 to 2\n" || seen["tables/rows"]+seen["wal"] != "ROW\nROW\n" {
		h.Fatalf("after the next converge, the service sees %q", seen)
	}
}

func dataScenarios(t *testing.T) (all []dataScenario, newRelease string) {
	readable := func(schema, by int, health string) string {
		dir := t.TempDir()
		testkit.WriteTree(t, dir, dataRelease(schema, by, health))
		return dir
	}
	release := func(schema int, health string) string { return readable(schema, schema, health) }
	oldRelease, newRelease, sick := release(1, "true"), release(2, "true"), release(2, "false")
	old := dataHost{t, t.TempDir()}
	testkit.WriteTree(t, old.root, map[string]string{"srv/db/tables/rows": "row\n", "srv/db/old": "a table that is renamed\n", "srv/wal/log": "row\n"})
	old.must("converge", "--from", oldRelease)
	migrated := old.copyTo(t, t.TempDir())
	migrated.must("converge", "--from", newRelease)
	fresh := migrated.seen()
	testkit.WriteTree(t, migrated.root, map[string]string{"srv/db/since": "a row written after the migration\n"})

	interrupted := old.copyTo(t, t.TempDir())
	_, _, _, steps := old.copyTo(t, t.TempDir()).run([]string{"converge", "--from", newRelease})
	last := slices.IndexFunc(steps, func(step string) bool { return strings.HasSuffix(step, "done.json\n") })
	if _, killed, _, _ := interrupted.run([]string{"converge", "--from", newRelease}, fmt.Sprintf("HOLDFAST_FAULT=%d:kill", last+1)); !killed {
		t.Fatal("the converge was not interrupted")
	}
	testkit.WriteTree(t, interrupted.root, map[string]string{"srv/db/since": "a row written after the migration\n"})

	// The older release may read the data, and has a check that fails on it.
	fussy := old.copyTo(t, t.TempDir())
	fussy.must("converge", "--from", release(1, `test -e "$HOLDFAST_ROOT/srv/db/old"`))
	writesAndFails := readable(2, 1, `cd "$HOLDFAST_ROOT"; echo `+acknowledged+` >srv/db/since; sync -f .; touch acknowledged; false`)

	all = []dataScenario{
		{name: "migration", ready: old, args: []string{"converge", "--from", newRelease}, outcomes: []map[string]string{old.seen(), fresh}},
		{name: "undo", ready: old, args: []string{"converge", "--from", sick}, outcomes: []map[string]string{old.seen()}},
		{name: "recovery", ready: interrupted, args: []string{"converge"}, outcomes: []map[string]string{old.seen()}},
		{name: "restore", ready: migrated, args: []string{"data", "restore", "db", "--from", oldRelease}, outcomes: []map[string]string{migrated.seen(), old.seen()}},
		{name: "undone restore", ready: migrated, args: []string{"data", "restore", "db", "--from", release(1, "false")}, outcomes: []map[string]string{migrated.seen()}},
		{name: "fallback", ready: fussy, args: []string{"converge", "--from", writesAndFails}, outcomes: []map[string]string{old.seen()}},
	}
	for i, s := range all {
		_, _, printed, steps := s.ready.copyTo(t, t.TempDir()).run(s.args)
		if all[i].steps = steps; !slices.ContainsFunc(steps, func(step string) bool { return strings.HasPrefix(step, "sync-filesystem ") }) {
			t.Fatalf("%s did not touch the data: %s", s.name, printed)
		}
		t.Logf("%s: %d steps", s.name, len(steps))
	}
	return all, newRelease
}

// onDisk copies the scenario's host to a disk of its own, whose syncs wait for no other test.
func (s dataScenario) onDisk(t *testing.T, filesystem string) (dataHost, func(late bool)) {
	mount, cut := testkit.Disk(t, filesystem, map[string]string{"ext4": "32M", "xfs": "300M"}[filesystem])
	h := s.ready.copyTo(t, filepath.Join(mount, "root"))
	testkit.Shell(t, `sync -f "$1"`, mount)
	return h, cut
}

func TestDataFaultAtEveryStep(t *testing.T) {
	testkit.Need(t, "mkfs.ext4", "mkfs.xfs", "xfs_io")
	if !testkit.InOwnMounts(t) {
		return
	}
	scenarios, newRelease := dataScenarios(t)
	var injected atomic.Int64
	t.Cleanup(func() { t.Logf("%d faults injected", injected.Load()) })
	index := 0
	for _, s := range scenarios {
		for _, c := range []struct{ fault, cut, filesystem string }{
			{fault: "%d:kill"}, {fault: "%d:ENOSPC"}, {fault: "%d:EIO"}, {fault: "%d+:ENOSPC"},
			{"%d:kill", "early", "ext4"}, {"%d:kill", "late", "ext4"}, {"%d:kill", "early", "xfs"}, {"%d:kill", "late", "xfs"},
		} {
			for n, step := range s.steps {
				if index++; !testkit.InShare(index, 113) {
					continue
				}
				fault := fmt.Sprintf(c.fault, n+1)
				t.Run(strings.TrimSpace(fmt.Sprint(s.name, " ", fault, " ", c.cut, " ", c.filesystem)), func(t *testing.T) {
					t.Parallel()
					h, cut := s.onDisk(t, cmp.Or(c.filesystem, "ext4"))
					ok, killed, printed, steps := h.run(s.args, "HOLDFAST_FAULT="+fault)
					if len(steps) <= n || killed != strings.HasSuffix(fault, "kill") {
						t.Fatalf("%s was not broken", step)
					}
					injected.Add(1)
					defer func() {
						if t.Failed() {
							t.Logf("at %s%s", step, printed)
						}
					}()
					// What it says is what it did.
					outcomes := s.outcomes
					if ok {
						outcomes = outcomes[len(outcomes)-1:]
					} else if !killed {
						outcomes = outcomes[:1]
					}
					if c.cut != "" {
						cut(c.cut == "late")
					}
					h.ends(s, newRelease, outcomes)
				})
			}
		}
	}
}

// The power cuts prove something only if they notice a missing sync.
func TestDataPowerCutNoticesAMissingSync(t *testing.T) {
	testkit.Need(t, "mkfs.ext4", "xfs_io")
	if !testkit.InOwnMounts(t) {
		return
	}
	scenarios, _ := dataScenarios(t)
	s := scenarios[0]
	for _, skip := range []string{"nothing", "sync-filesystem"} {
		// The kernel may happen to write everything out just before a cut.
		noticed := slices.ContainsFunc([]int{1, 2, 3}, func(int) bool {
			h, cut := s.onDisk(t, "ext4")
			if ok, _, printed, _ := h.run(s.args, "HOLDFAST_FAULT_SKIP="+skip); !ok {
				t.Fatal(printed)
			}
			cut(false)
			return fmt.Sprint(h.seen()) != fmt.Sprint(s.outcomes[1])
		})
		if noticed != (skip != "nothing") {
			t.Errorf("without %s, a loss was noticed: %v", skip, noticed)
		}
	}
}
