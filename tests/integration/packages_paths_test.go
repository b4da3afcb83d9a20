//go:build integration

package integration

import (
	"fmt"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// recoversOnly has a killed converge undone by one whose release cannot be read, so that no repair hides a fault of the undo.
func (h *killHost) recoversOnly(state, after string) {
	h.t.Helper()
	h.Write("/root/unreadable/manifest.yaml", "surfaces: [\n")
	o := h.holdfast("converge", "unreadable")
	h.wantState(state, fmt.Sprint(after, ": ", o.Error, o.Findings))
	h.Want("", `ls /var/lib/holdfast/journal`)
}

func TestManagedPathsFollowTheirPackageThroughKillsAndDrops(t *testing.T) {
	t.Parallel()
	h := &killHost{aptHost: bootApt(t)}
	h.installOld()
	h.Must(`mkdir /root/A /root/B; echo mine | tee /root/A/t /root/B/t`)
	const kept = "- {id: f, kind: render_from_state, template: t, out: /usr/share/demo-lib/version}\n" +
		"- {id: gone, kind: absent, out: /usr/share/demo-app/only-1}"
	h.release("A", kept, "- {id: conf, kind: render_from_state, template: t, out: /etc/demo-app/app.conf}")
	h.applies("A", "remove /usr/share/demo-app/only-1, update /etc/demo-app/app.conf, update /usr/share/demo-lib/version")
	before := h.state()

	// B upgrades the packages and drops the conffile. It is killed, and so is the first recovery.
	h.release("B", upgradeSurface, kept, "- {id: stock, kind: absent, out: /etc/demo-app/enabled}")
	// The old version's script already finds the managed file.
	for _, c := range []struct{ version, finds string }{{"2.0", "2.0"}, {"1.0", "mine"}} {
		h.hook("demo-app "+c.version+" postinst configure*", killAll)
		if !h.killed("B") {
			t.Fatalf("the postinst of %s did not run", c.version)
		}
		h.Want(c.finds, `cat /usr/share/demo-lib/version`)
	}
	h.recoversOnly(before, "two kills")

	// The new version's scripts make a link, and take it away again, as those of nginx's modules do.
	h.Write("/root/hook", `#!/bin/sh
case "$*" in
"demo-app 2.0 postinst configure"*) ln -s /usr/share/demo-app/only-2 /etc/demo-app/enabled;;
"demo-app 2.0 prerm"*) rm -f /etc/demo-app/enabled;;
esac
`)
	if o := h.holdfast("converge", "B"); !o.OK {
		t.Fatal(o.Error)
	}
	h.Want("setting = 2", `test ! -L /etc/demo-app/enabled; cat /etc/demo-app/app.conf*`)
	h.endsAs("A", before, "the rollback")
}

func TestEachItemGetsAPackage(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	list := func(items string, fields ...string) {
		h.release("src", `- {id: tool, for_each: tools, kind: package, packages: ["demo-{{ item }}"], `+strings.Join(fields, ", ")+"}", "vars: {tools: "+items+"}")
	}
	list("[old, helper]")
	h.applies("src", "create package:demo-helper, create package:demo-old")

	// A surface that is skipped keeps the packages of all its items.
	for _, skipped := range []string{"when: {exists: /nowhere}", "wired: false"} {
		list("[old, helper]", skipped)
		h.applies("src", "")
	}
	h.has("helper=1.0 old=1.0")

	list("[helper, provider, nonesuch]")
	h.fails("release", "tool[nonesuch]")
	list("[provider, helper]")
	h.applies("src", "create package:demo-provider, remove package:demo-old")
	h.has("helper=1.0 provider=1.0")
}

// Each disk fills up at the start of each maintainer script, and stays full until the converge has ended.
func TestPackageFaultsAFullDiskInEachMaintainerScript(t *testing.T) {
	testkit.Long(t, "HOLDFAST_LONG")
	t.Parallel()
	h := bootForKills(t)
	scripts := h.scripts("B")
	h.reset()
	for _, dir := range []string{"/usr/share/demo-app", "/var/lib/dpkg"} {
		h.Must(`cp -a "$1" /root/moved; mount -t tmpfs -o size=32m,mode=755 small "$1"; cp -a /root/moved/. "$1"; rm -r /root/moved`, dir)
		failures := 0
		for _, script := range scripts {
			h.hook(script, "rm /root/hook; cat /dev/zero >"+dir+"/filler 2>/dev/null || true")
			o := h.holdfast("converge", "B")
			h.Must(`rm -f "$1/filler"`, dir) // in a package's own directory, the undo takes it away
			after := fmt.Sprintf("%s was full from %s: %s %v", dir, script, o.Error, o.Findings)
			switch {
			case o.OK:
				h.wantState(h.new, after)
			case o.Blame != "host":
				t.Fatalf("the release is blamed, though %s", after)
			case o.Undone:
				h.wantState(h.old, after)
			default:
				wantText(t, o.Error, "the undo is unfinished")
				h.recoversOnly(h.old, after)
			}
			if !o.OK {
				failures++
			}
			if strings.Contains(findingsText(o), "script is skipped") {
				t.Fatalf("a sound script was deleted, though %s", after)
			}
			h.reset()
		}
		if t.Logf("%s: %d of %d converges failed", dir, failures, len(scripts)); failures == 0 {
			t.Error("the full disk stopped nothing")
		}
	}
}
