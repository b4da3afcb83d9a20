package protocol

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// onExt4 returns a copy of the host on a fresh loop device, and the function that cuts its power.
func (h *host) onExt4(t *testing.T) (on *host, cut func(late bool)) {
	mount, cut := testkit.Ext4(t)
	on = h.copyTo(t, filepath.Join(mount, "root"))
	testkit.Shell(t, `sync -f "$1"`, mount)
	return on, cut
}

// survivesACut runs a command to its end, and returns what a cut then loses of its work, or "".
func (h *host) survivesACut(t *testing.T, late bool, env, command []string) (lost string) {
	on, cut := h.onExt4(t)
	on.run(env, command...)
	before := on.store.Read()
	cut(late)
	if after := on.store.Read(); !reflect.DeepEqual(before, after) {
		return fmt.Sprintf("the state was\n%+v\nand came back as\n%+v", before, after)
	}
	return on.torn()
}

func TestPowerCutAtEveryStep(t *testing.T) {
	testkit.Need(t, "mkfs.ext4", "xfs_io")
	if !testkit.InOwnMounts(t) {
		return
	}
	cuts := 0
	for offset, s := range scenarios {
		if !testkit.InShare(offset, 3) {
			continue
		}
		ready, command, steps := s.stage(t)
		for i, late := range []bool{false, true} {
			t.Run(fmt.Sprint(s.name, " after its end, late=", late), func(t *testing.T) {
				cuts++
				if lost := ready.survivesACut(t, late, nil, command); lost != "" {
					t.Error(lost)
				}
			})
			for n := 1; n <= len(steps); n++ {
				if !testkit.InShare(offset+i*len(steps)+n, 19) {
					continue
				}
				t.Run(fmt.Sprint(s.name, " before step ", n, ", late=", late), func(t *testing.T) {
					h, cut := ready.onExt4(t)
					env, _ := h.faultEnv(fmt.Sprint(n, ":kill"))
					if h.run(env, command...).status != -1 {
						h.failf("the command was not killed")
					}
					cut(late)
					cuts++
					s.recovers(h, command, true)
				})
			}
		}
	}
	t.Logf("%d power cuts", cuts)
}

func TestPowerCutInTheScript(t *testing.T) {
	testkit.Need(t, "mkfs.ext4", "xfs_io")
	if !testkit.InOwnMounts(t) {
		return
	}
	cuts, base := 0, newHost(t, "P", "A")
	for i, c := range scriptCalls {
		if !testkit.InShare(i, len(scriptCalls)) {
			continue
		}
		ready := base.copyTo(t, t.TempDir())
		c.prepare(ready)
		for n, more := 1, true; more; n++ {
			if !testkit.InShare(n, 5) {
				continue
			}
			more = false
			t.Run(fmt.Sprint(c.args, " before write ", n), func(t *testing.T) {
				h, cut := ready.onExt4(t)
				more = h.run(nil, h.brokenScript("sh", n, strings.Fields(c.args)...)...).status == -1
				before := h.store.Read()
				cut(n%2 == 0)
				if cuts++; !more && !reflect.DeepEqual(before, h.store.Read()) {
					h.failf("the state was %+v", before)
				}
				h.endsOn(c.may...)
				h.blamesOnly(c.guilty...)
			})
		}
	}
	t.Logf("%d power cuts", cuts)
}

// The power cuts prove something only if they notice a missing sync. A marker's
// own sync is inside renameio and cannot be taken out, but a version's files' can.
func TestPowerCutNoticesAMissingSync(t *testing.T) {
	testkit.Need(t, "mkfs.ext4", "xfs_io")
	if !testkit.InOwnMounts(t) {
		return
	}
	ready := newHost(t, "A")
	command := ready.delivery("B", good)
	for _, skip := range []string{"nothing", "sync", "sync-dir"} {
		t.Run("without "+skip, func(t *testing.T) {
			env, _ := ready.faultEnv("")
			// The kernel may happen to commit its journal just before a cut.
			noticed := slices.ContainsFunc([]int{1, 2, 3}, func(int) bool {
				return ready.survivesACut(t, false, append(env, "HOLDFAST_FAULT_SKIP="+skip), command) != ""
			})
			if noticed != (skip != "nothing") {
				t.Errorf("a loss was noticed: %v", noticed)
			}
		})
	}
}

// withSmallState moves the state directory onto a small disk of its own.
func (h *host) withSmallState() {
	testkit.Shell(h, `mv "$1" "$1.old"; mkdir "$1"; mount -t tmpfs -o size=512k tmpfs "$1"; cp -a "$1.old/." "$1"`, h.State())
	h.Cleanup(func() { testkit.Shell(h, `umount "$1"`, h.State()) })
}

func (h *host) fillDisk() { testkit.Shell(h, `! cat /dev/zero >>"$1" 2>/dev/null`, h.State("ballast")) }

func TestFullAndReadOnlyDisks(t *testing.T) {
	testkit.Need(t, "dash", "busybox")
	if !testkit.InOwnMounts(t) {
		return
	}
	cases := map[string]func(h *host){
		"B waits for room": func(h *host) {
			h.deliver("B", good)
			h.fillDisk()
			h.launches("A stays", "A stays", "A stays", "A stays")
			must(h, os.Remove(h.State("ballast")))
			h.launches("B works")
			h.blamesOnly()
		},
		"no amount of room makes a restart loop": func(h *host) {
			h.deliver("B", crash)
			h.fillDisk()
			for h.run(nil, h.actor(), "writable").status != 0 {
				testkit.Shell(h, `truncate -s -4096 "$1"`, h.State("ballast"))
			}
			h.launches("B crashed")
		},
		"B waits for a writable disk": func(h *host) {
			h.deliver("B", good)
			testkit.Shell(h, `mount -o remount,ro "$1"`, h.State())
			h.launches("A stays", "A stays", "A stays", "A stays")
			if o := h.run(nil, h.script("sh")...); o.status != 1 || !strings.Contains(o.stderr, "read-only") {
				h.failf("the script did not name the cause")
			}
			testkit.Shell(h, `mount -o remount,rw "$1"`, h.State())
			h.launches("B works")
		},
		"known-good starts though B cannot be left": func(h *host) {
			spent(h)
			testkit.Shell(h, `mount -o remount,ro "$1"`, h.State())
			h.launches("A stays", "A stays")
		},
		"a pin of previous-good is honoured": func(h *host) {
			h.ok(h.script("sh")...)
			testkit.Shell(h, `mount -o remount,ro "$1"`, h.State())
			h.launches("P stays")
		},
		"a trial fails by the reserve": func(h *host) {
			h.deliver("B", badRelease)
			h.mark(markers{"last-started": "B\n", "start-attempts": "1\n"})
			h.fillDisk()
			h.run(nil, h.Versions("B", "holdfast"), "run")
			h.launches("A works")
			h.hasFailed("B", "its validator failed")
		},
		"a delivery is refused by name": func(h *host) {
			testkit.Shell(h, `mount -t tmpfs -o size=512k tmpfs "$1"`, h.Versions())
			defer testkit.Shell(h, `umount "$1"`, h.Versions())
			o := h.run(nil, h.delivery("B", good)...)
			if left, _ := os.ReadDir(h.Versions()); o.status != 1 || !strings.Contains(o.stderr, "no room in") || len(left) > 0 {
				h.failf("it left %v", left)
			}
		},
		"a copy that cannot be stamped costs neither the pin nor the next delivery": func(h *host) {
			h.copyIn("copied", h.program(crash))
			h.ok(h.script("sh", "--to", "A")...)
			testkit.Shell(h, `mount --bind "$1" "$1"; mount -o remount,bind,ro "$1"`, h.Versions("copied"))
			defer testkit.Shell(h, `umount "$1"`, h.Versions("copied"))
			h.launches("A works")
			h.upgrade("B")
			if _, here := h.store.Read().Find("P"); here {
				h.failf("P was not retired")
			}
		},
		"something starts though known-good cannot be executed": func(h *host) {
			h.writeProgram(h.Versions("A", "holdfast"), "garbage")
			testkit.Shell(h, `mount -o remount,ro "$1"`, h.State())
			h.launches("P stays")
		},
	}
	for _, sh := range []string{"dash", "busybox sh"} {
		cases["the script frees the reserve in "+sh] = func(h *host) {
			h.fillDisk()
			h.ok(h.script(sh)...)
			h.hasFailed("A", "an operator")
			h.launches("P works")
			must(h, os.Remove(h.State("ballast")))
			if h.launch(); len(testkit.ReadTree(h, h.State())["reserve"]) == 0 {
				h.failf("the reserve is not back")
			}
		}
	}
	base := newHost(t, "P", "A")
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			h := base.copyTo(t, t.TempDir())
			h.withSmallState()
			test(h)
		})
	}
}
