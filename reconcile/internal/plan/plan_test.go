package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/base/layout"
	"holdfast/internal/release"
	"holdfast/internal/testkit"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
)

const (
	// fileA wants /etc/a to hold "new". A case adds its own fields, and the closing brace.
	fileA   = "- {id: a, kind: render_from_state, template: new, out: /etc/a"
	broken  = "- {id: b, kind: render_from_state, template: broken, out: /etc/b"
	earlier = "/releases/earlier"
)

// managed returns the record's entry for a file that holdfast has left with this text.
func managed(path, text string) record.Entry {
	return record.Entry{Surface: filepath.Base(path), Target: path, SHA256: release.Hash([]byte(text))}
}

func with(e record.Entry, change func(*record.Entry)) record.Entry {
	change(&e)
	return e
}

// planCase is a host, a release, and what the plan between them must say.
type planCase struct {
	surfaces string
	files    map[string]string
	entries  []record.Entry
	// back has the release be older than the installed one.
	back bool
	// steps and actions are what is shown, and next the targets of the next record. fault is a part of the error.
	steps, actions, next, fault string
}

func (c planCase) build(t *testing.T) (*Plan, error) {
	t.Helper()
	dir := t.TempDir()
	testkit.WriteTree(t, dir, map[string]string{
		"manifest.yaml": "manifest_version: 1\nsurfaces:\n" + c.surfaces + "\n",
		"new":           "new",
		"broken":        "{{UNSET}}",
	})
	host := testkit.Must(layout.New(t.TempDir()))
	installed := record.Record{Release: earlier, Entries: c.entries}
	testkit.WriteTree(t, host.Root, c.files)
	testkit.WriteTree(t, host.Root, map[string]string{record.Path: string(testkit.Must(installed.Encode(&installed)))})
	testkit.Check(t, os.MkdirAll(host.Path("/etc"), 0o755))
	r := Request{Sys: system.New(host, false), Release: dir}
	r.Trials.Newer = func(dir string) bool { return c.back && dir == earlier }
	return Build(t.Context(), r, testkit.Must(Begin(r)))
}

func describe(p *Plan) (steps, actions, next string) {
	var shown, targets []string
	for _, st := range p.Steps {
		if st.Op != "" && st.Drift {
			shown = append(shown, st.Op+" "+st.Target+" (drift)")
		} else if st.Op != "" {
			shown = append(shown, st.Op+" "+st.Target)
		}
	}
	for _, e := range p.Next.Entries {
		targets = append(targets, e.Target)
	}
	return strings.Join(shown, ", "), strings.Trim(fmt.Sprint(p.Actions), "[]"), strings.Join(targets, ", ")
}

func TestBuild(t *testing.T) {
	upToDate := []record.Entry{managed("/etc/a", "new")}
	withB := []record.Entry{managed("/etc/a", "new"), managed("/etc/b", "old")}
	both := map[string]string{"etc/a": "new", "etc/b": "old"}
	secretSince := func(dir string) []record.Entry {
		secret := with(withB[1], func(e *record.Entry) {
			e.Stays = true
			e.Since = dir
		})
		return []record.Entry{withB[0], secret}
	}
	for name, c := range map[string]planCase{
		"a new file owes its actions": {
			surfaces: fileA + ", restart_unit: web.service}",
			steps:    "create /etc/a", actions: "restart_unit web.service", next: "/etc/a",
		},
		"an equal file owes nothing": {
			surfaces: fileA + ", restart_unit: web.service}", files: map[string]string{"etc/a": "new"},
			entries: upToDate, next: "/etc/a",
		},
		"a change of the release is no drift": {
			surfaces: fileA + "}", files: map[string]string{"etc/a": "old"},
			entries: []record.Entry{managed("/etc/a", "old")}, steps: "update /etc/a", next: "/etc/a",
		},
		"an edit is drift": {
			surfaces: fileA + "}", files: map[string]string{"etc/a": "edited"},
			entries: upToDate, steps: "update /etc/a (drift)", next: "/etc/a",
		},
		"a dropped file goes": {
			surfaces: fileA + "}", files: both, entries: withB, steps: "remove /etc/b", next: "/etc/a",
		},
		"a dropped file owes its old actions": {
			surfaces: fileA + "}", files: both,
			entries: []record.Entry{withB[0], with(withB[1], func(e *record.Entry) {
				e.Actions = []system.Action{{Op: system.OpReload, Name: "old.service"}}
			})},
			steps: "remove /etc/b", actions: "reload_unit old.service", next: "/etc/a",
		},
		"a dropped secret stays": {
			surfaces: fileA + "}", files: both, entries: secretSince(earlier), next: "/etc/a, /etc/b",
		},
		"a rollback takes away the secret that the later release brought": {
			surfaces: fileA + "}", files: both, entries: secretSince(earlier), back: true,
			steps: "remove /etc/b", next: "/etc/a",
		},
		"a rollback leaves an older secret": {
			surfaces: fileA + "}", files: both, entries: secretSince("/releases/first"), back: true,
			next: "/etc/a, /etc/b",
		},
		"a surface whose when does not hold keeps what it has": {
			surfaces: fileA + "}\n" + broken + ", when: {command: 'false'}}", files: both, entries: withB,
			next: "/etc/a, /etc/b",
		},
		"a surface with fail_soft keeps what it has": {
			surfaces: fileA + "}\n" + broken + ", fail_soft: true}", files: both, entries: withB,
			next: "/etc/a, /etc/b",
		},
		"a missing value fails the plan": {
			surfaces: broken + "}", fault: "UNSET",
		},
		"an entry of a later program's driver is kept": {
			surfaces: fileA + "}", files: both,
			entries: []record.Entry{withB[0], {Surface: "x", Driver: "later", Target: "later:x"}},
			next:    "/etc/a, later:x",
		},
	} {
		t.Run(name, func(t *testing.T) {
			p, err := c.build(t)
			if c.fault != "" {
				if err == nil || !strings.Contains(err.Error(), c.fault) {
					t.Fatalf("the error is %v", err)
				}
				return
			}
			testkit.Check(t, err)
			steps, actions, next := describe(p)
			if steps != c.steps || actions != c.actions || next != c.next {
				t.Errorf("the steps are %q, the actions %q, and the next record has %q", steps, actions, next)
			}
		})
	}
}

func TestLastActionsRunInTheReleaseThatHadThem(t *testing.T) {
	verify := system.Action{Op: system.OpVerify, Name: "check"}
	reload := system.Action{Op: system.OpReload, Name: "web"}
	enable := system.Action{Op: system.OpEnable, Name: "web"}
	for name, c := range map[string]struct {
		current []system.Action
		want    string
	}{
		"all are gone":     {want: "verify in old; reload_unit in old after check; "},
		"one is current":   {current: []system.Action{reload}, want: "verify in old; reload_unit; "},
		"the verify stays": {current: []system.Action{verify}, want: "verify; reload_unit in old; "},
	} {
		current := map[system.Action]bool{}
		for _, a := range c.current {
			current[a] = true
		}
		got := ""
		for _, a := range lastActions(record.Entry{Actions: []system.Action{verify, enable, reload}}, current, "old") {
			got += a.Op
			if a.Dir != "" {
				got += " in " + a.Dir
			}
			if a.Guard != "" {
				got += " after " + a.Guard
			}
			got += "; "
		}
		if got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
