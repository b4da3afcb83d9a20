package reconcile_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/base/report"
	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

const (
	random = "cat /proc/sys/kernel/random/uuid"
	// usesSecrets has an action that does what a database would: it keeps what it was given.
	usesSecrets = `
values: {PASSWORD: {generate: ` + random + `}}
actions: {use: {run: 'cd "$HOLDFAST_ROOT"; cat etc/env etc/key >>used || true'}}
surfaces:
  - {id: env, out: /etc/env, content: "{{PASSWORD}}\n", secret_surface: true, notify: [use]}
  - {id: key, kind: persist_rendered, out: /etc/key, generate: sh make-key}
`
	makeKey    = random + ` >"$HOLDFAST_CANDIDATE"`
	neverSound = "health: {timeout: 1ms, checks: [{id: c, command: 'false'}]}\n"
)

func TestABadGenerateIsRefusedBeforeTheFirstChange(t *testing.T) {
	const value, file = true, false
	for name, c := range map[string]struct {
		onValue       bool
		command, want string
	}{
		"value fails":           {value, "echo oops >&2; exit 3", "exit status 3: oops"},
		"value hangs":           {value, "sleep 600", "timed out"},
		"value is empty":        {value, "true", "it printed nothing"},
		"value is blank":        {value, `printf " \r\n\n"`, "it printed nothing"},
		"value is binary":       {value, `printf "\377\0"`, "not text"},
		"value never ends":      {value, "yes", "limit"},
		"value lacks a program": {value, "no-such-program | sha256sum", "a program is missing"},
		"value shows itself":    {value, "s=$(echo uhagre2 | tr a-z n-za-m); echo $s; echo bad $s >&2; false", "bad [hidden]"},
		"file fails":            {file, "exit 3", "exit status 3"},
		"file hangs":            {file, "sleep 600", "timed out"},
		"file is not written":   {file, "echo key", "it wrote nothing"},
		"file is empty":         {file, "touch $HOLDFAST_CANDIDATE", "it wrote nothing"},
		"file is a FIFO":        {file, "mkfifo $HOLDFAST_CANDIDATE", "regular file"},
		"file is too large":     {file, "truncate -s 17M $HOLDFAST_CANDIDATE", "limit"},
		"file shows itself":     {file, "echo uhagre2 | tr a-z n-za-m | tee $HOLDFAST_CANDIDATE >&2; false", "[hidden]"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fields := "generate: '" + c.command + "'"
			if strings.HasSuffix(name, "hangs") {
				fields += ", timeout: 100ms"
			}
			text := "surfaces: [{id: d, kind: directory, out: /d}, {id: f, out: /f, content: f},\n" +
				"  {id: k, kind: persist_rendered, out: /k, " + fields + "}]"
			if c.onValue {
				text = "surfaces: [{id: d, kind: directory, out: /d}, {id: f, out: /f, content: f}]\n" +
					"values: {K: {" + fields + "}}"
			}
			root := t.TempDir()
			result, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: source(t, text, nil)})
			if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "manifest.yaml:3") {
				t.Fatalf("got %v, want the line and %q", err, c.want)
			}
			if !report.ReleaseAtFault(err) || result.Disturbed || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("release at fault: %t, disturbed: %t: %v", report.ReleaseAtFault(err), result.Disturbed, err)
			}
			for path, content := range testkit.ReadTree(t, root) {
				isEvidence := strings.HasPrefix(path, "var/lib/holdfast/evidence/")
				if !strings.HasPrefix(path, "run/") && !isEvidence {
					t.Errorf("%s was written", path)
				}
				if strings.Contains(content, "hunter2") {
					t.Errorf("%s holds the secret", path)
				}
			}
		})
	}
}

func TestTheNextTryGetsTheSecretsThatAnUndoneOneUsed(t *testing.T) {
	root := t.TempDir()
	files := map[string]string{"make-key": makeKey}
	o := reconcile.Options{Root: root, Release: source(t, usesSecrets+neverSound, files)}
	result, err := reconcile.Apply(t.Context(), o)
	if err == nil || !result.Undone {
		t.Fatalf("undone: %t, %v", result.Undone, err)
	}
	used := managed(t, root)["used"]
	wantFiles(t, root, map[string]string{"used": used})

	o.Supervisor.Refuse = result.Fingerprint
	if _, err := reconcile.Apply(t.Context(), o); err != reconcile.ErrRepeat { //nolint:errorlint // it is not wrapped
		t.Errorf("the same change was tried again: %v", err)
	}

	apply(t, root, source(t, usesSecrets, files))
	if now := managed(t, root); len(used) != 74 || now["etc/env"]+now["etc/key"] != used {
		t.Errorf("the service has used %q, and the host has %q", used, now)
	}
	if left, _ := os.ReadDir(filepath.Join(root, "var/lib/holdfast/generated")); len(left) > 0 {
		t.Errorf("a second copy of the key is left: %v", left)
	}
}

func TestAnUndoneKeyFollowsItsSurfaceIntoAComponent(t *testing.T) {
	root := t.TempDir()
	const key = "surfaces: [{id: key, kind: persist_rendered, out: /key, generate: sh make-key}]\n"
	script := `echo >>` + root + `/runs; echo key >"$HOLDFAST_CANDIDATE"`
	bad := source(t, key+neverSound, map[string]string{"make-key": script})
	if _, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: bad}); err == nil {
		t.Fatal("the release stands")
	}
	apply(t, root, source(t, "use: [{id: part, from: part}]\n", map[string]string{"part/manifest.yaml": key, "part/make-key": script}))
	wantFiles(t, root, map[string]string{"key": "key\n", "runs": "\n"})
}

func TestAMendedScriptGeneratesItsFileAgain(t *testing.T) {
	root := t.TempDir()
	bad := source(t, usesSecrets+neverSound, map[string]string{"make-key": `echo bad >"$HOLDFAST_CANDIDATE"`})
	if _, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: bad}); err == nil {
		t.Fatal("the release stands")
	}
	apply(t, root, source(t, usesSecrets, map[string]string{"make-key": `echo good >"$HOLDFAST_CANDIDATE"`}))
	if key := managed(t, root)["etc/key"]; key != "good\n" {
		t.Errorf("the key is %q", key)
	}
}

func TestAMendedScriptOfAComponentDoesToo(t *testing.T) {
	root := t.TempDir()
	for _, key := range []string{"bad", "good"} {
		release := source(t, "use: [{id: part, from: part}]\n", map[string]string{
			"part/manifest.yaml": "surfaces: [{id: key, kind: persist_rendered, out: /key, generate: sh make-key,\n" +
				`  validate: 'grep -q good "$HOLDFAST_CANDIDATE"'}]`,
			"part/make-key": "echo " + key + ` >"$HOLDFAST_CANDIDATE"`,
		})
		if _, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: release}); (err == nil) != (key == "good") {
			t.Errorf("a %s key gives %v", key, err)
		}
	}
}

func TestARollbackKeepsGeneratedSecretsAndDoesNotUseThem(t *testing.T) {
	root := t.TempDir()
	old := source(t, "values: {PASSWORD: {default: plain}}\nsurfaces: [{id: env, out: /etc/env, content: '{{PASSWORD}}'}]", nil)
	later := source(t, usesSecrets, map[string]string{"make-key": makeKey})
	apply(t, root, old)
	apply(t, root, later)
	first := managed(t, root)

	if result := rollBack(t, reconcile.Options{Root: root, Release: old}); len(result.Differences) > 0 {
		t.Errorf("differences: %q", result.Differences)
	}
	wantFiles(t, root, map[string]string{"etc/env": "plain", "etc/key": first["etc/key"], "used": first["used"]})

	apply(t, root, later)
	if again := managed(t, root); again["etc/env"] != first["etc/env"] || again["etc/key"] != first["etc/key"] {
		t.Errorf("the host had %q, and has %q", first, again)
	}
}

func TestAGenerateThatFailsDoesNotStopARollback(t *testing.T) {
	root := t.TempDir()
	old := source(t, `
values: {PASSWORD: {generate: '`+sound+` && echo p'}}
surfaces:
  - {id: f, out: /etc/f, content: old}
  - {id: env, out: /etc/env, content: "{{PASSWORD}}", secret_surface: true}
  - {id: key, kind: persist_rendered, out: /etc/key, generate: '`+sound+` && printf k >$HOLDFAST_CANDIDATE'}
`, nil)
	apply(t, root, old)
	apply(t, root, source(t, "surfaces: [{id: f, out: /etc/f, content: new}]", nil))
	testkit.WriteTree(t, root, map[string]string{"broken": ""})
	for _, lost := range []string{"etc/key", "etc/holdfast/generated/PASSWORD"} {
		testkit.Check(t, os.Remove(filepath.Join(root, lost)))
	}
	if result := rollBack(t, reconcile.Options{Root: root, Release: old}); !result.Owing {
		t.Errorf("nothing is owed: %v", result.Findings)
	}
	wantFiles(t, root, map[string]string{"etc/f": "old", "etc/env": "p", "broken": ""})

	testkit.Check(t, os.Remove(filepath.Join(root, "broken")))
	apply(t, root, old)
	wantFiles(t, root, map[string]string{"etc/f": "old", "etc/env": "p", "etc/key": "k"})
}

func TestAGeneratedSecretReachesVariablesAndItems(t *testing.T) {
	root := t.TempDir()
	apply(t, root, source(t, `
values: {A: {generate: echo a}, B: {generate: 'echo "${A}b"'}}
vars: {users: [{name: u, password: "{{ B }}"}]}
surfaces:
  - {id: u, for_each: users, out: "/{{ item.name }}", syntax: jinja, content: "{{ item.password }}", secret_surface: true}
  - {id: d, out: /d, syntax: jinja, content: "{{ A | default('none') }}", secret_surface: true}
  - {id: k, for_each: users, kind: persist_rendered, out: "/{{ item.name }}.key", prepare: 'touch $HOLDFAST_ROOT/ready',
     generate: 'test -e $HOLDFAST_ROOT/ready && basename $HOLDFAST_CANDIDATE >$HOLDFAST_CANDIDATE'}
`, nil))
	wantFiles(t, root, map[string]string{"u": "ab", "d": "a", "u.key": "u.key\n", "ready": ""})
}
