package jinja

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
	"go.yaml.in/yaml/v4"

	"holdfast/internal/testkit"
)

// A role is the variables and the files that some templates share.
type role struct {
	vars  string
	files map[string]string
}

// readRole reads an archive of testdata, in which vars.yml holds the variables.
func readRole(t testing.TB, name string) role {
	t.Helper()
	archive, err := txtar.ParseFile(name)
	if err != nil {
		t.Fatal(err)
	}
	r := role{files: map[string]string{}}
	for _, file := range archive.Files {
		r.files[file.Name] = string(file.Data)
	}
	r.vars = r.files["vars.yml"]
	return r
}

// templates lists the files that are rendered. Those in subdirectories are only included.
func (r role) templates() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.files)), func(name string) bool { return filepath.Dir(name) != "templates" })
}

func (r role) load(path string) ([]byte, error) {
	if text, ok := r.files[path]; ok {
		return []byte(text), nil
	}
	return nil, fs.ErrNotExist
}

func (r role) env(t testing.TB) Env {
	t.Helper()
	var node yaml.Node
	if err := yaml.Unmarshal([]byte(r.vars), &node); err != nil {
		t.Fatal(err)
	}
	top, err := Variables("vars.yml", &node)
	if err != nil {
		t.Fatal(err)
	}
	vars := cmp.Or(top.Variables, &Dict{})
	return Env{
		Load:      r.load,
		Lookup:    func(name string) (Value, error) { return vars.named(name), nil },
		Templated: func(name string) bool { return IsTemplated(vars.named(name)) },
	}
}

func render(source string, env Env) (string, error) {
	template, err := Parse("templates/t.j2", []byte(source))
	if err != nil {
		return "", err
	}
	out, err := template.Render(env)
	return string(out), err
}

// An answer is what Ansible made of one template.
type answer struct {
	Out   []byte
	Error string
}

func ansibleCommand(t testing.TB, name string, args ...string) *exec.Cmd {
	t.Helper()
	testkit.Need(t, "ansible-playbook")
	cmd := exec.Command(name, args...)
	cmd.Env = []string{"PATH=/usr/bin:/bin", "LC_ALL=C.UTF-8", "HOME=" + t.TempDir()}
	return cmd
}

// ask has Debian's Ansible render the sources.
func (r role) ask(t testing.TB, sources []string) []answer {
	t.Helper()
	dir := t.TempDir()
	testkit.WriteTree(t, dir, r.files)
	job, err := json.Marshal(struct {
		Dir       string   `json:"dir"`
		Vars      string   `json:"vars"`
		Templates []string `json:"templates"`
	}{dir, r.vars, sources})
	if err != nil {
		t.Fatal(err)
	}
	var stderr bytes.Buffer
	cmd := ansibleCommand(t, "/usr/bin/python3", "testdata/oracle.py")
	cmd.Stdin, cmd.Stderr = bytes.NewReader(job), &stderr
	out, err := cmd.Output()
	var answers []answer
	if err == nil {
		err = json.Unmarshal(out, &answers)
	}
	if err != nil || len(answers) != len(sources) {
		t.Fatalf("the oracle gave %d answers to %d templates: %v\n%s", len(answers), len(sources), err, &stderr)
	}
	return answers
}

// A tally counts how templates came out. Any other outcome fails the test.
type tally struct {
	same        int // both gave the same bytes
	bothFailed  int
	unsupported []string // Ansible gave bytes, and we named what we do not support
}

func (r role) compare(t *testing.T, sources []string) tally {
	t.Helper()
	env := r.env(t)
	var count tally
	// Ansible has no limits, so it is not asked about what passes ours.
	sources = slices.DeleteFunc(slices.Clone(sources), func(source string) bool {
		_, err := render(source, env)
		if errors.Is(err, ErrLimit) {
			count.unsupported = append(count.unsupported, source+"\n\t"+err.Error())
		}
		return errors.Is(err, ErrLimit)
	})
	for i, want := range r.ask(t, sources) {
		got, err := render(sources[i], env)
		switch {
		case errors.Is(err, errInternal):
			t.Errorf("%q\n\t%v", sources[i], err)
		case err != nil && want.Error != "":
			count.bothFailed++
		case errors.Is(err, errUnsupported):
			count.unsupported = append(count.unsupported, sources[i]+"\n\t"+err.Error())
		case err != nil:
			t.Errorf("%q\n\tAnsible gives %q\n\twe fail: %v", sources[i], want.Out, err)
		case want.Error != "":
			t.Errorf("%q\n\tAnsible fails: %.150s\n\twe give %q", sources[i], want.Error, got)
		case got != string(want.Out):
			from := 0
			for from < min(len(got), len(want.Out)) && got[from] == want.Out[from] {
				from++
			}
			from = max(from-40, 0)
			t.Errorf("%q\n\tfrom byte %d,\n\tAnsible gives %.200q\n\t      we give %.200q", sources[i], from, want.Out[from:], got[from:])
		default:
			count.same++
		}
	}
	t.Logf("%d the same, %d refused by both, %d not supported", count.same, count.bothFailed, len(count.unsupported))
	return count
}

// cases reads a file that has one template a line, with ␤ for a newline and ␍ for a carriage return.
func cases(t testing.TB, name string) []string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	var sources []string
	for line := range strings.Lines(string(data)) {
		if line = strings.TrimSuffix(line, "\n"); line != "" && !strings.HasPrefix(line, "## ") {
			sources = append(sources, strings.NewReplacer("␤", "\n", "␍", "\r").Replace(line))
		}
	}
	return sources
}

func TestCasesMatchAnsible(t *testing.T) {
	t.Parallel()
	r := readRole(t, "testdata/cases.txtar")
	sources := cases(t, "renders.txt")
	if count := r.compare(t, sources); count.same != len(sources) {
		env := r.env(t)
		for _, source := range sources {
			if _, err := render(source, env); err != nil {
				t.Errorf("%q\n\tdoes not render: %v", source, err)
			}
		}
	}
}

func TestWhatAnsibleRefusesIsRefused(t *testing.T) {
	t.Parallel()
	sources := cases(t, "fails.txt")
	if count := readRole(t, "testdata/cases.txtar").compare(t, sources); count.bothFailed != len(sources) {
		t.Errorf("both refuse only %d of %d: %q", count.bothFailed, len(sources), count.unsupported)
	}
}
