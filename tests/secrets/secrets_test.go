// Package secrets plants marked secrets and a marked override, provokes every
// kind of failure, and looks for the marks everywhere that they must not be.
package secrets

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// Every private text holds the mark, and nothing else does. The secrets are
// awkward enough to be escaped or split by whatever quotes them.
const (
	mark     = "zqxj"
	before   = `old` + mark + `"A`
	after    = `new` + mark + "\"B\nline2" + mark
	override = "operator's" + mark + " {{TOKEN}} {{KEY}} __SHA__\n"
)

// tell prints all that a command can see, and fails.
const tell = `'env | grep -e TOKEN -e KEY -e SHA; cd "$HOLDFAST_ROOT/etc/app"; cat .holdfast-* *; cut -c 2-7 *; echo the reason; exit 1'`

func manifest(surface, rest string) string {
	return "manifest_version: 1\nstate_schema: {secret_keys: [KEY]}\nsurfaces:\n" +
		"  - {id: s, out: /etc/app/s, " + surface + "}\n" + rest + "\n"
}

func TestSecretsStayPut(t *testing.T) {
	testkit.Need(t, "strace")
	const rendered = "kind: render_from_state, template: t, secret_surface: true, sha_key: SHA"
	cases := map[string]struct {
		manifest, says string
		host           map[string]string
	}{
		"no failure":  {manifest: manifest(rendered, ""), says: "converged"},
		"dropped":     {manifest: "manifest_version: 1\nsurfaces: []\n", says: "nothing to change"},
		"made public": {manifest: manifest("kind: render_from_state, template: public", ""), says: "no diff"},
		"validate":    {manifest: manifest(rendered+", validate: "+tell, ""), says: "the reason"},
		"fail_soft":   {manifest: manifest(rendered+", fail_soft: true, validate: "+tell, ""), says: "the reason"},
		"prepare":     {manifest: manifest(rendered+", prepare: "+tell, ""), says: "the reason"},
		"verify":      {manifest: manifest(rendered+", notify: [a]", "actions: {a: {verify: "+tell+"}}"), says: "the reason"},
		"run":         {manifest: manifest(rendered+", notify: [a]", "actions: {a: {run: "+tell+", fallback: "+tell+"}}"), says: "the reason"},
		"killed":      {manifest: manifest(rendered+", notify: [a]", "actions: {a: {verify: 'test -e ran || { touch ran; kill -9 $PPID; }', run: "+tell+"}}"), says: "did not finish"},
		"health":      {manifest: manifest(rendered, "health: {timeout: 1ms, checks: [{id: h, command: "+tell+"}]}"), says: "the reason"},
		"health URL":  {manifest: manifest(rendered, `health: {checks: [{id: h, http: "http://127.0.0.1:1/{{TOKEN}}"}]}`), says: "is a secret"},
		"probe":       {manifest: manifest(rendered, "values: {P: {probe: "+strings.Replace(tell, "exit", "cat s >&2; exit", 1)+", default: x}}"), says: "probe failed"},
		"renderer":    {manifest: manifest(rendered+`, renderer: ./leak`, ""), says: "the reason"},
		"json":        {manifest: manifest(rendered+", renderer: json", ""), says: "JSON"},
		"yaml":        {manifest: manifest(rendered+", renderer: yaml", ""), says: "YAML", host: map[string]string{"overrides/t": "a: *" + mark + "\n"}},
		"caddy":       {manifest: manifest(rendered+", renderer: caddy", ""), says: "override of t", host: map[string]string{"overrides/t": mark + " {\n"}},
		"not secret":  {manifest: manifest("kind: render_from_state, template: t", ""), says: "is a secret"},
		"compose":     {manifest: manifest("kind: persist_rendered, secret_surface: true, images: {web: x}", ""), says: "/etc/app/s", host: map[string]string{"../app/s": "a: *" + mark + "\n"}},
		"download":    {manifest: manifest(`kind: sync_verified, secret_surface: true, source: "http://127.0.0.1:1/{{KEY}}/f", checksum_source: "http://127.0.0.1:1/{{KEY}}/sums"`, ""), says: "refused"},
		"URL":         {manifest: manifest(`kind: sync_verified, secret_surface: true, source: "http://127.0.0.1:1/{{TOKEN}}/f", checksum_source: "http://127.0.0.1:1/{{TOKEN}}/sums"`, ""), says: "{{TOKEN}}/sums", host: map[string]string{"secrets/TOKEN": "%41" + mark + "#x"}},
		"braces":      {manifest: manifest(rendered+`, renderer: ./fill`, ""), says: "converged", host: map[string]string{"secrets/TOKEN": "{{A_" + strings.ToUpper(mark) + "}}"}},
		"state.env":   {manifest: manifest(rendered, ""), says: "state.env:1", host: map[string]string{"state.env": "KEY='" + mark + "\n"}},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			root, dir := t.TempDir(), t.TempDir()
			etc := filepath.Join(root, "etc/holdfast")
			testkit.WriteTree(t, dir, map[string]string{
				"manifest.yaml": manifest(rendered, ""), "t": "{{TOKEN}} {{KEY}} __SHA__\n", "public": "public\n",
				"fill": "#!/bin/sh\necho \"$TOKEN\" >\"$4\"\n",
				"leak": "#!/bin/sh\ncat \"$2\"; echo \"$TOKEN $KEY\"; echo the reason; exit 1\n",
			})
			testkit.WriteTree(t, etc, map[string]string{"secrets/TOKEN": before, "state.env": "KEY=first" + mark, "overrides/t": override})
			var seen strings.Builder
			run := func(args ...string) {
				trace := filepath.Join(t.TempDir(), "trace")
				cmd := exec.CommandContext(t.Context(), testkit.Build(t, "holdfast/supervisor"), append(args, "--root", root)...)
				if args[0] == "converge" {
					cmd = exec.CommandContext(t.Context(), "strace", append([]string{"-f", "--seccomp-bpf", "-qq", "-e", "execve", "-e", "signal=none", "-s", "9999", "-o", trace}, cmd.Args...)...)
				}
				printed, _ := cmd.CombinedOutput()
				commandLines, _ := os.ReadFile(trace)
				fmt.Fprintf(&seen, "$ %s\n%s%s", args, printed, commandLines)
			}
			run("converge", "--from", dir)
			installed := testkit.ReadTree(t, root)["etc/app/s"]
			if !strings.Contains(installed, before) {
				t.Fatalf("the secret was not planted:\n%s", &seen)
			}
			seen.Reset()

			testkit.WriteTree(t, dir, map[string]string{"manifest.yaml": c.manifest})
			testkit.WriteTree(t, etc, map[string]string{"secrets/TOKEN": after, "state.env": strings.Replace(testkit.ReadTree(t, etc)["state.env"], "first", "second", 1)})
			testkit.WriteTree(t, etc, c.host)
			for _, command := range []string{"plan", "converge", "converge --json", "plan --json", "values", "values --json", "render"} {
				run(append(strings.Fields(command), "--from", dir)...)
			}
			run("deliver", dir, "--version", "1")
			for _, command := range []string{"check", "status", "history", "overrides list"} {
				run(strings.Fields(command)...)
			}
			if !strings.Contains(seen.String(), c.says) {
				t.Errorf("the failure was not provoked: no %q in\n%s", c.says, &seen)
			}
			state := testkit.ReadTree(t, root)
			for name, content := range state {
				// The secrets belong in their own files, the managed ones and the saved ones.
				if !strings.HasPrefix(name, "etc/") && !strings.Contains(name, "/saved/") && strings.Contains(content, mark) {
					t.Errorf("%s holds a secret: %s", name, content)
				}
			}
			surfaceHash := installed[len(installed)-65 : len(installed)-1]
			for _, private := range []string{mark, strings.ToUpper(mark), surfaceHash, fmt.Sprintf("%x", sha256.Sum256([]byte(override)))} {
				if strings.Contains(seen.String(), private) {
					t.Errorf("%s is in\n%s", private, &seen)
				}
			}
		})
	}
}
