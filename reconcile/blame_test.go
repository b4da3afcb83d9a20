package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"holdfast/internal/base/report"
	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

// oneFile is a release that writes /etc/f, with more fields for the surface and for the manifest.
func oneFile(t *testing.T, content, surface, rest string) string {
	return source(t, "surfaces:\n  - {id: f, kind: render_from_state, template: t, out: /etc/f"+surface+"}\n"+rest, map[string]string{"t": content})
}

func TestBlame(t *testing.T) {
	const verify = `actions: {a: {verify: '! grep -rq --exclude-dir=holdfast bad "$DIR/etc"'}}` + "\n"
	for name, c := range map[string]struct {
		content, surface, rest string
		host                   map[string]string
		release                bool
	}{
		"bad manifest":             {surface: ", colour: red", release: true},
		"bad template":             {content: "{{dir}}", release: true},
		"bad syntax":               {content: "{", surface: ", renderer: json", release: true},
		"validator":                {surface: ", validate: 'false'", release: true},
		"action":                   {surface: ", notify: [a]", rest: "actions: {a: {run: 'false'}}", release: true},
		"a new verify":             {surface: ", notify: [a]", rest: "actions: {a: {verify: 'false'}}", release: true},
		"verify of the new file":   {content: "bad", surface: ", notify: [a]", rest: verify, release: true},
		"a new check":              {rest: "health: {timeout: 1ms, checks: [{id: c, command: 'false'}]}", release: true},
		"verify of the host's own": {surface: ", notify: [a]", rest: verify, host: map[string]string{"etc/theirs": "bad"}},
		"missing value":            {content: "{{NOWHERE}}"},
		"prepare":                  {surface: ", prepare: 'false'"},
		"words of a full disk":     {surface: ", notify: [a]", rest: "actions: {a: {run: 'LC_ALL=C ls / >/dev/full'}}", release: true},
		"broken state.env":         {host: map[string]string{"etc/holdfast/state.env": "A='open"}},
		"validator of an override": {surface: ", validate: 'false'", host: map[string]string{"etc/holdfast/overrides/t": "mine"}},
		"bad override":             {surface: ", renderer: json", content: "{}", host: map[string]string{"etc/holdfast/overrides/t": "{"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			root := t.TempDir()
			testkit.WriteTree(t, root, map[string]string{"etc/holdfast/state.env": "DIR=" + report.Quote(root)})
			apply(t, root, oneFile(t, "old", ", notify: [a]", verify))
			testkit.WriteTree(t, root, c.host)
			before := managed(t, root)
			_, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: oneFile(t, c.content, c.surface, c.rest)})
			if err == nil || report.ReleaseAtFault(err) != c.release {
				t.Errorf("%v (the release's fault: %t)", err, report.ReleaseAtFault(err))
			}
			wantFiles(t, root, before)
		})
	}
}

func TestWhatFailsForTheInstalledReleaseTooIsTheHosts(t *testing.T) {
	const good = `! grep -q bad "${HOLDFAST_CANDIDATE:-$HOLDFAST_ROOT/etc/f}" "$HOLDFAST_ROOT/etc/theirs"`
	for form, fields := range map[string][2]string{
		"validate": {", validate: sh judge", ""},
		"verify":   {", notify: [a]", "actions: {a: {verify: sh judge}}"},
	} {
		for name, c := range map[string]struct {
			content, script, theirs string
			release                 bool
		}{
			"the host's file":      {"new", good, "bad", false},
			"the release's file":   {"bad", good, "", true},
			"the release's script": {"new", "false", "", true},
		} {
			t.Run(form+" of "+name, func(t *testing.T) {
				t.Parallel()
				root, old, next := t.TempDir(), oneFile(t, "old", fields[0], fields[1]), oneFile(t, c.content, fields[0], fields[1])
				testkit.WriteTree(t, old, map[string]string{"judge": good})
				testkit.WriteTree(t, next, map[string]string{"judge": c.script})
				apply(t, root, old)
				testkit.WriteTree(t, root, map[string]string{"etc/theirs": c.theirs})
				_, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: next})
				if err == nil || report.ReleaseAtFault(err) != c.release {
					t.Errorf("%v (the release's fault: %t)", err, report.ReleaseAtFault(err))
				}
			})
		}
	}
}

func TestAnActionThatTheNewFileHarmsForGoodIsTheReleases(t *testing.T) {
	t.Parallel()
	const action = `actions: {a: {run: 'cd "$HOLDFAST_ROOT"; if grep -q bad etc/f; then touch harmed; fi; ! test -e harmed'}}`
	root := t.TempDir()
	apply(t, root, oneFile(t, "old", ", notify: [a]", action))
	if _, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: oneFile(t, "bad", ", notify: [a]", action)}); !report.ReleaseAtFault(err) {
		t.Errorf("the release is not blamed for: %v", err)
	}
}

func TestAMisspeltFeedIsRefused(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	release := func(config string) string {
		dir := t.TempDir()
		testkit.WriteTree(t, dir, map[string]string{
			"t":             config,
			"manifest.yaml": "manifest_version: 1\nsurfaces: [{id: c, kind: render_from_state, template: t, out: /etc/holdfast/config.yaml}]",
		})
		return dir
	}
	const feed = "{url: 'file:///feed'}\n"
	apply(t, root, release("feed: "+feed+"from_a_later_holdfast: 1\n"))
	_, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: release("feeds: " + feed)})
	if !report.ReleaseAtFault(err) || !strings.Contains(err.Error(), "lose its feed") || !strings.Contains(err.Error(), "feeds") {
		t.Errorf("got %v", err)
	}
	apply(t, root, release("settle: 1s\n"))
}

func TestOnlyChecksThatFailedBeforeTheReleaseAreExcused(t *testing.T) {
	t.Parallel()
	root, flags := t.TempDir(), t.TempDir()
	checks := "health: {checks: [{id: old, command: '! test -e " + flags + "/old'}, {id: new, command: '! test -e " + flags + "/new'}]}"
	apply(t, root, oneFile(t, "1", "", checks))
	testkit.WriteTree(t, flags, map[string]string{"old": ""})
	second := oneFile(t, "2", "", checks)
	apply(t, root, second)
	if err := reconcile.Health(t.Context(), reconcile.Options{Root: root}); err != nil {
		t.Fatalf("the check that already failed is not excused: %v", err)
	}

	// A later repair is not held up by what the release broke, and does not excuse it either.
	testkit.WriteTree(t, flags, map[string]string{"new": ""})
	testkit.WriteTree(t, root, map[string]string{"etc/f": "edit"})
	apply(t, root, second)
	if err := reconcile.Health(t.Context(), reconcile.Options{Root: root}); !report.ReleaseAtFault(err) || !strings.Contains(err.Error(), "check new") {
		t.Fatalf("got %v", err)
	}
}

func TestAFailedReleaseExcusesNoneOfTheChecksThatItBroke(t *testing.T) {
	t.Parallel()
	root, flags := t.TempDir(), t.TempDir()
	checks := "health: {timeout: 1ms, checks: [{id: old, command: 'false'}, {id: new, command: '! test -e " + flags + "/new'}]}"
	apply(t, root, oneFile(t, "1", "", strings.Replace(checks, "'false'", "'! test -e "+flags+"/old'", 1)))
	testkit.WriteTree(t, flags, map[string]string{"old": ""})
	failed := oneFile(t, "2", "", checks)
	apply(t, root, failed)
	testkit.WriteTree(t, flags, map[string]string{"new": ""})

	o := reconcile.Options{Root: root, Release: oneFile(t, "3", "", checks)}
	o.Supervisor.Standing.Failed = []string{failed}
	_, err := reconcile.Apply(t.Context(), o)
	testkit.WantError(t, err, "check new")

	// What was failing before the failed release is still excused.
	o.Release = oneFile(t, "4", ", notify: [a]", checks+"\nactions: {a: {run: 'rm "+flags+"/new'}}")
	_, err = reconcile.Apply(t.Context(), o)
	testkit.Check(t, err)
}

func TestAFailedChangeIsRefusedUntilAnInputChanges(t *testing.T) {
	t.Parallel()
	o := reconcile.Options{Root: t.TempDir(), Release: oneFile(t, "x", ", notify: [a]", `actions: {a: {run: 'test -n "$READY"'}}`)}
	result, err := reconcile.Apply(t.Context(), o)
	if !result.Undone {
		t.Fatalf("not undone: %v", err)
	}
	o.Refuse = result.Fingerprint
	if _, err := reconcile.Apply(t.Context(), o); !errors.Is(err, reconcile.ErrRepeat) {
		t.Fatalf("got %v", err)
	}
	testkit.WriteTree(t, o.Root, map[string]string{"etc/holdfast/state.env": "READY=1"})
	if _, err := reconcile.Apply(t.Context(), o); err != nil {
		t.Fatal(err)
	}
}

func TestAnEditDuringAConvergeIsNotLost(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	apply(t, root, oneFile(t, "1", "", ""))
	_, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: oneFile(t, "2", ", validate: 'printf mine >"+root+"/etc/f'", "")})
	if err == nil || report.ReleaseAtFault(err) {
		t.Fatalf("got %v", err)
	}
	wantFiles(t, root, map[string]string{"etc/f": "mine"})
}

func TestCancellingUndoesAndBlamesNobody(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	apply(t, root, oneFile(t, "1", "", ""))
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	second := oneFile(t, "2", "", "health: {timeout: 1h, checks: [{id: never, command: 'false'}]}")
	go func() {
		_, err := reconcile.Apply(ctx, reconcile.Options{Root: root, Release: second})
		failed <- err
	}()
	testkit.Eventually(t, "the swap", func() bool {
		data, _ := os.ReadFile(root + "/etc/f")
		return string(data) == "2"
	})
	cancel()
	if err := <-failed; err == nil || report.ReleaseAtFault(err) {
		t.Fatalf("got %v", err)
	}
	wantFiles(t, root, map[string]string{"etc/f": "1"})
}

func TestASecretIsHiddenHoweverATemplateQuotesIt(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	testkit.WriteTree(t, root, map[string]string{"etc/holdfast/secrets/PW": `k9#Lq"2!x'R&7z`})
	release := oneFile(t, "a={{PW | json}} b={{PW | shell}}", `, secret_surface: true, validate: '! cat "$HOLDFAST_CANDIDATE"'`, "")
	_, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: release})
	if err == nil || !strings.Contains(err.Error(), `a="[hidden]" b='[hidden]'`) {
		t.Errorf("got %v", err)
	}
}

// The check stands for one that prints a service's log, which has every secret that the service was ever given.
func TestASecretStaysHiddenAfterItHasLeftTheHost(t *testing.T) {
	root := t.TempDir()
	const check = `health: {timeout: 1ms, checks: [{id: c, command: 'cd "$HOLDFAST_ROOT"; cat f >>log; ` +
		`! grep -q refused f && test ! -e sick || { cat log; false; }'}]}`
	release := t.TempDir()
	testkit.WriteTree(t, release, map[string]string{"manifest.yaml": "manifest_version: 1\n" +
		`surfaces: [{id: f, out: /f, content: "token={{TOKEN}};\n", secret_surface: true}]` + "\n" + check})
	o := reconcile.Options{Root: root, Release: release}
	secrets := []string{"First7Qx91", "refused!Wv42", strings.Repeat("Zk3", 70), "First7-Jp55"}
	for _, secret := range secrets {
		o.SetSecrets = map[string][]byte{"TOKEN": []byte(secret)}
		if _, err := reconcile.Apply(t.Context(), o); (err != nil) != strings.HasPrefix(secret, "refused") {
			t.Fatalf("%s: %v", secret, err)
		}
	}
	testkit.WriteTree(t, root, map[string]string{"sick": ""})
	o.SetSecrets = nil
	printed := fmt.Sprint(reconcile.Examine(t.Context(), o, false).Failing)
	lines := strings.Count(printed, "token=")
	if lines < len(secrets) || strings.Count(printed, "=[hidden];") != lines {
		t.Errorf("the check's failure is: %s", printed)
	}
	for name, text := range testkit.ReadTree(t, root+"/var") {
		if strings.Contains(text, secrets[0]) {
			t.Errorf("%s holds a former secret", name)
		}
	}
}

func TestASecretThatOnlyAPrepareCommandHasHadStaysHidden(t *testing.T) {
	root := t.TempDir()
	release := source(t, `surfaces:
  - id: f
    out: /f
    content: "{{TOKEN}}"
    secret_surface: true
    prepare: 'echo "token=$TOKEN;" >>"$HOLDFAST_ROOT/log"; test "$TOKEN" != RefusedWv42'
health: {timeout: 1ms, checks: [{id: c, command: 'cd "$HOLDFAST_ROOT"; test ! -e sick || { cat log; false; }'}]}
`, nil)
	o := reconcile.Options{Root: root, Release: release}
	for _, secret := range []string{"First7Qx91", "RefusedWv42"} {
		o.SetSecrets = map[string][]byte{"TOKEN": []byte(secret)}
		if _, err := reconcile.Apply(t.Context(), o); (err != nil) != (secret == "RefusedWv42") {
			t.Fatalf("%s: %v", secret, err)
		}
	}
	testkit.WriteTree(t, root, map[string]string{"sick": ""})
	printed := fmt.Sprint(reconcile.Examine(t.Context(), reconcile.Options{Root: root, Release: release}, false).Failing)
	if strings.Count(printed, "token=[hidden];") != 2 {
		t.Errorf("the check's failure is: %s", printed)
	}
}
