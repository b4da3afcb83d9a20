package jinja

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

func roles(t testing.TB) map[string]role {
	t.Helper()
	names, err := filepath.Glob("testdata/roles/*.txtar")
	if err != nil {
		t.Fatal(err)
	}
	found := map[string]role{}
	for _, name := range names {
		found[filepath.Base(name)] = readRole(t, name)
	}
	return found
}

func (r role) sources() []string {
	var sources []string
	for _, name := range r.templates() {
		sources = append(sources, r.files[name])
	}
	return sources
}

func TestRolesMatchAnsible(t *testing.T) {
	t.Parallel()
	total := 0
	for name, r := range roles(t) {
		sources := r.sources()
		total += len(sources)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Each is also tried as Windows saves it, and with no newline at its end.
			for _, source := range r.sources() {
				sources = append(sources, "\ufeff"+strings.ReplaceAll(source, "\n", "\r\n"), strings.TrimSuffix(source, "\n"))
			}
			r.compare(t, sources)
			for _, name := range r.templates() {
				if _, err := render(r.files[name], r.env(t)); err != nil {
					t.Errorf("%s: %v", name, err)
				} else if faults := Check(name, []byte(r.files[name]), Env{Load: r.load}); faults != nil {
					t.Errorf("%s renders, but Check finds %v", name, faults)
				}
			}
		})
	}
	if total < 100 {
		t.Errorf("only %d templates", total)
	}
}

// The oracle calls Ansible's library. This holds it to what a playbook writes.
func TestPlaybookWritesTheSame(t *testing.T) {
	t.Parallel()
	r, dir := roles(t)["services.txtar"], t.TempDir()
	names := []string{"compose.yml.j2", "secret.yaml.j2", "tmpfiles.conf.j2", "server.xml.j2"}
	testkit.WriteTree(t, dir, r.files)
	testkit.WriteTree(t, dir, map[string]string{"out/.keep": "", "play.yml": fmt.Sprintf(`
- hosts: localhost
  gather_facts: false
  vars_files: [vars.yml]
  tasks: [{template: {src: "{{ item }}", dest: "out/{{ item }}"}, loop: [%s]}]
`, strings.Join(names, ", "))})
	cmd := ansibleCommand(t, "ansible-playbook", "play.yml")
	cmd.Dir, cmd.Env = dir, append(cmd.Env, "ANSIBLE_REMOTE_TMP="+t.TempDir())
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	written := testkit.ReadTree(t, filepath.Join(dir, "out"))
	for _, name := range names {
		if got, err := render(r.files["templates/"+name], r.env(t)); err != nil || got != written[name] {
			t.Errorf("%s: the playbook wrote %q, and we give %q, %v", name, written[name], got, err)
		}
	}
}

// BenchmarkSubstitution parses and renders 2 KiB with six names in it.
func BenchmarkSubstitution(b *testing.B) {
	source := strings.Repeat(strings.Repeat("a line of settings that stay as they are\n", 8)+"port {{ port }}\n", 6)
	env := with(Env{}, "port", Int(8080))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := render(source, env); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkRoles parses and renders every template of the roles, as a converge would.
func BenchmarkRoles(b *testing.B) {
	var sources []string
	var envs []Env
	for _, r := range roles(b) {
		env := r.env(b)
		for _, source := range r.sources() {
			if !strings.Contains(source, "password_hash") { // which is slow by design
				sources, envs = append(sources, source), append(envs, env)
			}
		}
	}
	b.ReportAllocs()
	for i := 0; b.Loop(); i = (i + 1) % len(sources) {
		if _, err := render(sources[i], envs[i]); err != nil {
			b.Fatal(err)
		}
	}
}
